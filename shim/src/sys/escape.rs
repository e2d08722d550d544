//! The way out of a job that cannot go on: its memory has run out, or a lock will never be free.
//!
//! Rust aborts when an allocation fails, and an allocator may not unwind. So the job is left as by
//! `longjmp`. What it had allocated is lost, and the locks that it held stay locked, which keeps others
//! from what it was halfway through changing. The recording must then end.

use crate::arch::{calls, tls};
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    NoMemory = 1,
    /// The process was copied from another while a thread there held one of the shim's locks.
    InheritedLock,
}

static CAUSE: AtomicU8 = AtomicU8::new(0);

tls::thread_block!(leakline_exit, size_of::<usize>());

/// The way out of this thread's innermost `contain`, or 0.
#[inline(always)]
fn exit() -> &'static Cell<usize> {
    // SAFETY: the block is one aligned word, which lasts as long as the thread, and `Cell` keeps it there.
    unsafe { &*leakline_exit().cast() }
}

/// Runs `job`, and returns `None` if it panics or has to escape.
#[inline]
pub fn contain<T, F: FnOnce() -> T>(job: F) -> Option<T> {
    unsafe extern "C" fn run<T, F: FnOnce() -> T>(call: *mut ()) {
        // SAFETY: `contain` passes this pair, and does not touch it until the call is over.
        let (job, result) = unsafe { &mut *call.cast::<(Option<F>, Option<T>)>() };
        *result = job.take().and_then(super::contain_panic);
    }
    let (mut call, outer) = ((Some(job), None), exit().get());
    // SAFETY: `run` takes this pair, and the exit is withdrawn as soon as the call is over.
    unsafe { calls::with_exit((&raw mut call).cast(), run::<T, F>, exit().as_ptr()) };
    exit().set(outer);
    call.1
}

/// Why some job has had to be given up, if one has.
#[inline]
pub fn cause() -> Option<Cause> {
    [Cause::NoMemory, Cause::InheritedLock].into_iter().find(|&cause| cause as u8 == CAUSE.load(Relaxed))
}

/// From now on, nobody waits for a lock.
pub fn declare(cause: Cause) {
    let _ = CAUSE.compare_exchange(0, cause as u8, Relaxed, Relaxed);
}

/// Leaves this thread's innermost `contain`. It returns only if there is none.
#[cold]
pub fn give_up(cause: Cause) {
    declare(cause);
    if exit().get() != 0 {
        // SAFETY: that call is under way. Nothing in the shim relies on a destructor for soundness.
        unsafe { calls::leave(exit().get()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_innermost_job_is_left() {
        let mut reached = Vec::new();
        let outer = contain(|| {
            let inner = contain(|| {
                reached.push("before");
                // SAFETY: the call is under way. `give_up` would also stop every lock in the test runner.
                unsafe { calls::leave(exit().get()) }
            });
            reached.push("after");
            inner.is_none()
        });
        assert_eq!((outer, reached, exit().get()), (Some(true), vec!["before", "after"], 0));
    }
}
