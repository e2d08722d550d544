//! Adds up the turns of `for` loops from readings of their iterators.

use crate::capture::stack::table::{CODES, NODES, TABLE};
use crate::state::event::Event;
use leakline_trace::{Frame, NodeId};
use rustc_hash::FxHashMap;

/// The turns before a pass's first reading and after its last are missed, so a loop that is passed
/// through again and again is counted only while it has this many readings a pass.
const READINGS_PER_PASS: u64 = 32;
const MAX_READERS: usize = 4096;

#[derive(Default)]
struct Tally {
    turns: u64,
    readings: u64,
    passes: u64,
}

#[derive(Default)]
pub struct Iterations {
    /// By the frame that was read and the loop's place among those around it.
    heads: FxHashMap<(NodeId, u8), Option<NodeId>>,
    /// Each thread's last pass and position in each loop.
    last: FxHashMap<(u32, NodeId), (u64, i64)>,
    tallies: FxHashMap<NodeId, Tally>,
}

/// A node that stands for the loop. Its position is odd, as no instruction's is.
fn head_of(frame: NodeId, index: u8) -> Option<NodeId> {
    let node = NODES.get(frame.0)?;
    let Frame::Python { code, line, position, entry } = node.frame else { return None };
    let found = CODES.get(code.0)?.flow.counted_loops(position, line).nth(index.into())?;
    TABLE
        .lock()
        .node(node.parent, Frame::Python { code, line: *found.lines.start(), position: found.body.start + 1, entry })
}

impl Iterations {
    /// Returns the loop's head and its turns so far, if they have changed.
    pub fn observe(&mut self, thread: u32, event: &Event) -> Option<(NodeId, u64)> {
        let (frame, index, position) = (NodeId(event.stack.0), event.precision.0, event.size as i64);
        let head = (*self.heads.entry((frame, index)).or_insert_with(|| head_of(frame, index)))?;
        if self.last.len() > MAX_READERS {
            self.last.clear();
        }
        let last = self.last.insert((thread, head), (event.address, position));
        let turned = last
            .filter(|last| last.0 == event.address)
            .and_then(|last| u32::try_from(position.wrapping_sub(last.1)).ok());
        let tally = self.tallies.entry(head).or_default();
        (tally.readings, tally.passes) = (tally.readings + 1, tally.passes + u64::from(turned.is_none()));
        tally.turns += u64::from(turned.unwrap_or(1));
        let is_sure = tally.readings >= (tally.passes - 1) * READINGS_PER_PASS;
        (turned != Some(0)).then_some((head, if is_sure { tally.turns } else { 0 }))
    }
}
