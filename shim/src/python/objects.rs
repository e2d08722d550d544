//! Samples Python's small objects, which come out of arenas and never reach `malloc` one by one.

use crate::recorder::event::{Event, Kind};
use crate::recorder::{self, sampler, tracked};
use crate::stack::{self, Depth};
use crate::{lifecycle, thread};
use leakline_trace::Pool;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Larger requests go on to `malloc`.
const LARGEST: usize = 512;
/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const DOMAINS: [i32; 2] = [1, 2];

/// A `PyMemAllocatorEx`: context, malloc, calloc, realloc, free.
type Allocator = [usize; 5];
type Call = unsafe extern "C" fn(usize, usize, usize) -> usize;

static ORIGINAL: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; 5];

#[inline(always)]
unsafe fn original(index: usize, a: usize, b: usize, c: usize) -> usize {
    // SAFETY: stored before the hooks were installed; each takes at most three integers.
    unsafe { std::mem::transmute::<usize, Call>(ORIGINAL[index].load(Relaxed))(a, b, c) }
}

#[inline(always)]
unsafe fn allocate(index: usize, size: usize, a: usize, b: usize, c: usize) -> usize {
    #[inline(never)]
    unsafe extern "C" fn recorded(a: usize, b: usize, c: usize, index: usize, size: usize) -> usize {
        // SAFETY: Python's own call.
        let block = unsafe { original(index, a, b, c) };
        thread::enter(|thread| {
            let chosen = sampler::choose_object(thread, size).filter(|_| block != 0 && lifecycle::is_recording())?;
            let stack = stack::capture(thread, Depth::Native);
            let precision = sampler::confirm(thread, chosen, size, stack)?;
            tracked::insert(key(block));
            let event = Event { size: size as u64, stack, precision, ..Event::new(Kind::Object, Pool::Heap, block) };
            recorder::send_alloc(thread, event);
            Some(())
        });
        block
    }
    // SAFETY: Python's own call.
    unsafe {
        if size > LARGEST || thread::current().objects.skips(size) {
            original(index, a, b, c)
        } else {
            recorded(a, b, c, index, size)
        }
    }
}

/// Sets objects apart from large blocks, which pass through here on their way to `free`.
#[inline(always)]
fn key(block: usize) -> usize {
    block | 1
}

#[inline(always)]
fn release(block: usize) {
    #[inline(never)]
    fn recorded(block: usize) {
        if tracked::remove(key(block)) {
            recorder::send_plain(Event::new(Kind::ObjectFreed, Pool::Heap, block));
        }
    }
    if tracked::might_hold(key(block)) {
        recorded(block);
    }
}

unsafe extern "C" fn malloc(context: usize, size: usize, _: usize) -> usize {
    // SAFETY: Python's own call.
    unsafe { allocate(1, size, context, size, 0) }
}

unsafe extern "C" fn calloc(context: usize, count: usize, size: usize) -> usize {
    // SAFETY: Python's own call.
    unsafe { allocate(2, count.saturating_mul(size), context, count, size) }
}

unsafe extern "C" fn realloc(context: usize, block: usize, size: usize) -> usize {
    release(block);
    // SAFETY: Python's own call.
    unsafe { allocate(3, size, context, block, size) }
}

unsafe extern "C" fn free(context: usize, block: usize, _: usize) -> usize {
    release(block);
    // SAFETY: Python's own call.
    unsafe { original(4, context, block, 0) }
}

/// Puts the hooks in or takes them out, and says whether they are in. Only Python's default allocator
/// is wrapped. Its context is null and each hook is a plain wrapper, so a thread that sees half of the
/// change still calls something right.
pub fn set_sampling(on: bool) -> bool {
    let hooks: Allocator = [0, malloc as Call as _, calloc as Call as _, realloc as Call as _, free as Call as _];
    // SAFETY: neither function needs the GIL. The table's lock keeps `fork` out of the interpreter's own.
    let installed = super::visit(|api| unsafe {
        let _no_fork = stack::table::TABLE.lock();
        let current = DOMAINS.map(|domain| {
            let mut allocator = [0; 5];
            (api.PyMem_GetAllocator)(domain, &mut allocator);
            allocator
        });
        let is_default = current[0] == current[1] && current[0][0] == 0 && api.range.contains(&current[0][1]);
        if on && is_default {
            ORIGINAL.iter().zip(current[0]).for_each(|(slot, function)| slot.store(function, Relaxed));
        }
        let wanted = if on { hooks } else { ORIGINAL.each_ref().map(|slot| slot.load(Relaxed)) };
        if on && is_default || !on && current == [hooks; 2] {
            DOMAINS.into_iter().for_each(|domain| (api.PyMem_SetAllocator)(domain, &wanted));
        }
        on && (is_default || current == [hooks; 2])
    });
    installed == Some(true)
}
