//! Moments that get a close look: marks, refused allocations, growth, and the end. Each may take a
//! census and a fresh reading of the GPU, within a budget for the time that the program is held up.

use crate::census::Scope;
use crate::recorder::attention::Urge;
use crate::stack::{self, Depth};
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::{self, lock::Lock, worker::Worker};
use crate::thread::{self, Thread};
use crate::{census, config, gauges, lifecycle, python, recorder};
use leakline_trace::{Account, Failure, Pool, Reason, Record, StackId};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

/// Takes censuses and outside marks when the main thread does not. It ends once it has nothing to do.
static HELPER: Worker = Worker::new(c"leakline-census", help);

/// The first few calls from each line get the close look whatever it costs.
const FIRST_CALLS: u32 = 3;
const MAX_PRIVILEGED: u32 = 48;
/// How long the main thread gets to take a census before the helper does.
const HEAD_START: u64 = 30 * MILLISECOND;

/// When a census was asked for, or 0.
static WANTED: AtomicU64 = AtomicU64::new(0);
/// The census that is asked for is a mark's.
static THOROUGH: AtomicBool = AtomicBool::new(false);
static CALL_PENDING: AtomicBool = AtomicBool::new(false);
/// Calls under way that must see no thread of ours.
static HELPER_BARRED: AtomicU32 = AtomicU32::new(0);
static HELD_UP: AtomicU64 = AtomicU64::new(0);
static PRIVILEGED: AtomicU32 = AtomicU32::new(0);
static REFUSALS: AtomicU64 = AtomicU64::new(0);
static CALLS: Lock<BTreeMap<StackId, u32>> = Lock::new(BTreeMap::new());
static OUTSIDE_MARKS: Lock<Vec<String>> = Lock::new(Vec::new());

pub fn forget_parent() {
    HELPER.forget();
    for counter in [&WANTED, &HELD_UP, &REFUSALS] {
        counter.store(0, SeqCst);
    }
    PRIVILEGED.store(0, SeqCst);
    HELPER_BARRED.store(0, SeqCst);
    CALL_PENDING.store(false, SeqCst);
    // SAFETY: called only by the one thread of a newly forked child.
    unsafe {
        CALLS.abandon(BTreeMap::new());
        OUTSIDE_MARKS.abandon(Vec::new());
    }
}

fn start_helper() {
    if HELPER_BARRED.load(SeqCst) == 0 {
        HELPER.start();
    }
}

/// Lets the helper finish, and keeps it from starting until `readmit_helper`. It may be waiting for the
/// GIL, which a caller that has it and can do without lends for that long.
pub fn bar_helper(lend_gil: bool) {
    HELPER_BARRED.fetch_add(1, SeqCst);
    if lend_gil && HELPER.is_running() {
        // SAFETY: the caller holds the GIL, and `visit` keeps the interpreter up until it has it again.
        python::visit(|api| unsafe {
            let state = (api.PyEval_SaveThread)();
            HELPER.stop(lifecycle::PATIENCE);
            (api.PyEval_RestoreThread)(state);
        });
    } else {
        HELPER.stop(lifecycle::PATIENCE);
    }
}

pub fn readmit_helper() {
    HELPER_BARRED.fetch_sub(1, SeqCst);
}

/// One percent of the run so far, and a little to start with.
fn can_afford() -> bool {
    HELD_UP.load(SeqCst) < 200 * MILLISECOND + clock::now() / 100
}

fn take_privilege() -> bool {
    PRIVILEGED.fetch_add(1, SeqCst) < MAX_PRIVILEGED
}

fn deserves_close_look(caller: StackId) -> bool {
    let mut calls = CALLS.lock();
    let count = calls.entry(caller).or_default();
    *count = count.saturating_add(1);
    (*count <= FIRST_CALLS && take_privilege()) || can_afford()
}

/// Takes a census if this thread has the GIL, and says whether it did.
fn census_here(scope: Scope) -> bool {
    // SAFETY: `PyGILState_Check` may be called by any thread, and answers for the census.
    let taken = python::visit(|api| unsafe {
        let has_gil = (api.PyGILState_Check)() != 0;
        if has_gil && config::get().holders {
            let scope = if THOROUGH.swap(false, SeqCst) { Scope::Everything } else { scope };
            HELD_UP.fetch_add(census::take(api, scope), SeqCst);
            WANTED.store(0, SeqCst);
        }
        has_gil
    });
    taken == Some(true)
}

extern "C" fn on_main_thread(_: usize) -> c_int {
    CALL_PENDING.store(false, SeqCst);
    if WANTED.load(SeqCst) != 0 && lifecycle::is_recording() {
        thread::enter(|_| census_here(Scope::Growth));
    }
    0
}

fn help() {
    loop {
        let name = OUTSIDE_MARKS.lock().pop();
        if name.is_none() && WANTED.load(SeqCst) == 0 {
            return;
        }
        // SAFETY: `visit` keeps the interpreter up while this thread waits for the GIL.
        python::visit(|api| unsafe {
            let state = (api.PyGILState_Ensure)();
            if name.is_some() || WANTED.load(SeqCst) != 0 {
                census_here(if name.is_some() { Scope::Everything } else { Scope::Growth });
            }
            (api.PyGILState_Release)(state);
        });
        WANTED.store(0, SeqCst);
        if let Some(name) = name {
            gauges::device::refresh();
            recorder::with(|recorder| recorder.mark(&name));
        }
    }
}

/// Asks for a census if growth calls for one. `thread` is the one that has been allocating.
pub fn consider_census(urge: Urge, thread: u32) {
    let (now, asked) = (clock::now().max(1), WANTED.load(SeqCst));
    if asked != 0 && now > asked + HEAD_START || !OUTSIDE_MARKS.lock().is_empty() {
        return start_helper();
    }
    if asked != 0 || urge == Urge::None || !config::get().holders || !lifecycle::is_recording() {
        return;
    }
    python::visit(|api| {
        if !(can_afford() || urge == Urge::First && HELD_UP.load(SeqCst) < 2000 * MILLISECOND + now / 100) {
            return;
        }
        WANTED.store(now, SeqCst);
        if thread != sys::pid() {
            start_helper();
        } else if !CALL_PENDING.swap(true, SeqCst) {
            // SAFETY: this needs no GIL, and the interpreter is up.
            CALL_PENDING.store(unsafe { (api.Py_AddPendingCall)(on_main_thread, 0) } == 0, SeqCst);
        }
    });
}

pub fn mark_from_outside(name: String) {
    OUTSIDE_MARKS.lock().insert(0, name);
    start_helper();
}

/// A census and a reading of the GPU, both as of now. The census calls nothing in torch, so it is
/// safe to wait for one even inside torch's allocator.
fn look_closely() {
    if !census_here(Scope::Everything) && config::get().holders && python::visit(|_| ()).is_some() {
        THOROUGH.store(true, SeqCst);
        WANTED.store(clock::now().max(1), SeqCst);
        start_helper();
        sys::wait_until(Duration::from_secs(1), || WANTED.load(SeqCst) == 0);
    }
    let start = clock::now();
    gauges::device::refresh();
    HELD_UP.fetch_add(clock::now() - start, SeqCst);
}

/// `insist` takes the close look whatever it costs.
pub fn mark(thread: &Thread, name: &str, insist: bool) {
    if !lifecycle::ensure_recording() {
        return;
    }
    if insist || deserves_close_look(stack::python_stack(thread, Depth::Native)) {
        look_closely();
    }
    thread.with_room(|| recorder::with(|recorder| recorder.mark(name)));
}

pub fn refused(thread: &Thread, pool: Pool, requested: u64) {
    if !lifecycle::is_recording() || matches!(pool, Pool::Segment(_)) && allocator_will_retry() {
        return;
    }
    let account = Account { stack: stack::capture(thread, Depth::Python), pool };
    let failure = Failure { time: clock::now(), account, requested, number: REFUSALS.fetch_add(1, SeqCst) + 1 };
    let notable = deserves_close_look(account.stack);
    // Inside `malloc`, the interpreter may be halfway through changing an object.
    if notable && pool != Pool::Heap {
        look_closely();
    }
    thread.with_room(|| {
        recorder::with(|recorder| {
            if notable || recorder.journal.budget.has(0.25) {
                recorder.journal.write(&Record::Failure(failure));
                recorder.mark("oom");
            }
        })
    });
}

/// PyTorch's caching allocator answers a refused segment by emptying its cache, and reports for itself if that fails.
fn allocator_will_retry() -> bool {
    let uncached = std::env::var_os("PYTORCH_NO_CUDA_MEMORY_CACHING").is_some_and(|value| value != "0");
    !uncached && sys::elf::next_symbol(b"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE").is_some()
}

/// The start of interpreter shutdown, which is the end as far as the program's memory goes.
pub fn shutdown() {
    if lifecycle::is_recording() {
        // After a refusal, the frames of the uncaught exception are reached only through `sys`. Otherwise
        // a wide search would find only that `main()` has returned and left its locals as garbage.
        census_here(if REFUSALS.load(SeqCst) > 0 { Scope::Everything } else { Scope::Own });
        gauges::device::finish();
        recorder::with(|recorder| recorder.conclude(Reason::Shutdown));
        lifecycle::close();
    }
}
