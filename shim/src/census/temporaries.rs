//! Values that an expression under way is working on, such as the list that a comprehension is building.
//! The places where they lie also hold stale words, so these addresses are only compared, never followed.

use super::memory::{Address, Memory};
use super::roots;
use crate::cpython::api::Api;
use crate::cpython::frames::{RawFrame, TAG_BITS};
use crate::sys::read;
use rustc_hash::FxHashMap;
use std::mem::MaybeUninit;
use std::rc::Rc;

/// A native function that drives a generator lies within this many words of the census on the stack.
const NATIVE_WORDS: usize = 16 << 10;

/// Each address, and the function or file whose expression has it.
pub fn find(api: &'static Api) -> FxHashMap<Address, Rc<str>> {
    let mut found = FxHashMap::default();
    // SAFETY: see `Graph::new`.
    let frames = unsafe { roots::running_frames(api) };
    let mut native = Some(native_stack);
    let codes: Vec<_> = frames.iter().map(|frame| frame.code_info()).collect();
    for (index, frame) in frames.iter().enumerate() {
        let is_expression = |name: &str| ["<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>"].contains(&name);
        let code = codes[index..].iter().find(|code| !is_expression(&code.function)).unwrap_or(&codes[index]);
        let place: Rc<str> = match code.function.as_str() {
            "<module>" => code.file.rsplit('/').next().unwrap_or_default().into(),
            function => format!("{function}()").into(),
        };
        // SAFETY: the frame is live.
        let mut words = unsafe { value_stack(api, *frame) };
        // `sum` and `list` keep their result in a C variable while the generator runs.
        if codes[index].function == "<genexpr>" {
            words.extend(native.take().into_iter().flat_map(|read| read()));
        }
        for word in words {
            found.entry(Address(word)).or_insert_with(|| place.clone());
        }
    }
    found
}

/// # Safety
/// The frame must be live, and the GIL held.
unsafe fn value_stack(api: &Api, frame: RawFrame) -> Vec<usize> {
    // SAFETY: a frame has room for its code's stack after its variables.
    unsafe {
        let start = frame.address + api.layout.frame_locals + 8 * roots::variable_names(api, frame).len();
        let size = frame.code.field::<u32>(api.layout.code_stack_size) as usize;
        (0..size).map(|index| read::<usize>(start + 8 * index) & !TAG_BITS).collect()
    }
}

/// The innermost words of this thread's stack.
fn native_stack() -> Vec<usize> {
    let (mut attributes, mut bottom, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    let (here, stack) = (&raw const size as usize, bottom as usize..bottom as usize + size);
    let count = if stack.contains(&here) { (stack.end - here) / 8 } else { 0 };
    Memory::new().words(here, count.min(NATIVE_WORDS))
}
