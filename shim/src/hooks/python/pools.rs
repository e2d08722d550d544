//! The functions of `torch._C` behind `use_mem_pool` and `torch.compile`'s graphs. Each takes a device and a pool's id.

use super::methods::{Method, Original};
use crate::cpython;
use crate::cpython::api::{Api, MethodDef};
use crate::cpython::object::Object;
use crate::hooks::cuda::private;
use crate::state::pools::{PoolId, Takes};
use crate::sys::{self, read};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

type Action = fn(PoolId);

const FUNCTIONS: [(&CStr, Action); 6] = [
    (c"_cuda_beginAllocateToPool", |id| begin(id, Takes::Everyone)),
    (c"_cuda_beginAllocateCurrentThreadToPool", |id| begin(id, Takes::Thread(sys::tid()))),
    (c"_cuda_beginAllocateCurrentStreamToPool", |id| begin(id, Takes::ThreadAndBackward(sys::tid()))),
    (c"_cuda_endAllocateToPool", |id| private::note(|pools| pools.end_use(id))),
    (c"_cuda_endAllocateCurrentStreamToPool", |id| private::note(|pools| pools.end_use(id))),
    (c"_cuda_releasePool", |id| private::update(|pools| pools.release_use(id))),
];
const WRAPPERS: [Method; FUNCTIONS.len()] = [call::<0>, call::<1>, call::<2>, call::<3>, call::<4>, call::<5>];

static ORIGINALS: [Original; FUNCTIONS.len()] = [const { Original::new() }; FUNCTIONS.len()];
/// Newer versions of pybind11 pass arguments as an array and a count, and older ones as a tuple.
static TAKES_ARRAY: AtomicBool = AtomicBool::new(false);

fn begin(id: PoolId, takes: Takes) {
    private::note(|pools| pools.begin_use(id, takes));
}

/// # Safety
/// The GIL must be held, and `dict` be the namespace of `torch._C`.
pub unsafe fn wrap(api: &Api, dict: Object) {
    const METH_FASTCALL: i32 = 0x80;
    for (((name, _), wrapper), original) in FUNCTIONS.into_iter().zip(WRAPPERS).zip(&ORIGINALS) {
        // SAFETY: the caller's promise. The definition lives as long as the module.
        if let Some(definition) = unsafe { original.wrap_function(api, dict, name, wrapper) } {
            // SAFETY: as above.
            let flags: i32 = unsafe { read(definition + std::mem::offset_of!(MethodDef, flags)) };
            TAKES_ARRAY.store(flags & METH_FASTCALL != 0, Relaxed);
        }
    }
}

unsafe extern "C-unwind" fn call<const WHICH: usize>(a: usize, arguments: usize, count: usize, d: usize) -> Object {
    // SAFETY: Python's own call, made with the GIL. Its arguments are alive until it returns.
    unsafe {
        let result = ORIGINALS[WHICH].call([a, arguments, count, d]);
        let arguments = match TAKES_ARRAY.load(Relaxed) {
            _ if result.is_null() => return result,
            true => std::slice::from_raw_parts(arguments as *const Object, count),
            false => items(Object::at(arguments)),
        };
        if let (Some(api), &[_device, id]) = (cpython::api(), arguments)
            && let &[first, second] = items(id)
            && [first, second].iter().all(|&number| number.class().type_name() == "int")
        {
            FUNCTIONS[WHICH].1(PoolId((api.PyLong_AsLongLong)(first) as u64, (api.PyLong_AsLongLong)(second) as u64));
        }
        result
    }
}

/// Empty for anything but a tuple.
unsafe fn items<'a>(tuple: Object) -> &'a [Object] {
    // SAFETY: the caller has a live object.
    unsafe { if tuple.class().type_name() == "tuple" { tuple.tuple_items() } else { &[] } }
}
