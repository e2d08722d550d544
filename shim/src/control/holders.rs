//! When a census is taken, and by which thread, within a budget for the time that the program is held up.

use super::readings;
use crate::census::{self, Scope};
use crate::recorder::{self, attention::Urge};
use crate::state::{PATIENCE, config, phase, thread, worker::Worker};
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::context::Afresh;
use crate::sys::{self, lock::Lock};
use crate::{cpython, gauges};
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

/// Takes censuses and outside marks when the main thread does not. It ends once it has nothing to do.
static HELPER: Worker = Worker::new(c"leakline-census", help);

/// How long the main thread gets to take a census before the helper does.
const HEAD_START: u64 = 30 * MILLISECOND;

/// Growth whose holder is known gets no further census once they take this long. The report scales the last one.
const LONGEST_REPEATED: u64 = 20 * MILLISECOND;

/// When a census was asked for, or 0.
static WANTED: AtomicU64 = AtomicU64::new(0);
/// The census that is asked for is a mark's.
static THOROUGH: AtomicBool = AtomicBool::new(false);
static CALL_PENDING: AtomicBool = AtomicBool::new(false);
/// Calls under way that must see no thread of ours.
static HELPER_BARRED: AtomicU32 = AtomicU32::new(0);
static HELD_UP: AtomicU64 = AtomicU64::new(0);
/// Of the last census that growth called for.
static LAST_PAUSE: AtomicU64 = AtomicU64::new(0);
static OUTSIDE_MARKS: Lock<Vec<String>> = Lock::new(Vec::new());

pub fn start_afresh(why: Afresh) {
    HELPER.forget();
    for counter in [&WANTED, &HELD_UP, &LAST_PAUSE] {
        counter.store(0, SeqCst);
    }
    if let Afresh::InChild(_) = why {
        HELPER_BARRED.store(0, SeqCst);
        CALL_PENDING.store(false, SeqCst);
    }
    OUTSIDE_MARKS.abandon(why, Vec::new());
}

fn start_helper() {
    // Python ends the process if it finds no memory for a new thread's state.
    if HELPER_BARRED.load(SeqCst) == 0 && !sys::headroom::is_tight() {
        HELPER.start();
    }
}

/// Lets the helper finish, and keeps it from starting until `readmit_helper`. It may be waiting for the
/// GIL, which a caller that has it and can do without lends for that long.
pub fn bar_helper(lend_gil: bool) {
    HELPER_BARRED.fetch_add(1, SeqCst);
    if lend_gil && HELPER.is_running() {
        // SAFETY: the caller holds the GIL, and `visit` keeps the interpreter up until it has it again.
        cpython::visit(|api| unsafe {
            let state = (api.PyEval_SaveThread)();
            HELPER.stop(PATIENCE);
            (api.PyEval_RestoreThread)(state);
        });
    } else {
        HELPER.stop(PATIENCE);
    }
}

pub fn readmit_helper() {
    HELPER_BARRED.fetch_sub(1, SeqCst);
}

pub fn is_census_wanted() -> bool {
    WANTED.load(SeqCst) != 0
}

/// One percent of the run so far, and a little to start with.
pub fn can_afford() -> bool {
    HELD_UP.load(SeqCst) < 200 * MILLISECOND + clock::now() / 100
}

/// Takes a census if this thread has the GIL, and says whether it did.
pub fn census_here(scope: Scope) -> bool {
    // SAFETY: `visit` keeps the interpreter up, and the census is taken only with the GIL.
    let taken = cpython::visit(|api| unsafe {
        let has_gil = api.holds_gil();
        if has_gil && config::get().holders {
            let scope =
                if THOROUGH.swap(false, SeqCst) && scope != Scope::Adoption { Scope::Everything } else { scope };
            let pause = census::take(api, scope);
            HELD_UP.fetch_add(pause, SeqCst);
            if scope == Scope::Growth {
                LAST_PAUSE.store(pause, SeqCst);
            }
            WANTED.store(0, SeqCst);
        }
        has_gil
    });
    taken == Some(true)
}

extern "C" fn on_main_thread(_: usize) -> c_int {
    CALL_PENDING.store(false, SeqCst);
    if WANTED.load(SeqCst) != 0 && phase::is_recording() {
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
        cpython::visit(|api| unsafe {
            let state = (api.PyGILState_Ensure)();
            if name.is_some() || WANTED.load(SeqCst) != 0 {
                census_here(if name.is_some() { Scope::Everything } else { Scope::Growth });
            }
            (api.PyGILState_Release)(state);
        });
        WANTED.store(0, SeqCst);
        if let Some(name) = name {
            gauges::device::refresh();
            recorder::with(|recorder| readings::mark(recorder, &name));
        }
    }
}

/// Asks for a census if growth calls for one. `thread` is the one that has been allocating.
pub fn consider_census(urge: Urge, thread: u32) {
    let (now, asked) = (clock::now().max(1), WANTED.load(SeqCst));
    if asked != 0 && now > asked + HEAD_START || !OUTSIDE_MARKS.lock().is_empty() {
        return start_helper();
    }
    if asked != 0 || urge == Urge::None || !config::get().holders || !phase::is_recording() {
        return;
    }
    cpython::visit(|api| {
        if !(can_afford() && (urge == Urge::First || LAST_PAUSE.load(SeqCst) < LONGEST_REPEATED)
            || urge == Urge::First && HELD_UP.load(SeqCst) < 2000 * MILLISECOND + now / 100)
        {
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
pub fn look_closely() {
    look_closely_while(Duration::from_secs(1), || true);
}

/// Waits for another thread's census for at most `limit`, and only while `is_wanted`.
pub fn look_closely_while(limit: Duration, is_wanted: impl Fn() -> bool) {
    let helper_can = || config::get().holders && cpython::visit(|_| ()).is_some() && !sys::headroom::is_tight();
    if !census_here(Scope::Everything) && helper_can() {
        THOROUGH.store(true, SeqCst);
        WANTED.store(clock::now().max(1), SeqCst);
        start_helper();
        sys::wait_until(limit, || WANTED.load(SeqCst) == 0 || !is_wanted());
    }
    charge(gauges::device::refresh);
}

/// Counts a job against the time for which the program may be held up.
pub fn charge<T>(job: impl FnOnce() -> T) {
    let start = clock::now();
    job();
    HELD_UP.fetch_add(clock::now() - start, SeqCst);
}
