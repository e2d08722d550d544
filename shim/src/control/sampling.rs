//! Carries out what `recorder::attention` decides about sampling.

use crate::capture::stack::table::TABLE;
use crate::cpython;
use crate::recorder::{Recorder, attention::Urge};
use crate::state::config;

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
    attention.urge
}

/// Says whether Python's objects are sampled from now on.
fn sample_objects(on: bool) -> bool {
    // `fork` waits for this lock, and so cannot copy the interpreter's own while that is held.
    let _no_fork = TABLE.lock();
    cpython::allocator::set_wrapped(on)
}
