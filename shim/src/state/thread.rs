//! Per-thread state, in initial-exec storage: `thread_local!` in a shared library can call `malloc`.

use super::countdown::Countdown;
use super::lane::Lane;
use super::{config, phase};
use crate::arch::{calls, tls};
use crate::sys;
use std::cell::Cell;

/// All zeros is a new thread. It must stay small, as it comes out of every thread's stack.
#[repr(C)]
pub struct Thread {
    pub heap: Countdown,
    pub objects: Countdown,
    pub lane: Cell<Option<&'static Lane>>,
    /// Where its `errno` lies, once that has been asked. Asking is a call into libc.
    errno: Cell<*mut i32>,
    /// The condition variable or futex that it last waited for, and the stack that it was woken to work for.
    pub sleeps_on: Cell<usize>,
    pub employer: Cell<u32>,
    /// Exact blocks allocated less those freed, counted towards the next look at growth.
    pub surplus: Cell<i32>,
    /// Inside the shim: hooks pass straight through.
    pub busy: Cell<bool>,
    /// Inside `alloc_cpu`, whose block is recorded as a tensor and not as heap.
    pub in_tensor_allocator: Cell<bool>,
    /// Inside the allocator of the library with this number, which takes segments. No library with hooks has 0.
    pub in_library_pool: Cell<u8>,
    pub in_cuda_call: Cell<bool>,
    /// A hook further in has recorded the CUDA call in progress.
    pub cuda_recorded: Cell<bool>,
    /// The driver has refused this thread memory, and has given it none since.
    pub driver_refused: Cell<bool>,
    /// Works for a `backward()` that waits on another thread.
    pub serves_backward: Cell<bool>,
    /// The last stack taken was that `backward()`'s, or its employer's.
    pub borrowed_stack: Cell<bool>,
    pub exiting: Cell<bool>,
    /// Between the shim's `atfork` handlers.
    pub forking: Cell<bool>,
    on_spare_stack: Cell<bool>,
}

tls::thread_block!(leakline_thread, size_of::<Thread>());

/// The reference cannot leave the thread, as `Thread` is not `Sync`.
#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: the block has this size, starts as zeros, and lasts as long as the thread.
    unsafe { &*leakline_thread().cast() }
}

/// Runs shim code from a hook: not re-entered, with `errno` kept, and with panics and a lack of memory contained.
#[inline]
pub fn enter<T>(job: impl FnOnce(&'static Thread) -> T) -> Option<T> {
    enter_fast(|thread| thread.contain(|| job(thread))).flatten()
}

/// `enter` for the hooks that run at every event. `job` may allocate and take locks only inside
/// `Thread::contain` or `Thread::with_room`.
#[inline(always)]
pub fn enter_fast<T>(job: impl FnOnce(&'static Thread) -> T) -> Option<T> {
    let thread = current();
    if thread.busy.replace(true) {
        return None;
    }
    if thread.errno.get().is_null() {
        // SAFETY: the call takes no arguments.
        thread.errno.set(unsafe { libc::__errno_location() });
    }
    // SAFETY: glibc keeps a thread's `errno` in one place for as long as the thread lasts.
    let errno = unsafe { thread.errno.get().read() };
    let result = sys::contain_panic(
        #[inline(always)]
        || job(thread),
    );
    // SAFETY: as above.
    unsafe { thread.errno.get().write(errno) };
    thread.busy.set(false);
    result
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: i32, before: *mut i32) -> i32;
}

impl Thread {
    /// Returns `None`, and ends the recording, if `job` panics or runs out of memory.
    #[inline]
    pub fn contain<T>(&self, job: impl FnOnce() -> T) -> Option<T> {
        let left = self.heap.left.get();
        let result = sys::contain(job);
        // What libc and Python allocate for the shim depends on timing, and must not shift a seeded run's samples.
        if config::seed().is_some() {
            self.heap.left.set(left);
        }
        phase::end_after_escape();
        result
    }

    /// For rare, heavy work: the program's stack may be tiny, and `malloc` is no cancellation point.
    #[cold]
    pub fn with_room<T>(&self, job: impl FnOnce() -> T) -> Option<T> {
        const DISABLE: i32 = 1;
        let (mut job, mut result, mut before) = (Some(job), None, 0);
        let mut run = || result = job.take().and_then(|job| self.contain(job));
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
