//! Moments that get a close look: marks, refused allocations, and the interpreter's shutdown.

use super::{holders, readings};
use crate::capture::stack::{self, Depth};
use crate::census::Scope;
use crate::state::{phase, thread::Thread};
use crate::sys::context::Afresh;
use crate::sys::{self, clock, lock::Lock};
use crate::{gauges, recorder};
use leakline_trace::{Account, Failure, Pool, Reason, Record, StackId};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// The first few calls from each line get the close look whatever it costs.
const FIRST_CALLS: u32 = 3;
const MAX_PRIVILEGED: u32 = 48;

static PRIVILEGED: AtomicU32 = AtomicU32::new(0);
static REFUSALS: AtomicU64 = AtomicU64::new(0);
static CALLS: Lock<BTreeMap<StackId, u32>> = Lock::new(BTreeMap::new());

pub fn start_afresh(why: Afresh) {
    PRIVILEGED.store(0, SeqCst);
    REFUSALS.store(0, SeqCst);
    CALLS.abandon(why, BTreeMap::new());
}

fn take_privilege() -> bool {
    PRIVILEGED.fetch_add(1, SeqCst) < MAX_PRIVILEGED
}

fn deserves_close_look(caller: StackId) -> bool {
    let mut calls = CALLS.lock();
    let count = calls.entry(caller).or_default();
    *count = count.saturating_add(1);
    (*count <= FIRST_CALLS && take_privilege()) || holders::can_afford()
}

/// `insist` takes the close look whatever it costs.
pub fn mark(thread: &Thread, name: &str, insist: bool) {
    if !phase::is_recording() {
        return;
    }
    if insist || deserves_close_look(stack::python_stack(thread, Depth::Native)) {
        holders::look_closely(Scope::Mark);
    }
    thread.with_room(|| recorder::with(|recorder| readings::mark(recorder, name)));
}

pub fn refused(thread: &Thread, pool: Pool, requested: u64) {
    if !phase::is_recording() || matches!(pool, Pool::Segment(_)) && allocator_will_retry() {
        return;
    }
    let account = Account { stack: stack::capture(thread, Depth::Python), pool };
    let failure = Failure { time: clock::now(), account, requested, number: REFUSALS.fetch_add(1, SeqCst) + 1 };
    let notable = deserves_close_look(account.stack);
    // Inside `malloc`, the interpreter may be halfway through changing an object.
    if notable && pool != Pool::Heap && !holders::must_not_wait() {
        thread.with_room(|| {
            recorder::with(|recorder| recorder.censuses.wants_profile = failure.number <= FIRST_CALLS.into())
        });
        holders::look_closely(Scope::Everything);
    }
    thread.with_room(|| {
        recorder::with(|recorder| {
            if notable || recorder.journal.budget.has(0.25) {
                recorder.journal.write(&Record::Failure(failure));
                readings::mark(recorder, "oom");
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
    if phase::is_recording() {
        // After a refusal, the frames of the uncaught exception are reached only through `sys`. Otherwise
        // a wide search would find only that `main()` has returned and left its locals as garbage.
        holders::census_here(if REFUSALS.load(SeqCst) > 0 { Scope::Everything } else { Scope::Own });
        gauges::device::finish();
        recorder::with(|recorder| readings::conclude(recorder, Reason::Shutdown));
        phase::close();
    }
}
