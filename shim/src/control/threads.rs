//! Keeps the shim's threads from changing what a program may do or how it ends.

use super::{holders, writer};
use crate::gauges;
use crate::state::{PATIENCE, lane, phase, thread, worker::Worker};
use crate::sys;
use std::sync::OnceLock;

/// The thread that ends an attached recording.
pub static SUPERVISOR: OnceLock<&Worker> = OnceLock::new();

/// Those that run for as long as the recording, each before any that it may start.
fn workers() -> [Option<&'static Worker>; 3] {
    [SUPERVISOR.get().copied(), Some(&writer::WRITER), Some(&gauges::device::SAMPLER)]
}

/// Takes the shim's threads away, for a call that must see only the program's own.
pub fn without_ours<T>(lend_gil: bool, job: impl FnOnce() -> T) -> T {
    let pid = sys::pid();
    let stop = || {
        let stopped = workers().map(|worker| worker.filter(|worker| worker.stop(PATIENCE)));
        holders::bar_helper(lend_gil);
        stopped
    };
    let stopped = thread::enter(|_| phase::owns_recorder().then(stop)).flatten();
    let result = job();
    if let Some(stopped) = stopped.filter(|_| pid == sys::pid()) {
        thread::enter(|_| {
            holders::readmit_helper();
            stopped.into_iter().rev().flatten().for_each(Worker::start);
        });
    }
    result
}

/// The main thread has left by `pthread_exit`: the process must end with the program's last thread.
fn retire() {
    for worker in workers().into_iter().flatten() {
        worker.stop(PATIENCE);
    }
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
