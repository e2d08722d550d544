//! Carries out what `recorder::attention` decides about sampling.

use crate::capture::stack::table::TABLE;
use crate::cpython::allocator::{self, IS_GLIMPSE};
use crate::recorder::{Recorder, attention::Urge};
use crate::state::{config, phase};
use std::sync::atomic::Ordering::Relaxed;

/// Drains the rings and adjusts the sampling to what came. Says how urgently a census is wanted.
pub fn drain_and_adjust(recorder: &mut Recorder) -> Urge {
    recorder.drain();
    assert!(!config::get().fault || recorder.events < 100, "LEAKLINE_FAULT asked for this");
    let (time, loops) = (recorder.time, recorder.loops_found());
    let Recorder { attention, ledger, journal, .. } = recorder;
    attention.notice_loops(loops);
    attention.adjust_sampling(time, ledger.live_samples, journal.budget.is_squeezed());
    let objects = &mut attention.objects;
    let wanted = objects.wanted(time, ledger.object_bytes, loops);
    if wanted != objects.on {
        objects.on = sample_objects(wanted);
        if !objects.on {
            ledger.forget_objects(time, journal);
        }
    }
    if objects.wants_glimpse(time) {
        let _no_fork = TABLE.lock();
        IS_GLIMPSE.store(allocator::set_wrapped(true), Relaxed);
    }
    attention.urge
}

/// Called by the thread that has met the wrappers. Says whether they were in only for that.
pub fn end_glimpse() -> bool {
    IS_GLIMPSE.load(Relaxed) && {
        let _no_fork = TABLE.lock();
        IS_GLIMPSE.swap(false, Relaxed) && !allocator::set_wrapped(false)
    }
}

/// Says whether Python's objects are sampled from now on.
pub fn sample_objects(on: bool) -> bool {
    // `fork` waits for this lock, and so cannot copy the interpreter's own while that is held.
    let _no_fork = TABLE.lock();
    IS_GLIMPSE.store(false, Relaxed);
    allocator::set_wrapped(on && !phase::is_off())
}
