//! The bounded, lock-free channel: a ring for each thread, which the recorder reads in place, so
//! that an idle thread's last events are never stuck in a batch.
//!
//! The rings are merged by time stamp. That keeps cause before effect: an event is published before
//! its hook returns, or before the real free, and so before any event that depends on it is stamped.

use crate::arch::prefetch;
use crate::state::event::{Event, Kind};
use crate::state::lane::{self, Lane};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Events that found no room in their ring.
pub static LOST: AtomicU64 = AtomicU64::new(0);

/// Hands over, in order, the events stamped before `until`, each with its thread. The caller must be the only reader.
#[inline(always)]
pub fn receive(until: u64, mut handle: impl FnMut(u32, &Event)) {
    // SAFETY: slots between `read` and `written` hold events, which stay until `read` moves on.
    let event = |lane: &Lane, position| unsafe { (*lane.slot(position)).assume_init() };
    let mut cursors: Vec<_> =
        lane::all().map(|lane| (lane, lane.read.0.load(Relaxed)..lane.written.0.load(Acquire))).collect();
    cursors.retain(|(_, unread)| !unread.is_empty());
    let first = |(index, (lane, unread)): (usize, &(&Lane, std::ops::Range<usize>))| {
        Reverse((event(lane, unread.start).ticks, index))
    };
    let mut queue: BinaryHeap<_> = cursors.iter().enumerate().map(first).collect();
    while let Some(Reverse((_, index))) = queue.pop().filter(|first| first.0.0 < until) {
        let turn_ends = queue.peek().map_or(until - 1, |next| next.0.0.min(until - 1));
        let (lane, unread) = &mut cursors[index];
        let mut thread = lane.reader_thread.load(Relaxed);
        while unread.start < unread.end {
            let next = event(lane, unread.start);
            if next.ticks > turn_ends {
                queue.push(Reverse((next.ticks, index)));
                break;
            }
            unread.start += 1;
            prefetch::for_reading(lane.slot((unread.start + 16).min(unread.end)) as usize);
            if next.kind == Kind::Thread {
                thread = next.address as u32;
                lane.reader_thread.store(thread, Relaxed);
            } else {
                handle(thread, &next);
            }
        }
    }
    for (lane, unread) in cursors {
        lane.read.0.store(unread.start, Release);
    }
}
