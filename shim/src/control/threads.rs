//! Keeps the shim's threads from changing what a program may do or how it ends.

use super::{holders, writer};
use crate::gauges;
use crate::state::{PATIENCE, lane, phase, thread};
use crate::sys;

/// Takes the shim's threads away, for a call that must see only the program's own.
pub fn without_ours<T>(lend_gil: bool, job: impl FnOnce() -> T) -> T {
    let (pid, workers) = (sys::pid(), [&writer::WRITER, &gauges::device::SAMPLER]);
    let stop = || {
        let stopped = workers.map(|worker| worker.stop(PATIENCE));
        holders::bar_helper(lend_gil);
        stopped
    };
    let stopped = thread::enter(|_| phase::owns_recorder().then(stop)).flatten();
    let result = job();
    if let Some(stopped) = stopped.filter(|_| pid == sys::pid()) {
        thread::enter(|_| {
            holders::readmit_helper();
            workers.into_iter().zip(stopped).filter(|(_, stopped)| *stopped).for_each(|(worker, _)| worker.start());
        });
    }
    result
}

/// The main thread has left by `pthread_exit`: the process must end with the program's last thread.
fn retire() {
    gauges::device::SAMPLER.stop(PATIENCE);
    writer::WRITER.stop(PATIENCE);
}

/// Runs as each thread that has taken a lane ends.
pub extern "C" fn at_thread_exit(_: *mut libc::c_void) {
    thread::enter(|thread| {
        thread.exiting.set(true);
        if sys::tid() == sys::pid() && phase::owns_recorder() {
            retire();
        }
        lane::leave(thread);
    });
}
