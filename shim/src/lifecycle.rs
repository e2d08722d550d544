//! Starting, forking, ending, and giving up.

use crate::recorder::{self, channel, writer};
use crate::sys::{self, allocator, lock::Lock};
use crate::{config, gauges, hooks, moments, python, stack, thread};
use leakline_trace::Ending;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::time::Duration;

const NEW: u8 = 0;
const STARTING: u8 = 1;
/// A forked child that has recorded nothing yet. Most only go on to exec, and leave no file.
const FORKED: u8 = 2;
const RECORDING: u8 = 3;
/// Nothing more is recorded, but the ending is still to be written.
const CLOSING: u8 = 4;
const OFF: u8 = 5;

static STATE: AtomicU8 = AtomicU8::new(NEW);
static PID: AtomicU32 = AtomicU32::new(0);
static PARENT: AtomicU32 = AtomicU32::new(0);
static MESSAGE: Lock<Option<String>> = Lock::new(None);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);
static LOCKED_FOR_FORK: AtomicBool = AtomicBool::new(false);

/// How long the program is ever kept waiting for one of the shim's threads.
pub const PATIENCE: Duration = Duration::from_secs(2);

#[inline(always)]
pub fn is_recording() -> bool {
    STATE.load(Acquire) == RECORDING
}

pub fn is_off() -> bool {
    STATE.load(Acquire) == OFF
}

/// False in a `vfork` child, or one made by a raw `clone`: the recorder is then the parent's.
pub fn owns_recorder() -> bool {
    PID.load(Relaxed) == sys::pid()
}

/// For hooks that allocate, which may come before the constructor or first in a forked child.
#[inline(always)]
pub fn ensure_recording() -> bool {
    is_recording() || begin()
}

#[cold]
fn begin() -> bool {
    let claim = |from| STATE.compare_exchange(from, STARTING, SeqCst, SeqCst).is_ok();
    // SAFETY: reads a pointer that libc sets once it is initialised.
    let libc_is_ready = !unsafe { environ }.is_null();
    if libc_is_ready && claim(NEW) {
        match config::load() {
            Ok(()) => start(),
            Err(problem) => fail(&problem),
        }
    } else if STATE.load(Acquire) == FORKED && owns_recorder() && claim(FORKED) {
        let thread = thread::current();
        channel::lane(thread);
        thread.with_room(|| {
            recorder::open(config::header(Some(PARENT.load(Relaxed))));
            STATE.store(RECORDING, SeqCst);
            writer::WRITER.start();
        });
    }
    sys::wait_until(PATIENCE, || STATE.load(Acquire) != STARTING);
    deliver_message();
    is_recording()
}

fn start() {
    std::panic::set_hook(Box::new(|panic| fail(&format!("internal error ({})", panic.to_string().replace('\n', " ")))));
    PID.store(sys::pid(), Relaxed);
    sys::clock::restart();
    sys::clock::choose_source();
    stack::native::prepare();
    channel::prepare();
    recorder::open(config::header(None));
    hooks::heap::prepare();
    python::detect();
    let _ = STATE.compare_exchange(STARTING, RECORDING, SeqCst, SeqCst);
}

unsafe extern "C" {
    static environ: *const *const u8;
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        finish(Ending::Exit(status & 0xff));
    }
    thread::enter(|thread| {
        hooks::process::prepare();
        if ensure_recording() {
            config::export_absolute_folder();
            channel::lane(thread);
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
    let alive = LOCKED_FOR_FORK.load(SeqCst) && matches!(STATE.load(Acquire), FORKED | RECORDING);
    STATE.store(if alive { FORKED } else { OFF }, SeqCst);
    after_fork();
    PARENT.store(PID.swap(sys::pid(), Relaxed), Relaxed);
    sys::clock::restart();
    // SAFETY: this is the only thread of a new child.
    unsafe {
        MESSAGE.abandon(None);
        recorder::forget_parent();
        hooks::cuda::forget_parent();
        gauges::device::forget_parent();
    }
    moments::forget_parent();
    python::forget_parent();
}

/// Stops recording while leaving the file open for its ending.
pub fn close() {
    let _ = STATE.compare_exchange(RECORDING, CLOSING, SeqCst, SeqCst);
}

pub fn finish(ending: Ending) {
    if !owns_recorder() {
        return;
    }
    thread::enter(|thread| {
        if matches!(STATE.load(Acquire), RECORDING | CLOSING) {
            thread.with_room(|| {
                if ending != Ending::Exec {
                    gauges::device::finish();
                    close();
                }
                writer::finish(ending);
            });
        }
        deliver_message();
    });
}

/// Takes the shim's threads away, for a call that must see only the program's own.
pub fn without_threads<T>(lend_gil: bool, job: impl FnOnce() -> T) -> T {
    let (pid, workers) = (sys::pid(), [&writer::WRITER, &gauges::device::SAMPLER]);
    let stop = || {
        let stopped = workers.map(|worker| worker.stop(PATIENCE));
        moments::bar_helper(lend_gil);
        stopped
    };
    let stopped = thread::enter(|_| owns_recorder().then(stop)).flatten();
    let result = job();
    if let Some(stopped) = stopped.filter(|_| pid == sys::pid()) {
        thread::enter(|_| {
            moments::readmit_helper();
            workers.into_iter().zip(stopped).filter(|(_, stopped)| *stopped).for_each(|(worker, _)| worker.start());
        });
    }
    result
}

/// The main thread has left by `pthread_exit`: the process must end with the program's last thread.
pub fn retire_threads() {
    gauges::device::SAMPLER.stop(PATIENCE);
    writer::WRITER.stop(PATIENCE);
}

#[inline(always)]
pub fn contain_panic<T>(job: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(job)).ok()
}

/// Ends the recording, with one message.
#[cold]
pub fn fail(problem: &str) {
    STATE.store(OFF, SeqCst);
    if !HAS_FAILED.swap(true, SeqCst) {
        say(&format!("{problem}. Process {} runs on untraced.", sys::pid()));
    }
}

/// Leaves a message for a thread of the program to print, since the writer has no stderr.
pub fn say(message: &str) {
    if let Some(mut slot) = MESSAGE.lock_within(PATIENCE) {
        slot.get_or_insert_default().push_str(&format!("leakline: {message}\n"));
    }
}

pub fn deliver_message() {
    if let Some(message) = MESSAGE.try_lock().and_then(|mut slot| slot.take()) {
        // SAFETY: the buffer is valid for the call. The raw call is no cancellation point.
        unsafe { libc::syscall(libc::SYS_write, 2, message.as_ptr(), message.len()) };
    }
}
