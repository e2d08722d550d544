//! When a census is taken, and by which thread, within a budget for the time that the program is held up.

use super::{readings, sampling};
use crate::census::{self, Scope};
use crate::cpython::{api::Api, world};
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

/// Does the jobs that need the GIL when no thread of the program does. It ends once it has nothing to do.
static HELPER: Worker = Worker::new(c"leakline-census", help);

/// How long the main thread gets to take a census before the helper does.
const HEAD_START: u64 = 30 * MILLISECOND;

/// Growth whose holder is known gets no further census once they take this long. The report scales the last one.
const LONGEST_REPEATED: u64 = 20 * MILLISECOND;

/// When growth called for a census, or 0. One that is under way then serves as well.
static WANTED: AtomicU64 = AtomicU64::new(0);
/// How many thorough censuses have been asked for, and how many of those requests have been answered. Only a
/// census that begins after a request answers it.
static ASKED: AtomicU64 = AtomicU64::new(0);
static ANSWERED: AtomicU64 = AtomicU64::new(0);
static CALL_PENDING: AtomicBool = AtomicBool::new(false);
/// Calls under way that must see no thread of ours.
static HELPER_BARRED: AtomicU32 = AtomicU32::new(0);
static HELD_UP: AtomicU64 = AtomicU64::new(0);
/// Of the last census that growth called for.
static LAST_PAUSE: AtomicU64 = AtomicU64::new(0);
static OUTSIDE_MARKS: Lock<Vec<String>> = Lock::new(Vec::new());

pub fn start_afresh(why: Afresh) {
    HELPER.forget();
    sampling::stop();
    for counter in [&WANTED, &ASKED, &ANSWERED, &HELD_UP, &LAST_PAUSE] {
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
    if !is_helper_barred() && !sys::headroom::is_tight() {
        HELPER.start();
    }
}

fn is_helper_barred() -> bool {
    HELPER_BARRED.load(SeqCst) != 0
}

/// Waits for a thread that may itself be waiting for the GIL. A caller that has it and can do without lends it.
/// Says whether the thread was running.
pub fn await_gil_taker(worker: &Worker, lend_gil: bool) -> bool {
    if lend_gil && worker.is_running() {
        // SAFETY: the caller holds the GIL.
        unsafe { cpython::lend_gil(|| worker.stop(PATIENCE)) }
    } else {
        worker.stop(PATIENCE)
    }
}

/// Lets the helper finish, and keeps it from starting until `readmit_helper`.
pub fn bar_helper(lend_gil: bool) {
    HELPER_BARRED.fetch_add(1, SeqCst);
    await_gil_taker(&HELPER, lend_gil);
}

pub fn readmit_helper() {
    HELPER_BARRED.fetch_sub(1, SeqCst);
}

fn is_unanswered(request: u64) -> bool {
    ANSWERED.load(SeqCst) < request
}

pub fn is_census_wanted() -> bool {
    WANTED.load(SeqCst) != 0 || is_unanswered(ASKED.load(SeqCst))
}

fn answer(request: u64) {
    WANTED.store(0, SeqCst);
    ANSWERED.fetch_max(request, SeqCst);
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
            let request = ASKED.load(SeqCst);
            let scope = if is_unanswered(request) && scope != Scope::Adoption { Scope::Everything } else { scope };
            let pause = world::stopped_and_listed(api, || census::take(api, scope)).unwrap_or(0);
            HELD_UP.fetch_add(pause, SeqCst);
            if scope == Scope::Growth {
                LAST_PAUSE.store(pause, SeqCst);
            }
            answer(request);
        }
        has_gil
    });
    taken == Some(true)
}

extern "C" fn on_main_thread(_: usize) -> c_int {
    CALL_PENDING.store(false, SeqCst);
    if is_census_wanted() && phase::is_recording() {
        thread::enter(|_| census_here(Scope::Growth));
    }
    0
}

/// # Safety
/// The interpreter must be up.
unsafe fn ask_main_thread(api: &Api) {
    if !CALL_PENDING.swap(true, SeqCst) {
        // SAFETY: this needs no GIL.
        let is_queued = unsafe { (api.Py_AddPendingCall)(on_main_thread, 0) } == 0;
        // The call may have run already, and cleared the flag.
        CALL_PENDING.fetch_and(is_queued, SeqCst);
    }
}

/// Where the helper may not join the interpreter. Says whether the census came.
///
/// # Safety
/// The interpreter must be up.
unsafe fn await_main_thread(api: &Api, is_thorough: bool) -> bool {
    ASKED.fetch_add(is_thorough.into(), SeqCst);
    // SAFETY: the caller's promise.
    unsafe { ask_main_thread(api) };
    sys::wait_until(Duration::from_secs(1), || !is_census_wanted() || is_helper_barred());
    !is_census_wanted()
}

/// The same for the interpreter's only thread, in native code: it takes the GIL back, for which nobody else can be waiting.
fn census_alone(scope: Scope) -> bool {
    // SAFETY: `visit` keeps the interpreter up. The thread has a state already, so none is made.
    let taken = cpython::visit(|api| unsafe {
        let is_in_native_code = (api.PyGILState_GetThisThreadState)() != 0 && (api.PyThreadState_GetUnchecked)() == 0;
        is_in_native_code && !world::admits_threads(api) && {
            let state = (api.PyGILState_Ensure)();
            let is_taken = census_here(scope);
            (api.PyGILState_Release)(state);
            is_taken
        }
    });
    taken == Some(true)
}

/// Whether a hook must leave it to the shim's own threads to deal with Python.
pub fn must_not_wait() -> bool {
    cpython::is_free_threaded() && cpython::visit(world::is_waiting_harmful) == Some(true)
}

fn help() {
    // The wrappers get one try: if that fails, they are asked for again in due course.
    let mut has_wrappers_to_put_in = sampling::needs_thread();
    while !is_helper_barred() {
        let (name, request) = (OUTSIDE_MARKS.lock().pop(), ASKED.load(SeqCst));
        if !std::mem::take(&mut has_wrappers_to_put_in) && name.is_none() && !is_census_wanted() {
            return;
        }
        // SAFETY: `visit` keeps the interpreter up while this thread waits for the GIL.
        let is_done = cpython::visit(|api| unsafe {
            if !world::admits_threads(api) {
                return await_main_thread(api, name.is_some());
            }
            if !sampling::may_thread_join(api) {
                return false;
            }
            let state = (api.PyGILState_Ensure)();
            sampling::put_in();
            let is_done = name.is_none() && !is_census_wanted()
                || census_here(if name.is_some() { Scope::Everything } else { Scope::Growth });
            world::release(api, state);
            is_done
        });
        if is_done != Some(true) {
            // No census can be had, so nobody is to wait for one.
            answer(request);
        }
        if let Some(name) = name {
            gauges::device::refresh();
            recorder::with(|recorder| readings::mark(recorder, &name));
        }
    }
}

/// Has the wrappers put in if they are wanted, and asks for a census if growth calls for one. `thread` is the one
/// that has been allocating.
pub fn consider_census(urge: Urge, thread: u32) {
    if sampling::needs_gil() && !sampling::ask_interpreter() && sampling::needs_thread() {
        start_helper();
    }
    let (now, asked) = (clock::now().max(1), WANTED.load(SeqCst));
    if asked != 0 && now > asked + HEAD_START || is_unanswered(ASKED.load(SeqCst)) || !OUTSIDE_MARKS.lock().is_empty() {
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
        } else {
            // SAFETY: `visit` keeps the interpreter up.
            unsafe { ask_main_thread(api) };
        }
    });
}

pub fn mark_from_outside(name: String) {
    OUTSIDE_MARKS.lock().insert(0, name);
    start_helper();
}

/// A census and a reading of the GPU, both as of now. The census calls nothing in torch, so it is
/// safe to wait for one even inside torch's allocator.
pub fn look_closely(scope: Scope) {
    look_closely_while(scope, Duration::from_secs(1), || true);
}

/// Waits for another thread's census for at most `limit`, and only while `is_wanted`.
pub fn look_closely_while(scope: Scope, limit: Duration, is_wanted: impl Fn() -> bool) {
    let helper_can = || config::get().holders && cpython::visit(|_| ()).is_some() && !sys::headroom::is_tight();
    if !census_here(scope) && !census_alone(scope) && helper_can() {
        let request = ASKED.fetch_add(1, SeqCst) + 1;
        start_helper();
        sys::wait_until(limit, || !is_unanswered(request) || !is_wanted());
    }
    charge(gauges::device::refresh);
}

/// Counts a job against the time for which the program may be held up.
pub fn charge<T>(job: impl FnOnce() -> T) {
    let start = clock::now();
    job();
    HELD_UP.fetch_add(clock::now() - start, SeqCst);
}
