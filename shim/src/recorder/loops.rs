//! Finds loops in the order of a thread's stacks. Where two consecutive stacks share their callers
//! and the next frame's position has gone back, a loop has turned. Both ends of that jump become
//! heads, and the trace gets the number of times each head was arrived at.

use super::rhythm::{Beat, Rhythm, Signature};
use crate::capture::stack::table::{CODES, NODES, Node};
use leakline_trace::{Frame, NodeId, Turns};
use rustc_hash::FxHashMap;

/// Heads with fewer turns are not worth writing.
const LEAST_TURNS: u64 = 3;
/// A loop inside one that has turned this often asks for no checkpoints of its own.
const ESTABLISHED: u64 = 8;
/// Past this many heads, as in a walk over a tree, each further `CROWD_STEP` ask one more turn of a new one.
const CROWD: u64 = 1024;
const CROWD_STEP: u64 = 32;

#[derive(Clone, Copy, Default)]
struct Counter {
    /// Copied from the node, to have a walk touch one table.
    parent: NodeId,
    depth: u32,
    /// The nearest frame outside `torch.nn`: itself, or the one that called the layers.
    outside_layers: NodeId,
    turns: Turns,
    next_checkpoint: u64,
    head: bool,
    /// Where the jump lands, rather than where it leaves from.
    start: bool,
    written: bool,
    changed: bool,
}

#[derive(Clone, Copy, Default)]
struct Position {
    leaf: NodeId,
    rhythm: Rhythm,
    /// The frame that called the layers which are running, and the rhythm of what they have allocated for it.
    caller: NodeId,
    calls: Rhythm,
}

#[derive(Default)]
pub struct Loops {
    counters: Vec<Counter>,
    current: (u32, Position),
    parked: FxHashMap<u32, Position>,
    changed: Vec<NodeId>,
    /// The outer loop that last asked for a checkpoint.
    cadence: NodeId,
    /// How many loops have become established.
    pub found: u64,
    heads_written: u64,
    /// Readings of iterators since the order of the stacks last showed a turn of an outer loop.
    readings_alone: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    None,
    /// A good moment for a checkpoint: the same point of the step as last time.
    Aligned,
    /// The loop has gone on long enough to need one.
    Due,
}

fn node(id: NodeId) -> Node {
    let root = Node {
        parent: NodeId::NONE,
        depth: 0,
        frame: Frame::Native { module: Default::default(), offset: 0, evaluates: false },
    };
    NODES.get(id.0).copied().unwrap_or(root)
}

fn goes_back(from: Frame, to: Frame) -> bool {
    match (from, to) {
        (Frame::Python { code: a, position: from, .. }, Frame::Python { code: b, position: to, .. }) => {
            a == b && to < from
        }
        (Frame::Native { module: a, offset: from, .. }, Frame::Native { module: b, offset: to, .. }) => {
            a == b && to < from
        }
        _ => false,
    }
}

fn is_generator_expression(frame: Frame) -> bool {
    matches!(frame, Frame::Python { code, .. } if CODES.get(code.0).is_some_and(|code| code.function == "<genexpr>"))
}

fn is_layer(frame: Frame) -> bool {
    matches!(frame, Frame::Python { code, .. } if CODES.get(code.0).is_some_and(|code| code.file.contains("/torch/nn/")))
}

impl Loops {
    #[inline]
    pub fn observe(&mut self, thread: u32, leaf: NodeId, signature: Signature) -> Turn {
        let turn = self.follow(thread, leaf, signature);
        if turn != Turn::None {
            self.readings_alone = 0;
        }
        turn
    }

    #[inline(always)]
    fn follow(&mut self, thread: u32, leaf: NodeId, signature: Signature) -> Turn {
        if self.current.0 != thread {
            self.switch_to(thread);
        }
        if self.counters.len() <= leaf.index() {
            self.add_counters(leaf);
        }
        let (mut from, mut to) = (self.current.1.leaf, leaf);
        let mut turn = self.repeat_layers(leaf, signature);
        if from == to {
            return turn.max(self.repeat(signature));
        }
        (self.current.1.leaf, self.current.1.rhythm) = (leaf, Rhythm::new(signature));
        let (mut left, mut entered) = (NodeId::NONE, NodeId::NONE);
        while from != to {
            let (here, there) = (self.counters[from.index()], self.counters[to.index()]);
            if there.depth >= here.depth {
                self.counters[to.index()].turns.visits += 1;
                if there.head {
                    turn = turn.max(self.counted(to));
                }
                (entered, to) = (to, there.parent);
            }
            if here.depth >= there.depth {
                (left, from) = (from, here.parent);
            }
        }
        let known = self.counters[entered.index()].start && (left == NodeId::NONE || self.counters[left.index()].head);
        // What `sum` allocates between two items of a generator hides the jump.
        let has_turned = || match left {
            NodeId::NONE => is_generator_expression(node(entered).frame),
            _ => goes_back(node(left).frame, node(entered).frame),
        };
        if !known && entered != NodeId::NONE && has_turned() {
            self.counters[entered.index()].start = true;
            for end in [left, entered].into_iter().filter(|&end| end != NodeId::NONE) {
                self.counters[end.index()].head = true;
                self.counted(end);
            }
        }
        turn
    }

    #[cold]
    fn add_counters(&mut self, last: NodeId) {
        for id in (self.counters.len() as u32..=last.0).map(NodeId) {
            let Node { parent, depth, frame } = node(id);
            let caller = self.counters.get(parent.index()).filter(|_| is_layer(frame));
            let outside_layers = caller.map_or(id, |caller| caller.outside_layers);
            self.counters.push(Counter { parent, depth, outside_layers, ..Counter::default() });
        }
    }

    fn switch_to(&mut self, thread: u32) {
        if self.parked.len() > 4096 {
            self.parked.clear();
        }
        self.parked.insert(self.current.0, self.current.1);
        self.current = (thread, self.parked.get(&thread).copied().unwrap_or_default());
    }

    /// A loop with one allocating statement never shows a jump.
    fn repeat(&mut self, signature: Signature) -> Turn {
        let Position { leaf, rhythm, .. } = &mut self.current.1;
        let (leaf, counter) = (*leaf, &mut self.counters[leaf.index()]);
        match rhythm.observe(signature) {
            Beat::None => Turn::None,
            Beat::Turn { withdrawn, established } => {
                counter.turns.repeats = counter.turns.repeats.saturating_sub(withdrawn.into()) + 1;
                if established && leaf != NodeId::NONE {
                    (counter.head, counter.start) = (true, true);
                }
                self.counted(leaf)
            }
            Beat::Uneven => {
                if std::mem::take(&mut counter.turns.repeats) > 0
                    && counter.written
                    && !std::mem::replace(&mut counter.changed, true)
                {
                    self.changed.push(leaf);
                }
                Turn::None
            }
        }
    }

    /// Nor does one that only calls a `Sequential`, whose layers are all called from one position.
    #[inline]
    fn repeat_layers(&mut self, leaf: NodeId, signature: Signature) -> Turn {
        let (caller, position) = (self.counters[leaf.index()].outside_layers, &mut self.current.1);
        if std::mem::replace(&mut position.caller, caller) != caller {
            position.calls = Rhythm::new(signature);
            return Turn::None;
        }
        if caller == leaf {
            return Turn::None;
        }
        // A model's own layers repeat a few times in every step, so a short run of repeats is not counted.
        let before = position.calls.established_turns();
        position.calls.observe(signature);
        let after = position.calls.established_turns();
        if after == before {
            return Turn::None;
        }
        let counter = &mut self.counters[caller.index()];
        counter.turns.repeats = counter.turns.repeats.saturating_sub(before.into()) + u64::from(after);
        (counter.head, counter.start) = (true, true);
        self.counted(caller)
    }

    #[inline(always)]
    fn counted(&mut self, id: NodeId) -> Turn {
        let counter = &mut self.counters[id.index()];
        let count = counter.turns.visits + counter.turns.repeats;
        if !counter.head || count < LEAST_TURNS {
            return Turn::None;
        }
        if !counter.written {
            if count < self.heads_written.saturating_sub(CROWD) / CROWD_STEP {
                return Turn::None;
            }
            (counter.written, self.heads_written) = (true, self.heads_written + 1);
        }
        if !counter.changed {
            counter.changed = true;
            self.changed.push(id);
        }
        if count >= counter.next_checkpoint && self.is_due(id, count) {
            return Turn::Due;
        }
        if id == self.cadence { Turn::Aligned } else { Turn::None }
    }

    /// Takes a loop's count from its iterator. A reading comes at any point of a turn, so it asks for
    /// checkpoints only where the order of the stacks shows no turns.
    pub fn set_count(&mut self, head: NodeId, visits: u64) -> Turn {
        self.add_counters(head);
        let counter = &mut self.counters[head.index()];
        (counter.turns.visits, counter.head, counter.start) = (visits, true, self.readings_alone >= LEAST_TURNS);
        if counter.written && !std::mem::replace(&mut counter.changed, true) {
            self.changed.push(head);
        }
        self.readings_alone += 1;
        let turn = self.counted(head);
        if self.readings_alone > LEAST_TURNS { turn } else { Turn::None }
    }

    #[cold]
    fn is_due(&mut self, id: NodeId, count: u64) -> bool {
        let counter = &mut self.counters[id.index()];
        if !counter.start {
            return false;
        }
        let newly_established = counter.next_checkpoint <= ESTABLISHED && count >= ESTABLISHED;
        counter.next_checkpoint = count + (count / 64).max(1);
        let mut callers = std::iter::successors(NODES.get(id.0), |node| NODES.get(node.parent.0));
        let outermost = !callers.any(|node| self.counters[node.parent.index()].turns.visits >= ESTABLISHED);
        if outermost {
            self.found += u64::from(newly_established);
            self.cadence = id;
        }
        outermost
    }

    pub fn changes(&self) -> Vec<(NodeId, Turns)> {
        self.changed.iter().map(|&id| (id, self.counters[id.index()].turns)).collect()
    }

    pub fn commit(&mut self) {
        self.changed.drain(..).for_each(|id| self.counters[id.index()].changed = false);
    }

    /// Withdraws every count, when the blocks that they were made from start to be sampled.
    pub fn withdraw(&mut self) {
        self.commit();
        for (id, counter) in self.counters.iter_mut().enumerate() {
            let head = counter.written;
            let Counter { parent, depth, outside_layers, .. } = *counter;
            *counter = Counter { parent, depth, outside_layers, written: head, changed: head, ..Counter::default() };
            self.changed.extend(head.then_some(NodeId(id as u32)));
        }
    }
}
