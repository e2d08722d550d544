//! How a hook hands over an event. A thread that outruns the writer does the writer's work itself.

use super::{holders, sampling, writer};
use crate::capture::{cycle, progress, sampler};
use crate::recorder::{RECORDER, channel::LOST};
use crate::state::event::{Event, Kind, Precision};
use crate::state::lane::{self, Lane};
use crate::state::thread::{self, Thread};
use crate::state::{countdown::LARGE, phase};
use crate::sys::{self, context::OutsideMalloc};
use leakline_trace::{Pool, libraries::Library};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

/// How long a full ring holds its thread up before events are dropped.
const PATIENCE: Duration = Duration::from_secs(3);

/// A thread checks for growth itself each time it has allocated this many more exact blocks than it has
/// freed. The number rises with each check, so a producer whose blocks another thread frees seldom pays.
static MILESTONE: AtomicI32 = AtomicI32::new(16);

/// Sends an event that has no stack, from outside the shim. Says whether it went.
#[inline(always)]
pub fn send_plain(event: Event) -> bool {
    #[inline(always)]
    fn inside(thread: &Thread, event: Event) {
        if event.kind == Kind::Free && event.pool != Pool::Heap {
            thread.surplus.set(thread.surplus.get().saturating_sub(1));
        }
        send(thread, event);
        if thread.exiting.get() {
            lane::leave(thread);
        }
    }
    // Taken apart, as copying an event that has just been filled in stalls the processor.
    let Event { kind, pool, address, size, .. } = event;
    phase::is_recording()
        && thread::enter_fast(
            #[inline(always)]
            move |thread| inside(thread, Event { size, ..Event::new(kind, pool, address as usize) }),
        )
        .is_some()
}

/// A loop can be over before the writer next wakes, so growth is also noticed by counting.
#[inline(always)]
pub fn send_alloc(thread: &Thread, mut event: Event) {
    if thread.in_library_pool.get() != 0 {
        event.pool = event.pool.as_segment_of(Library::ALL[usize::from(thread.in_library_pool.get())]);
    }
    if thread.borrowed_stack.get() && event.precision == Precision::EXACT {
        event.precision = Precision::BORROWED;
    }
    if let Some(lane) = thread.lane.get().filter(|lane| !thread.borrowed_stack.get() && progress::is_due(lane, &event))
    {
        progress::read(lane, event.stack, |reading| send(thread, reading));
    }
    send(thread, event);
    sampler::retune(thread, event.stack);
    let counted = event.pool != Pool::Heap || event.size >= LARGE as u64;
    thread.surplus.set(thread.surplus.get().saturating_add(counted.into()));
    if thread.surplus.get() >= MILESTONE.load(Relaxed) {
        thread.surplus.set(0);
        MILESTONE.fetch_add(1, Relaxed);
        help(thread);
    } else if writer::is_absent() {
        help(thread);
    }
    if thread.exiting.get() {
        lane::leave(thread);
    }
}

#[inline(always)]
pub fn send(thread: &Thread, event: Event) {
    if cycle::is_offered()
        && let Some(lane) = lane::of(thread)
    {
        let cycle::Outcome { count, sends_event } = cycle::follow(lane, &event);
        if let Some(count) = count {
            report_count(thread, count);
        }
        if !sends_event {
            return;
        }
    }
    push(thread, event);
}

#[inline(never)]
fn report_count(thread: &Thread, count: u64) {
    push(thread, Event { size: count, ..Event::new(Kind::Counted, Pool::Heap, 0) });
}

#[inline(always)]
fn push(thread: &Thread, event: Event) {
    match lane::of(thread).filter(|lane| lane.is_below_limit() || raise_limit(thread, lane)) {
        // SAFETY: the lane is this thread's, and below its limit.
        Some(lane) => unsafe { lane.push(event) },
        None => drop(LOST.fetch_add(phase::is_recording().into(), Relaxed)),
    }
}

/// Called for a lane's first event, and each half ring.
#[cold]
fn raise_limit(thread: &Thread, lane: &Lane) -> bool {
    if lane.owner.0.is_new.get() && make_room(thread, lane) {
        lane.owner.0.is_new.set(false);
        // SAFETY: the lane is this thread's, and below its limit.
        unsafe { lane.push(Event::new(Kind::Thread, Pool::Heap, sys::tid() as usize)) };
    }
    !lane.owner.0.is_new.get() && make_room(thread, lane)
}

fn make_room(thread: &Thread, lane: &Lane) -> bool {
    let (owner, written, capacity) = (&lane.owner.0, lane.written.0.load(Relaxed), lane::capacity());
    let read = || lane.read.0.load(Acquire);
    let has_room = || written - read() < capacity;
    if written - read() >= capacity / 2 {
        writer::WRITER.wake();
    }
    if !has_room() && owner.gave_up_at.get() != read() + 1 && phase::owns_recorder() {
        sys::wait_until(PATIENCE, || has_room() || !phase::is_recording() || drain(thread) && has_room());
    }
    owner.gave_up_at.set(if has_room() { 0 } else { read() + 1 });
    owner.limit.set((read() + capacity).min(written + capacity / 2));
    lane.is_below_limit()
}

/// Empties the rings, unless somebody is at it already. A signal handler may be the caller.
#[cold]
fn drain(thread: &Thread) -> bool {
    let drained = thread.with_room(|| {
        RECORDER.try_lock()?.as_mut().map(|recorder| sampling::drain_and_adjust(recorder))?;
        writer::stand_in(None);
        Some(())
    });
    drained.flatten().is_some()
}

/// Does all of the writer's work on a thread that has just allocated, unless somebody is at it already.
#[cold]
fn help(thread: &Thread) {
    thread.with_room(|| {
        let urge = RECORDER.try_lock()?.as_mut().map(|recorder| sampling::drain_and_adjust(recorder))?;
        if holders::must_not_wait() {
            writer::WRITER.wake();
        } else {
            holders::consider_census(urge, sys::tid());
        }
        // SAFETY: no signal handler may allocate.
        writer::stand_in(Some(&unsafe { OutsideMalloc::new() }));
        Some(())
    });
}
