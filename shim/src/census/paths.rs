//! Walks out from the roots, and finds the paths that lead to each block.

use super::claims::{self, Tally};
use super::classes::{Kind, Part};
use super::graph::{Graph, LONG, NodeId, Owned, What};
use super::link::{GRAD, Link};
use super::names::{Collection, Namer, Step};
use super::roots::{Root, Tier};
use super::walk::VERY_LONG;
use leakline_trace::{Account, Hold};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::rc::Rc;

/// How many different paths may name one object.
const MAX_ALIASES: u8 = 8;
/// Deeper paths, as in a linked list, end in an ellipsis.
const MAX_DEPTH: u8 = 14;

pub type PathId = u32;
pub type VisitId = u32;

pub struct Path {
    pub parent: Option<PathId>,
    root: PathId,
    pub link: Link,
    depth: u8,
    pub hold: Hold,
    pub tier: Tier,
    /// It goes a way round that nobody would write, so it names only what has no other name.
    is_roundabout: bool,
    /// One of the objects that have its last link.
    pub from: Option<NodeId>,
    /// The longest that its last link takes an item from, with the visit of the object that has the link.
    pub taken_from: Option<(Rc<Collection>, VisitId)>,
    /// The longest that it ends in, if that is long or a registry.
    pub ends_in: Option<(Rc<Collection>, VisitId)>,
    pub claims: FxHashMap<Account, Tally>,
    /// One of the extensions' objects that it ends in, and their number.
    pub wrappers: Option<(NodeId, u64)>,
}

/// An object reached by a path.
#[derive(Clone, Copy)]
pub struct Visit {
    pub node: NodeId,
    pub path: PathId,
    pub from: Option<VisitId>,
}

#[derive(Default)]
pub struct Paths {
    pub all: Vec<Path>,
    pub visits: Vec<Visit>,
    /// What each variable refers to, with its path if it has been given one.
    pub variables: Vec<(NodeId, Option<PathId>)>,
    /// See `Graph::wanted`.
    pub wanted: Vec<bool>,
    /// The named references of each object that was visited.
    pub steps: FxHashMap<NodeId, Rc<Vec<Step>>>,
}

impl Paths {
    pub fn get(&self, id: PathId) -> &Path {
        &self.all[id as usize]
    }

    /// From this path back to its root.
    pub fn chain(&self, id: PathId) -> impl Iterator<Item = PathId> {
        std::iter::successors(Some(id), |&id| self.get(id).parent)
    }

    pub fn spell(&self, id: PathId) -> String {
        Vec::from_iter(self.chain(id)).into_iter().rev().map(|id| self.get(id).link.to_string()).collect()
    }

    /// From this visit back to its root's.
    pub fn trail(&self, id: VisitId) -> impl Iterator<Item = Visit> {
        std::iter::successors(Some(self.visits[id as usize]), |visit| Some(self.visits[visit.from? as usize]))
    }
}

struct Walker<'a> {
    graph: &'a mut Graph,
    paths: Paths,
    namer: Namer,
    path_ids: FxHashMap<(Option<PathId>, Link, Hold), PathId>,
    seen: FxHashSet<(NodeId, PathId)>,
    /// The fewest steps from each root to each object.
    nearest: FxHashMap<(NodeId, PathId), u8>,
    aliases: Vec<u8>,
    library_roots: FxHashSet<NodeId>,
    /// No path leads through these, as each begins its own.
    named_classes: FxHashSet<NodeId>,
    queue: VecDeque<VisitId>,
    /// Graphs wait until all that is held directly is known: they claim only the rest.
    graphs: Vec<VisitId>,
    /// Where a variable's own graph begins. One further on does not get the blame for it.
    graph_starts: FxHashSet<NodeId>,
    /// Visits of roundabout paths wait for the others of their tier.
    roundabout: Vec<VisitId>,
    /// Very long containers wait for everything else, so that a dataset cannot use up the time.
    very_long: Vec<VisitId>,
    claimed: Vec<(PathId, Owned)>,
    held_directly: Vec<bool>,
}

pub fn walk(graph: &mut Graph, roots: &[Root], wanted: Vec<bool>) -> Paths {
    let mut walker = Walker {
        paths: Paths { wanted, ..Paths::default() },
        aliases: vec![0; graph.nodes.len()],
        held_directly: vec![false; graph.targets.all.len()],
        graph,
        namer: Namer::default(),
        library_roots: FxHashSet::default(),
        named_classes: FxHashSet::default(),
        path_ids: FxHashMap::default(),
        seen: FxHashSet::default(),
        nearest: FxHashMap::default(),
        queue: VecDeque::new(),
        graphs: Vec::new(),
        graph_starts: FxHashSet::default(),
        roundabout: Vec::new(),
        very_long: Vec::new(),
        claimed: Vec::new(),
    };
    let mut roots = Vec::from_iter(roots.iter().filter(|root| walker.paths.wanted[root.node as usize]));
    roots.sort_by_key(|root| root.tier);
    let is_class =
        |root: &&&Root| root.tier <= Tier::LibraryModule && walker.graph.what(root.node) == What::Python(Kind::Type);
    walker.named_classes = roots.iter().filter(is_class).map(|root| root.node).collect();
    let (named, unreachable) = roots.split_at(roots.partition_point(|root| root.tier < Tier::Unreachable));
    for tier in named.chunk_by(|a, b| a.tier == b.tier) {
        for root in tier {
            let path = walker.start(root);
            walker.paths.variables.push((root.node, path));
        }
        walker.run();
    }
    walker.run_postponed();
    for tier in unreachable.chunk_by(|a, b| a.tier == b.tier) {
        for root in tier {
            walker.start(root);
            walker.run();
            // Each item is a root too, and would name itself if its container had to wait.
            walker.run_very_long();
        }
        walker.run_postponed();
    }
    claims::add_up(walker.graph, &mut walker.paths, &walker.claimed);
    walker.paths
}

fn keep_longer(longest: &mut Option<(Rc<Collection>, VisitId)>, new: Option<&Rc<Collection>>, visit: VisitId) {
    if new.map(|new| new.container.length) > longest.as_ref().map(|(old, _)| old.container.length) {
        *longest = new.map(|new| (new.clone(), visit));
    }
}

impl Walker<'_> {
    fn path(&mut self, parent: Option<PathId>, link: Link, hold: Hold, tier: Tier) -> PathId {
        let all = &mut self.paths.all;
        *self.path_ids.entry((parent, link.clone(), hold)).or_insert_with(|| {
            let depth = parent.map_or(0, |parent| all[parent as usize].depth + 1);
            let root = parent.map_or(all.len() as PathId, |parent| all[parent as usize].root);
            let claims = FxHashMap::default();
            all.push(Path {
                parent,
                root,
                link,
                depth,
                hold,
                tier,
                is_roundabout: false,
                from: None,
                taken_from: None,
                ends_in: None,
                claims,
                wrappers: None,
            });
            all.len() as PathId - 1
        })
    }

    fn has_room(&self, node: NodeId, tier: Tier) -> bool {
        // A library's own names for an object say little once the user's are known.
        let room = match tier {
            Tier::User => MAX_ALIASES,
            Tier::LibraryModule => 2,
            _ => 1,
        };
        self.aliases[node as usize] < room
    }

    fn start(&mut self, root: &Root) -> Option<PathId> {
        // A library's object has been defined in the first module that has it, and imported into the others.
        let is_imported = root.tier == Tier::LibraryModule && !self.library_roots.insert(root.node);
        (!is_imported && self.has_room(root.node, root.tier)).then(|| {
            let path = self.path(None, root.link(self.graph), root.hold, root.tier);
            self.visit(Visit { node: root.node, path, from: None }, false);
            path
        })
    }

    fn visit(&mut self, visit: Visit, deferred: bool) {
        if self.seen.insert((visit.node, visit.path)) {
            self.aliases[visit.node as usize] = self.aliases[visit.node as usize].saturating_add(1);
            self.paths.visits.push(visit);
            let id = self.paths.visits.len() as VisitId - 1;
            if deferred { self.graphs.push(id) } else { self.queue.push_back(id) }
        }
    }

    fn run_postponed(&mut self) {
        self.run_very_long();
        while !self.graphs.is_empty() {
            self.queue.extend(self.graphs.drain(..));
            self.run();
            self.run_very_long();
        }
    }

    fn run_very_long(&mut self) {
        while !self.very_long.is_empty() {
            let mut shortest_first = std::mem::take(&mut self.very_long);
            shortest_first.sort_by_key(|&id| self.graph.length(self.paths.visits[id as usize].node));
            for id in shortest_first {
                if !self.graph.is_late(0) {
                    self.take_steps(id);
                    self.run();
                }
            }
        }
    }

    fn run(&mut self) {
        while let Some(id) = self.queue.pop_front() {
            if self.graph.is_late(id as usize) {
                self.roundabout.clear();
                return self.queue.clear();
            }
            self.claim(id);
            let Visit { node, path, .. } = self.paths.visits[id as usize];
            match () {
                _ if self.graph.length(node) > Some(VERY_LONG) => self.very_long.push(id),
                _ if self.is_optimizer(node) && !self.paths.get(path).is_roundabout => self.roundabout.push(id),
                _ => self.take_steps(id),
            }
            if self.queue.is_empty() {
                std::mem::take(&mut self.roundabout).into_iter().for_each(|id| self.take_steps(id));
            }
        }
    }

    /// An optimizer refers to the model's weights, which have better names in the model.
    fn is_optimizer(&self, node: NodeId) -> bool {
        self.graph.nodes[node as usize].part == Part::Optimizer
    }

    fn take_steps(&mut self, id: VisitId) {
        let node = self.paths.visits[id as usize].node;
        let steps = match self.paths.steps.get(&node) {
            Some(steps) => steps.clone(),
            None => Rc::new(self.namer.steps(self.graph, node, &self.paths.wanted)),
        };
        let mut last: Option<(&Link, PathId)> = None;
        for step in steps.iter() {
            let path = last.filter(|(link, _)| **link == step.link).map(|(_, path)| path);
            last = self.follow(id, step, path).map(|path| (&step.link, path)).or(last);
        }
        if !steps.is_empty() {
            self.paths.steps.insert(node, steps);
        }
    }

    /// Returns the path that the step leads to, which `known` may give already.
    fn follow(&mut self, id: VisitId, step: &Step, known: Option<PathId>) -> Option<PathId> {
        let Visit { node, path, .. } = self.paths.visits[id as usize];
        let &Path { hold, tier, depth, root, is_roundabout, .. } = self.paths.get(path);
        let is_roundabout = is_roundabout || self.is_optimizer(node) || step.link.leads_back();
        let (from, to) = (self.graph.what(node), self.graph.what(step.to));
        let in_graph = hold == Hold::Graph;
        let enters_graph = to == What::GraphNode && from != What::GraphNode;
        // Inside a graph, a saved tensor's own graph is part of it already, and a leaf's gradient has no name.
        let link = if in_graph && step.link == GRAD { &Link::Hidden } else { &step.link };
        let is_loop = || self.paths.trail(id).take(2 * usize::from(MAX_DEPTH)).any(|visit| visit.node == step.to);
        if !self.has_room(step.to, tier)
            || self.named_classes.contains(&step.to)
            || is_roundabout && self.aliases[step.to as usize] > 0
            || in_graph && (from == What::Tensor && *link != Link::Hidden || self.graph_starts.contains(&step.to))
            || self.aliases[step.to as usize] > 0 && is_loop()
        {
            return None;
        }
        // A longer way round from the same variable is no new holder.
        if !in_graph && *self.nearest.entry((step.to, root)).or_insert(depth) + 1 < depth {
            return None;
        }
        let link = if depth + 1 == MAX_DEPTH { &Link::Ellipsis } else { link };
        let repeats = link.folds() && self.paths.get(path).link == *link;
        let next = match known {
            Some(known) => known,
            None if depth >= MAX_DEPTH
                || repeats
                || *link == Link::Hidden && (in_graph || step.hold != Hold::Graph) =>
            {
                path
            }
            None => {
                // What is unreachable stays so; otherwise the innermost special cause is the one to name.
                let hold = if hold >= Hold::Garbage || step.hold == Hold::Reference { hold } else { step.hold };
                let next = self.path(Some(path), link.clone(), hold, tier);
                let made = &mut self.paths.all[next as usize];
                (made.is_roundabout, made.from) = (is_roundabout, Some(node));
                next
            }
        };
        keep_longer(&mut self.paths.all[next as usize].taken_from, step.collection.as_ref(), id);
        if enters_graph {
            self.graph_starts.insert(step.to);
        }
        self.visit(Visit { node: step.to, path: next, from: Some(id) }, enters_graph);
        Some(next)
    }

    fn claim(&mut self, visit: VisitId) {
        let Visit { node, path: id, .. } = self.paths.visits[visit as usize];
        let path = &mut self.paths.all[id as usize];
        if self.graph.length(node) >= Some(LONG) || path.tier <= Tier::Receiver && self.graph.is_registry(node) {
            keep_longer(&mut path.ends_in, self.namer.collection(self.graph, node).as_ref(), visit);
        }
        if self.graph.nodes[node as usize].part == Part::Wrapper {
            path.wrappers.get_or_insert((node, 0)).1 += 1;
        }
        let indirect = path.hold == Hold::Graph;
        let last_resort = indirect || path.tier >= Tier::Unreachable;
        for &owned in self.graph.owned(node) {
            let held = &mut self.held_directly[owned.target as usize];
            if !(last_resort && *held) {
                *held |= !indirect;
                self.claimed.push((id, owned));
            }
        }
    }
}
