//! Gives the recorder the readings of the host that belong with what it writes.

use crate::gauges::{
    host::{HOST, Pages},
    malloc,
};
use crate::recorder::{Recorder, checkpoints::Detail};
use crate::state::phase;
use crate::sys::{clock, context::OutsideMalloc};
use leakline_trace::{ChildEnded, Ending, HostGauge, Reason, Record};

pub fn mark(recorder: &mut Recorder, name: &str) {
    let Some(detail) = recorder.admit_mark() else { return };
    let gauge = match detail {
        Detail::Complete => {
            // Otherwise the last readings stand, until the writer takes the next.
            if malloc::is_quick() {
                // SAFETY: no signal handler may make a mark.
                malloc::read(&unsafe { OutsideMalloc::new() });
            }
            Some(HOST.lock().read(recorder.time, Pages::IfQuick))
        }
        Detail::Affordable => HOST.lock().read_if_due(recorder.time),
    };
    recorder.mark(name, detail, gauge);
}

/// Asks malloc if `housekeeping` is about to want that. The caller must hold no lock of the shim's:
/// malloc may never answer, if a signal handler that interrupted it is ending the process.
pub fn prepare_housekeeping(outside: &OutsideMalloc) {
    if phase::is_recording() && malloc::is_due() && HOST.lock().is_due(clock::now()) {
        malloc::read(outside);
    }
}

/// Returns the records of a new tail, if one is needed.
pub fn housekeeping(recorder: &mut Recorder) -> Option<Vec<Record>> {
    let gauge = recorder.needs_housekeeping().then(|| HOST.lock().read_if_due(recorder.time))?;
    recorder.housekeeping(gauge)
}

/// At the interpreter's shutdown.
pub fn conclude(recorder: &mut Recorder, reason: Reason) {
    // SAFETY: no signal handler may run Python code.
    malloc::read(&unsafe { OutsideMalloc::new() });
    let gauge = last_reading(recorder);
    recorder.conclude(reason, gauge);
}

/// Safe in a signal handler.
pub fn end(recorder: &mut Recorder, ending: Ending) {
    let gauge = last_reading(recorder);
    recorder.end(ending, gauge);
}

fn last_reading(recorder: &mut Recorder) -> Option<HostGauge> {
    report_killed_children(recorder);
    (!recorder.has_concluded()).then(|| HOST.lock().read(recorder.time, Pages::Always))
}

/// The cgroup's count of kills tells whether it was for memory.
pub fn report_killed_children(recorder: &mut Recorder) {
    for child in std::mem::take(&mut recorder.killed_children) {
        recorder.journal.write(&Record::ChildEnded(ChildEnded { oom_kills: HOST.lock().oom_kills(), ..child }));
    }
}
