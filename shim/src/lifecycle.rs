//! What libc calls as the process starts, forks and exits.

use crate::capture::stack;
use crate::control::{holders, marks, session, writer};
use crate::state::phase::{self, Phase};
use crate::state::{config, lane, message, thread};
use crate::sys::{self, allocator, context::ForkChild};
use crate::{cpython, gauges, hooks, recorder};
use leakline_trace::Ending;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

static LOCKED_FOR_FORK: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        session::finish(Ending::Exit(status & 0xff));
    }
    thread::enter(|thread| {
        hooks::process::prepare();
        if hooks::ensure_recording() {
            config::export_absolute_folder();
            lane::of(thread);
            // SAFETY: the handlers live as long as the process. Registered this early, `at_exit` runs
            // after every destructor.
            unsafe {
                on_exit(at_exit, std::ptr::null_mut());
                libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_forked_child));
            }
            writer::start();
        }
    });
}

extern "C" fn before_fork() {
    // Busy already means a fork from a signal handler that interrupted the shim, which may hold these.
    if !thread::current().busy.replace(true) {
        stack::table::TABLE.hold();
        allocator::HEAP.hold();
        LOCKED_FOR_FORK.store(true, SeqCst);
    }
}

extern "C" fn after_fork() {
    if LOCKED_FOR_FORK.swap(false, SeqCst) {
        // SAFETY: `before_fork` took both on this thread.
        unsafe {
            allocator::HEAP.release();
            stack::table::TABLE.release();
        }
        thread::current().busy.set(false);
    }
}

extern "C" fn in_forked_child() {
    let alive = LOCKED_FOR_FORK.load(SeqCst) && (phase::is(Phase::Forked) || phase::is_recording());
    phase::set(if alive { Phase::Forked } else { Phase::Off });
    after_fork();
    phase::take_ownership();
    sys::clock::restart();
    // SAFETY: this is that handler.
    let child = &unsafe { ForkChild::new() };
    message::forget_parent(child);
    recorder::forget_parent(child);
    hooks::cuda::forget_parent(child);
    gauges::device::forget_parent(child);
    gauges::host::forget_parent(child);
    marks::forget_parent(child);
    lane::forget_parent();
    writer::WRITER.forget();
    holders::forget_parent(child);
    cpython::forget_parent();
    stack::BACKWARD.store(0, Relaxed);
    let thread = thread::current();
    thread.random.set(0);
    thread.heap.reset();
}
