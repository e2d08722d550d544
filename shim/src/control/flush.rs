//! Moves the journal's records to the disk, and looks at what others have put in the trace's folder.
//!
//! The tail is rewritten at each flush, which costs no file operation. The process's file is appended to, and the
//! folder looked at, ever more seldom as the run goes on.

use super::{holders, readings};
use crate::recorder::{
    self,
    output::{OUTPUT, Output},
};
use crate::state::{PATIENCE, config, phase};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::{self, context::Afresh, lock::Lock};
use leakline_trace::Nanos;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const FLUSH_EVERY: Nanos = 80 * MILLISECOND;
/// An append is three operations, and a look for marks one.
const APPEND_EVERY: Nanos = 1500 * MILLISECOND;
const APPEND_BYTES: usize = 256 << 10;
/// A process that has written nothing for so long shows that it lives.
const TOUCH_EVERY: Nanos = 5 * SECOND;
/// Under `--max-size`, a listing of the folder costs an operation for each file, so each adds this to the wait.
const LISTING_PER_FILE: Nanos = 3 * SECOND;

static FLUSHED_AT: AtomicU64 = AtomicU64::new(0);
static VISITS: Lock<Visits> = Lock::new(Visits::NONE);

/// When the file system is next asked, and what the last listing showed.
struct Visits {
    next_append: Nanos,
    next_touch: Nanos,
    next_listing: Nanos,
    folder_bytes: u64,
    own_bytes: u64,
}

impl Visits {
    const NONE: Visits =
        Visits { next_append: 0, next_touch: TOUCH_EVERY, next_listing: 0, folder_bytes: 0, own_bytes: 0 };
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    /// What is newer than the file goes to a tail.
    Routine,
    /// The journal has the whole state, so the tails are no longer needed.
    Whole,
}

pub fn start_afresh(why: Afresh) {
    VISITS.abandon(why, Visits::NONE);
}

pub fn is_due() -> bool {
    time_until_due() == 0
}

pub fn time_until_due() -> Nanos {
    FLUSH_EVERY.saturating_sub(clock::now().abs_diff(FLUSHED_AT.load(Relaxed)))
}

/// Says whether the files could be had.
pub fn flush(kind: Flush) -> bool {
    let Some(mut output) = OUTPUT.lock_within(PATIENCE) else { return false };
    let Some(output) = output.as_mut() else { return false };
    if let Err(error) = write_journal(output, kind, &mut VISITS.lock()) {
        phase::fail(&format!("cannot write the trace in {}: {error}", config::get().folder.display()));
    } else if sys::allocator::is_running_out() {
        phase::fail(phase::NO_MEMORY);
    }
    true
}

fn write_journal(output: &mut Output, kind: Flush, visits: &mut Visits) -> std::io::Result<()> {
    let (now, with_housekeeping) = (clock::now(), kind == Flush::Routine && is_due());
    let taken = recorder::with(|recorder| {
        readings::report_killed_children(recorder);
        let newest = with_housekeeping.then(|| readings::housekeeping(recorder)).flatten();
        (std::mem::take(&mut recorder.journal.pending), newest, recorder.needs_housekeeping())
    });
    if with_housekeeping {
        FLUSHED_AT.store(clock::now(), Relaxed);
    }
    let Some((records, newest, goes_on)) = taken else { return Ok(()) };
    output.waiting.append(records);
    let is_visit = kind == Flush::Routine && now >= visits.next_append;
    let appends = is_visit || kind == Flush::Whole || !goes_on || output.waiting.len() >= APPEND_BYTES;
    if appends && !output.waiting.is_empty() {
        output.append()?;
        visits.next_touch = now + TOUCH_EVERY;
    }
    if kind == Flush::Whole {
        output.remove_tails();
    } else if with_housekeeping && goes_on {
        let touch = now >= visits.next_touch;
        visits.next_touch += if touch { TOUCH_EVERY } else { 0 };
        output.write_tail(newest, now, touch)?;
    }
    if is_visit {
        visits.next_append = now + (now / 2).min(APPEND_EVERY);
        output.new_marks().into_iter().for_each(holders::mark_from_outside);
    }
    if kind == Flush::Routine && config::get().max_size.is_some() {
        let size = folder_size(output, visits, now);
        recorder::with(|recorder| recorder.journal.budget.set_folder_size(size, now));
    }
    Ok(())
}

/// Between listings, the other files are taken to grow in step with this one.
fn folder_size(output: &Output, visits: &mut Visits, now: Nanos) -> u64 {
    if now >= visits.next_listing {
        let (bytes, files) = output.folder_size();
        (visits.folder_bytes, visits.own_bytes) = (bytes, output.length());
        visits.next_listing = now + (files * LISTING_PER_FILE).min(now * files / 3);
    }
    let own = output.length() + output.waiting.len() as u64 / 2;
    let others = (visits.folder_bytes / visits.own_bytes.max(32 << 10)).max(1);
    visits.folder_bytes + own.saturating_sub(visits.own_bytes) * others
}
