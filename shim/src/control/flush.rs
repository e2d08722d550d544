//! Moves the journal's records to the disk, and looks at what others have put in the trace's folder.

use super::{holders, readings};
use crate::recorder::{
    self,
    output::{OUTPUT, Output},
};
use crate::state::{PATIENCE, config, phase};
use crate::sys::{
    self,
    clock::{self, MILLISECOND},
};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const FLUSH_EVERY: u64 = 80 * MILLISECOND;

static FLUSHED_AT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    /// What is newer than the last checkpoint goes to a tail.
    Routine,
    /// The journal has the whole state, so the tails are no longer needed.
    Whole,
}

pub fn is_due() -> bool {
    clock::now().abs_diff(FLUSHED_AT.load(Relaxed)) >= FLUSH_EVERY
}

/// Says whether the files could be had.
pub fn flush(kind: Flush) -> bool {
    let Some(mut output) = OUTPUT.lock_within(PATIENCE) else { return false };
    let Some(output) = output.as_mut() else { return false };
    write_journal(output, kind == Flush::Routine && is_due());
    match kind {
        Flush::Routine => look_at_folder(output),
        Flush::Whole => output.remove_tails(),
    }
    true
}

fn write_journal(output: &mut Output, with_housekeeping: bool) {
    let taken = recorder::with(|recorder| {
        readings::report_killed_children(recorder);
        let tail = with_housekeeping.then(|| readings::housekeeping(recorder)).flatten();
        (std::mem::take(&mut recorder.journal.pending), tail)
    });
    if with_housekeeping {
        FLUSHED_AT.store(clock::now(), Relaxed);
    }
    let Some((mut records, tail)) = taken else { return };
    let written = output.append(&mut records).and_then(|()| tail.map_or(Ok(()), |tail| output.write_tail(&tail)));
    if let Err(error) = written {
        phase::fail(&format!("cannot write the trace in {}: {error}", config::get().folder.display()));
    } else if sys::allocator::is_running_out() {
        phase::fail(phase::NO_MEMORY);
    }
}

fn look_at_folder(output: &mut Output) {
    if config::get().max_size.is_some() {
        let size = output.folder_size();
        recorder::with(|recorder| recorder.journal.budget.set_folder_size(size, clock::now()));
    }
    output.new_marks().into_iter().for_each(holders::mark_from_outside);
}
