//! Reads how far the user's `for` loops have come. A loop that makes only sampled blocks, or all its
//! blocks in one statement, does not show its turns in the order of its stacks.

use super::stack::table::{self, CODES, NODES};
use crate::cpython::{self, iterators};
use crate::state::countdown::LARGE;
use crate::state::event::{Event, Kind, Place, Precision};
use crate::state::lane::Lane;
use leakline_trace::{Frame, NodeId, Pool, StackId};

/// A statement that keeps allocating is looked at ever more seldom, so that its count lags by at most this part.
const THINNING: u32 = 128;

/// A reading takes microseconds. A statement whose runs of tensors keep coming gets half as many after each so many.
const READINGS_PER_HALVING: u16 = 1024;
const MOST_HALVINGS: u16 = 6;

/// One operator makes a few tensors, and one call into torch any number.
const TENSORS_OF_A_CALL: u32 = 8;

/// Whether an allocation is a reason to read the iterators: a sample, a large block, or one of a run from one
/// statement.
#[inline(always)]
pub fn is_due(lane: &Lane, event: &Event) -> bool {
    if event.precision != Precision::EXACT {
        return event.precision.is_sampled();
    }
    let (leaf, (last, run)) = (table::stack(event.stack).python, lane.owner.0.repeated.get());
    let run = if leaf == last { run.saturating_add(1) } else { 0 };
    lane.owner.0.repeated.set((leaf, run));
    let is_on_time = |least: u32| run.is_multiple_of((run / THINNING).max(least).next_power_of_two());
    if matches!(event.pool, Pool::Heap | Pool::LibraryBlock(_)) {
        // Exact mode records the dozens of small blocks that any one call makes.
        return (run >= THINNING || event.size >= LARGE as u64) && is_on_time(1);
    }
    run >= TENSORS_OF_A_CALL && {
        let readings = &lane.owner.0.readings[usize::from(leaf.0 as u8)];
        let is_due = is_on_time(1 << (readings.get() / READINGS_PER_HALVING).min(MOST_HALVINGS)) && is_users(leaf);
        readings.set(readings.get().saturating_add(is_due.into()));
        is_due
    }
}

fn is_users(node: NodeId) -> bool {
    let frame = NODES.get(node.0).map(|node| node.frame);
    matches!(frame, Some(Frame::Python { code, .. }) if CODES.get(code.0).is_some_and(|code| code.is_users))
}

/// Sends an event for each loop of `stack`, which must be this thread's as of now.
#[inline(never)]
pub fn read(lane: &'static Lane, stack: StackId, mut send: impl FnMut(Event)) {
    let stack = table::stack(stack);
    let Some((api, walk)) = cpython::api().filter(|_| !stack.importing).zip(cpython::frames::of_this_thread(lane))
    else {
        return;
    };
    let entry = |id: NodeId| Some((id, NODES.get(id.0)?));
    let nodes = std::iter::successors(entry(stack.python), |(_, node)| entry(node.parent));
    // Sent once the walk is over: a full ring makes this thread wait, and shutdown waits for the walk.
    let mut events = [None; 4];
    let mut room = events.iter_mut();
    for ((id, node), frame) in nodes.zip(walk.iter()) {
        let Frame::Python { code, line, position, .. } = node.frame else { break };
        let Some(code) = CODES.get(code.0).filter(|code| code.is_users && !code.flow.loops.is_empty()) else {
            continue;
        };
        // A stack that was folded or cut no longer runs beside the frames.
        if frame.position() != position {
            break;
        }
        let loops = code.flow.counted_loops(position, line);
        for (index, (_, progress)) in loops.zip(iterators::of(api, frame)).enumerate() {
            if let Some((progress, slot)) = progress.and_then(|progress| Some((progress, room.next()?))) {
                // Only the end of an outermost loop is of use.
                let left = (index == 0).then(|| iterators::turns_left(api, progress)).flatten();
                let event = Event::new(Kind::Iterated, Pool::Heap, progress.pass);
                *slot = Some(Event {
                    size: Place { position: progress.position as u32, left }.pack(),
                    stack: StackId(id.0),
                    precision: Precision(index as u8),
                    ..event
                });
            }
        }
    }
    drop(walk);
    events.into_iter().flatten().for_each(&mut send);
}
