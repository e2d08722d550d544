//! Per-thread state, in initial-exec storage: `thread_local!` in a shared library can call `malloc`.

use super::countdown::Countdown;
use super::lane::Lane;
use crate::arch::{calls, tls};
use crate::sys;
use std::cell::Cell;

/// All zeros is a new thread. It must stay small, as it comes out of every thread's stack.
#[repr(C)]
pub struct Thread {
    pub heap: Countdown,
    pub objects: Countdown,
    pub random: Cell<u64>,
    pub lane: Cell<Option<&'static Lane>>,
    /// Exact blocks allocated less those freed, counted towards the next look at growth.
    pub surplus: Cell<i32>,
    /// Inside the shim: hooks pass straight through.
    pub busy: Cell<bool>,
    /// Inside `alloc_cpu`, whose block is recorded as a tensor and not as heap.
    pub in_tensor_allocator: Cell<bool>,
    pub in_cuda_call: Cell<bool>,
    /// A hook further in has recorded the CUDA call in progress.
    pub cuda_recorded: Cell<bool>,
    /// Works for a `backward()` that waits on another thread.
    pub serves_backward: Cell<bool>,
    /// The last stack taken was that `backward()`'s.
    pub borrowed_stack: Cell<bool>,
    pub exiting: Cell<bool>,
    on_spare_stack: Cell<bool>,
}

tls::define_block!(size_of::<Thread>());

/// The reference cannot leave the thread, as `Thread` is not `Sync`.
#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: the block has this size, starts as zeros, and lasts as long as the thread.
    unsafe { &*tls::block().cast() }
}

/// Runs shim code from a hook: not re-entered, with `errno` kept and panics contained.
#[inline(always)]
pub fn enter<T>(job: impl FnOnce(&'static Thread) -> T) -> Option<T> {
    let thread = current();
    if thread.busy.replace(true) {
        return None;
    }
    let errno = sys::errno();
    let result = sys::contain_panic(
        #[inline(always)]
        || job(thread),
    );
    sys::set_errno(errno);
    thread.busy.set(false);
    result
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: i32, before: *mut i32) -> i32;
}

impl Thread {
    /// For rare, heavy work: the program's stack may be tiny, and `malloc` is no cancellation point.
    #[cold]
    pub fn with_room<T>(&self, job: impl FnOnce() -> T) -> Option<T> {
        const DISABLE: i32 = 1;
        let (mut job, mut result, mut before) = (Some(job), None, 0);
        let mut run = || result = job.take().and_then(sys::contain_panic);
        // SAFETY: the lane's stack belongs to this thread, and the flag keeps nested calls off its top.
        unsafe {
            pthread_setcancelstate(DISABLE, &mut before);
            match self.lane.get().filter(|_| !self.on_spare_stack.replace(true)) {
                Some(lane) => {
                    calls::on_stack(lane.spare_stack_top(), &mut run);
                    self.on_spare_stack.set(false);
                }
                None => run(),
            }
            pthread_setcancelstate(before, &mut before);
        }
        result
    }
}
