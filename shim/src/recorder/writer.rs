//! The thread that empties the channel and writes the trace.

use super::output::OUTPUT;
use super::{RECORDER, with};
use crate::lifecycle::{self, PATIENCE};
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::{self, worker::Worker};
use crate::{config, moments};
use leakline_trace::Ending;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

pub static WRITER: Worker = Worker::new(c"leakline", run);

const POLL: Duration = Duration::from_millis(10);
const FLUSH_EVERY: u64 = 80 * MILLISECOND;
const FLUSH_BYTES: usize = 256 << 10;

static FLUSHED_AT: AtomicU64 = AtomicU64::new(0);
/// The whole state has been recorded, and a thread is waiting for it to reach the disk.
static AWAITED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn is_absent() -> bool {
    !WRITER.is_running()
}

/// Returns once the file exists, so that a process which is killed at once still has one.
pub fn start() {
    AWAITED.store(true, SeqCst);
    WRITER.start();
    sys::wait_until(Duration::from_millis(250), || !AWAITED.load(SeqCst) || is_absent());
}

fn run() {
    detach_descriptors();
    flush(AWAITED.load(SeqCst));
    while !WRITER.should_stop() && !lifecycle::is_off() {
        let looked = RECORDER.lock().as_mut().map(|recorder| {
            (recorder.drain_and_look(), recorder.busy_thread, recorder.journal.pending.len() >= FLUSH_BYTES)
        });
        let (urge, thread, full) = looked.unwrap_or_default();
        moments::consider_census(urge, thread);
        let awaited = AWAITED.load(SeqCst);
        if awaited || full || is_due() {
            flush(awaited);
        } else {
            WRITER.sleep(POLL);
        }
    }
    flush(AWAITED.load(SeqCst));
}

/// With a descriptor table of its own, the writer never takes a number that the program expects to
/// get. On kernels before 5.9 it shares the program's.
fn detach_descriptors() {
    const UNSHARE: u32 = 2;
    // SAFETY: closes only the descriptors of a table that is this thread's alone.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, UNSHARE) };
}

fn is_due() -> bool {
    clock::now().abs_diff(FLUSHED_AT.load(Relaxed)) >= FLUSH_EVERY
}

/// While there is no writer, the program's threads write through.
pub fn flush_if_absent() {
    if is_absent() && is_due() && lifecycle::owns_recorder() {
        flush(false);
    }
}

fn flush(awaited: bool) {
    let Some(mut output) = OUTPUT.lock_within(PATIENCE) else { return };
    let Some(output) = output.as_mut() else { return };
    let routine = is_due() && !awaited;
    let taken = with(|recorder| {
        let tail = routine.then(|| recorder.housekeeping()).flatten();
        (std::mem::take(&mut recorder.journal.pending), tail)
    });
    if routine {
        FLUSHED_AT.store(clock::now(), Relaxed);
    }
    if let Some((mut records, tail)) = taken {
        let written = output.append(&mut records).and_then(|()| tail.map_or(Ok(()), |tail| output.write_tail(&tail)));
        if let Err(error) = written {
            lifecycle::fail(&format!("cannot write the trace in {}: {error}", config::get().folder.display()));
        } else if sys::allocator::is_running_out() {
            lifecycle::fail("no memory is left for recording");
        }
    }
    if awaited {
        output.remove_tails();
        return AWAITED.store(false, SeqCst);
    }
    if config::get().max_size.is_some() {
        let size = output.folder_size();
        with(|recorder| recorder.journal.budget.set_folder_size(size, clock::now()));
    }
    output.new_marks().into_iter().for_each(moments::mark_from_outside);
}

/// Writes the ending. The writer does the writing where it can, so that a dead disk cannot hold the program.
pub fn finish(ending: Ending) {
    if with(|recorder| recorder.end(ending)).is_some() {
        hand_over();
    }
}

pub fn flush_now() {
    if with(|recorder| recorder.catch_up()).is_some() {
        hand_over();
    }
}

fn hand_over() {
    AWAITED.store(true, SeqCst);
    WRITER.wake();
    if !sys::wait_until(PATIENCE, || !AWAITED.load(SeqCst) || is_absent()) {
        lifecycle::say("the disk did not answer in time, so the trace may lack its end");
    } else if AWAITED.load(SeqCst) {
        flush(true);
    }
}
