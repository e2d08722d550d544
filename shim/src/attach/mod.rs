//! Recording in a process that was already running. The injected call only leaves a request; a thread of the
//! shim's own does the rest, and undoes it when the lease ends, whatever has become of `leakline attach`.

mod earlier;
mod patches;

use crate::capture::{stack, tracked};
use crate::control::{holders, lease, readings, session, threads, writer};
use crate::gauges::{self, malloc};
use crate::state::phase::{self, Phase};
use crate::state::{PATIENCE, config, lane, thread, worker::Worker};
use crate::sys::clock::{self, SECOND};
use crate::sys::context::{Afresh, ForkChild, OutsideMalloc};
use crate::sys::{self, lock::Lock};
use crate::{cpython, hooks, lifecycle, recorder};
use leakline_trace::attachment::{self, REQUEST_BYTES};
use leakline_trace::{Ending, Record};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use std::time::Duration;

static SUPERVISOR: Worker = Worker::new(c"leakline-attach", supervise);

const POLL: Duration = Duration::from_millis(25);

/// `leakline attach` reads this to learn whether another is at work.
#[cfg_attr(not(test), unsafe(export_name = "leakline_request"))]
static LAST_REQUEST: [AtomicU8; REQUEST_BYTES] = [const { AtomicU8::new(0) }; REQUEST_BYTES];
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
static IS_PREPARED: AtomicBool = AtomicBool::new(false);
static IS_ATTACHED: AtomicBool = AtomicBool::new(false);
static PATCHES: Lock<patches::Patches> = Lock::new(patches::Patches::new());

/// The calling thread was interrupted at any point outside libc, so this takes no lock of the shim's.
/// At a moment when a new thread would be noticed it does nothing, and `leakline attach` asks again.
pub fn request(request: &[u8; REQUEST_BYTES]) {
    hooks::python::forks::wrap();
    if threads::must_stay_away() || hooks::python::forks::is_inside_unwrapped() {
        return;
    }
    // From here on, a fork takes these threads away.
    let _ = (threads::SUPERVISOR.set(&SUPERVISOR), threads::SURVEYOR.set(&earlier::SURVEYOR));
    phase::take_ownership();
    LAST_REQUEST.iter().zip(request).for_each(|(slot, &byte)| slot.store(byte, SeqCst));
    IS_REQUESTED.store(true, SeqCst);
    SUPERVISOR.start();
    SUPERVISOR.wake();
}

fn supervise() {
    // A program may fork so often that this is told to stop before it has begun, so it always takes one turn.
    loop {
        let is_requested = IS_REQUESTED.load(SeqCst);
        if !IS_ATTACHED.load(SeqCst) {
            if !IS_REQUESTED.swap(false, SeqCst) {
                return;
            }
            thread::current().contain(begin);
        } else if is_requested || lease::has_ended() || phase::is_off() {
            thread::current().contain(end_recording);
            let_go();
        } else {
            if phase::is_recording() {
                keep_hooks_in();
            }
            SUPERVISOR.sleep(POLL);
        }
        if SUPERVISOR.should_stop() {
            return;
        }
    }
}

/// Patches the libraries that have been loaded since, and owns up if another tool has taken the hooks' place.
fn keep_hooks_in() {
    patches::apply(&PATCHES);
    if let Some(tool) = patches::find_rival(&PATCHES) {
        // How many is unknown. Any loss keeps the program from being cleared.
        recorder::channel::LOST.fetch_add(1, SeqCst);
        recorder::write(Record::Note(format!(
            "{tool} has taken over malloc, so heap blocks go unseen; `leakline run` works beside it"
        )));
    }
}

fn prepare_once() {
    extern "C" fn before_fork() {
        PATCHES.begin_fork(PATIENCE);
    }
    extern "C" fn after_fork() {
        PATCHES.end_fork();
    }
    extern "C" fn in_child() {
        // SAFETY: this is that handler.
        let child = &unsafe { ForkChild::new() };
        SUPERVISOR.forget();
        earlier::SURVEYOR.forget();
        IS_REQUESTED.store(false, SeqCst);
        if !PATCHES.end_fork_in(child) {
            // The hooks that were in stay in, and pass their calls on.
            PATCHES.abandon(Afresh::InChild(child), patches::Patches::new());
        }
    }
    if !IS_PREPARED.swap(true, SeqCst) {
        hooks::process::prepare();
        lifecycle::register();
        // SAFETY: the handlers live as long as the process. Registered later, ours run before the shim's heap is held.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    }
}

fn begin() {
    let request = LAST_REQUEST.each_ref().map(|byte| byte.load(SeqCst));
    if config::load(|name| attachment::setting(&request, name).map(|value| OsStr::from_bytes(value).into())).is_err() {
        return;
    }
    IS_ATTACHED.store(true, SeqCst);
    prepare_once();
    lifecycle::start_afresh(Afresh::BetweenRecordings);
    // Frees have gone unseen since the last recording, those of code objects among them.
    lane::discard_unread();
    tracked::clear();
    stack::forget_addresses();
    phase::reopen();
    hooks::prepare(false);
    hooks::libraries::open_new();
    recorder::with(|recorder| {
        recorder.journal.write(&Record::Attached);
        recorder.attention.objects.has_arenas = cpython::has_arenas();
        recorder.ledger.await_earlier_blocks();
    });
    // All the hooks are in before any records, so that no block is seen to come and not to go.
    patches::apply(&PATCHES);
    let must_join = cpython::claim_joining();
    phase::advance(Phase::Closing, Phase::Recording);
    writer::start();
    keep_hooks_in();
    gauges::driver::devices_in_use().for_each(|device| gauges::device::watch(thread::current(), device));
    earlier::survey(must_join);
}

fn end_recording() {
    if phase::is_off() || phase::is(Phase::Dormant) {
        return;
    }
    // Nobody waits for the holders if `leakline attach` has been killed.
    if phase::is_recording()
        && !lease::was_abandoned()
        && earlier::finished_at().is_some_and(|then| clock::now() > then + SECOND / 2)
    {
        holders::look_closely_while(crate::census::Scope::Everything, 5 * PATIENCE, || !SUPERVISOR.should_stop());
    }
    // SAFETY: this is one of the shim's own threads.
    malloc::read(&unsafe { OutsideMalloc::new() });
    gauges::device::finish();
    phase::close();
    if recorder::with(|recorder| readings::end(recorder, Ending::Detached)).is_some() {
        writer::hand_over();
    }
}

/// What stays are the wrappers in Python's method tables, which cost a load and a jump.
fn let_go() {
    phase::set(Phase::Off);
    session::stop_workers();
    patches::undo(&PATCHES);
    sys::contain(|| {
        crate::control::sampling::stop();
        crate::control::sampling::unwrap_mimalloc_soon();
        recorder::start_afresh(Afresh::BetweenRecordings);
        crate::capture::stores::start_afresh(Afresh::BetweenRecordings);
        lease::tidy_up();
    });
    IS_ATTACHED.store(false, SeqCst);
}
