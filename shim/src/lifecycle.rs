//! What libc calls as the process starts, forks and exits.

use crate::capture::stack::{self, table::TABLE};
use crate::capture::{cycle, handovers, random, stores};
use crate::control::{backward, dormancy, flush, holders, inheritance, lease, marks, session, writer};
use crate::state::phase::{self, Phase};
use crate::state::{PATIENCE, config, lane, libraries, message, thread};
use crate::sys::{
    self,
    allocator::HEAP,
    context::{Afresh, ForkChild},
    escape,
};
use crate::{cpython, gauges, hooks, recorder};
use leakline_trace::Ending;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    if sys::elf::note_if_injected() {
        return phase::set(Phase::Off);
    }
    thread::enter(|thread| {
        hooks::process::prepare();
        let is_recorded = !phase::is(Phase::Dormant) && hooks::ensure_recording();
        if is_recorded || phase::is(Phase::Dormant) {
            config::export_absolute_folder();
            inheritance::remember();
            register();
        }
        inheritance::hide_additions();
        if is_recorded {
            lane::of(thread);
            writer::start();
        }
    });
}

/// Registered by the constructor, `at_exit` runs after every destructor.
pub fn register() {
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        session::finish(Ending::Exit(status & 0xff));
    }
    // SAFETY: the handlers live as long as the process.
    unsafe {
        on_exit(at_exit, std::ptr::null_mut());
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_forked_child));
    }
}

/// The child goes on with the stack table and the shim's heap, so neither may be changing as it is made.
extern "C" fn before_fork() {
    let thread = thread::current();
    // Busy already means a fork from a signal handler that interrupted the shim, which may hold these.
    if !thread.busy.replace(true) {
        thread.forking.set(true);
        random::count_fork();
        TABLE.begin_fork(PATIENCE);
        HEAP.begin_fork(PATIENCE);
    }
}

extern "C" fn after_fork() {
    let thread = thread::current();
    if thread.forking.take() {
        HEAP.end_fork();
        TABLE.end_fork();
        thread.busy.set(false);
    }
}

/// Only stores to memory, as little else is safe here.
extern "C" fn in_forked_child() {
    // SAFETY: this is that handler.
    let child = &unsafe { ForkChild::new() };
    let thread = thread::current();
    let is_whole = HEAP.end_fork_in(child) & TABLE.end_fork_in(child);
    let was_prepared = thread.forking.take();
    let goes_on = is_whole && was_prepared && (phase::is(Phase::Dormant) || phase::is_recording());
    phase::set(if goes_on { Phase::Dormant } else { Phase::Off });
    if !is_whole {
        escape::declare(escape::Cause::InheritedLock);
    }
    phase::take_ownership();
    sys::clock::restart();
    sys::elf::forget_parent(child);
    lane::forget_parent();
    cpython::forget_parent();
    stack::BACKWARD.store(0, Relaxed);
    random::forget_parent(child);
    dormancy::renew();
    start_afresh(Afresh::InChild(child));
    thread.busy.set(!was_prepared);
}

/// Forgets what belongs to one recording.
pub fn start_afresh(why: Afresh) {
    message::start_afresh(why);
    libraries::start_afresh(why);
    recorder::start_afresh(why);
    cycle::start_afresh(why);
    hooks::cuda::start_afresh(why);
    gauges::device::start_afresh(why);
    gauges::host::start_afresh(why);
    marks::start_afresh(why);
    writer::start_afresh(why);
    flush::start_afresh(why);
    holders::start_afresh(why);
    stores::start_afresh(why);
    handovers::start_afresh(why);
    backward::start_afresh(why);
    lease::start_afresh();
}
