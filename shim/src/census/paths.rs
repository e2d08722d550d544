//! Walks out from the roots and adds up, for each path, the blocks at its end.

use super::graph::{Graph, LONG, NodeId, What};
use super::names::{Namer, Step};
use super::roots::{Root, Tier};
use leakline_trace::{Account, Claim, Container, Hold, Holder};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::rc::Rc;

/// How many different paths may name one object.
const MAX_ALIASES: u8 = 8;
/// Deeper paths, as in a linked list, end in an ellipsis.
const MAX_DEPTH: u8 = 14;
const MAX_HOLDERS: usize = 400;
const MAX_CLAIMS: usize = 48;
const MAX_CONTAINERS: usize = 40;
const MAX_SHAPES: usize = 8;

type PathId = u32;

struct Path {
    parent: Option<PathId>,
    root: PathId,
    name: String,
    depth: u8,
    hold: Hold,
    tier: Tier,
    container: Option<Container>,
    claims: FxHashMap<Account, Tally>,
}

#[derive(Default)]
struct Tally {
    bytes: u64,
    count: u64,
    visible: u64,
    shapes: FxHashMap<String, u64>,
}

/// An object reached by a path.
#[derive(Clone, Copy)]
struct Visit {
    node: NodeId,
    path: PathId,
    from: Option<u32>,
}

struct Walker<'a> {
    graph: &'a mut Graph,
    namer: Namer,
    /// Which nodes lead to a block or a long container.
    wanted: Vec<bool>,
    steps: FxHashMap<NodeId, Rc<Vec<Step>>>,
    paths: Vec<Path>,
    path_ids: FxHashMap<(Option<PathId>, String, Hold), PathId>,
    visits: Vec<Visit>,
    seen: FxHashSet<(NodeId, PathId)>,
    /// The fewest steps from each root to each object.
    nearest: FxHashMap<(NodeId, PathId), u8>,
    aliases: Vec<u8>,
    queue: VecDeque<u32>,
    /// Graphs wait until all that is held directly is known: they claim only the rest.
    graphs: Vec<u32>,
    /// Where a variable's own graph begins. One further on does not get the blame for it.
    graph_starts: FxHashSet<NodeId>,
    claimed: FxHashSet<(PathId, u32)>,
    held_directly: Vec<bool>,
}

pub fn holders(graph: &mut Graph, mut roots: Vec<Root>) -> Vec<Holder> {
    let mut walker = Walker {
        wanted: wanted(graph),
        aliases: vec![0; graph.nodes.len()],
        held_directly: vec![false; graph.targets.all.len()],
        graph,
        namer: Namer::default(),
        steps: FxHashMap::default(),
        paths: Vec::new(),
        path_ids: FxHashMap::default(),
        visits: Vec::new(),
        seen: FxHashSet::default(),
        nearest: FxHashMap::default(),
        queue: VecDeque::new(),
        graphs: Vec::new(),
        graph_starts: FxHashSet::default(),
        claimed: FxHashSet::default(),
    };
    roots.retain(|root| walker.wanted[root.node as usize]);
    roots.sort_by_key(|root| root.tier);
    let (named, unreachable) = roots.split_at(roots.partition_point(|root| root.tier < Tier::Unreachable));
    for tier in named.chunk_by(|a, b| a.tier == b.tier) {
        tier.iter().for_each(|root| walker.start(root));
        walker.run();
    }
    walker.run_graphs();
    for tier in unreachable.chunk_by(|a, b| a.tier == b.tier) {
        for root in tier {
            walker.start(root);
            walker.run();
        }
        walker.run_graphs();
    }
    walker.finish()
}

fn wanted(graph: &Graph) -> Vec<bool> {
    let nodes = 0..graph.nodes.len() as NodeId;
    // Parents are kept as linked lists in two arrays: the first link of each node, and each link's next.
    let (mut first, mut links) = (vec![u32::MAX; graph.nodes.len()], Vec::new());
    for parent in nodes.clone() {
        for &child in graph.edges(parent) {
            links.push((parent, std::mem::replace(&mut first[child as usize], links.len() as u32)));
        }
    }
    let is_long = |id| graph.length(id) >= Some(LONG);
    let mut stack: Vec<NodeId> = nodes.filter(|&id| !graph.owned(id).is_empty() || is_long(id)).collect();
    let mut wanted = vec![false; graph.nodes.len()];
    while let Some(id) = stack.pop() {
        if !std::mem::replace(&mut wanted[id as usize], true) {
            let parents =
                std::iter::successors(links.get(first[id as usize] as usize), |link| links.get(link.1 as usize));
            stack.extend(parents.map(|link| link.0));
        }
    }
    wanted
}

impl Walker<'_> {
    fn path(&mut self, parent: Option<PathId>, name: &str, hold: Hold, tier: Tier) -> PathId {
        *self.path_ids.entry((parent, name.to_owned(), hold)).or_insert_with(|| {
            let depth = parent.map_or(0, |parent| self.paths[parent as usize].depth + 1);
            let root = parent.map_or(self.paths.len() as PathId, |parent| self.paths[parent as usize].root);
            self.paths.push(Path {
                parent,
                root,
                name: name.to_owned(),
                depth,
                hold,
                tier,
                container: None,
                claims: FxHashMap::default(),
            });
            self.paths.len() as PathId - 1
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

    fn start(&mut self, root: &Root) {
        if self.has_room(root.node, root.tier) {
            let path = self.path(None, &root.name(self.graph.api), root.hold, root.tier);
            self.visit(Visit { node: root.node, path, from: None }, false);
        }
    }

    fn visit(&mut self, visit: Visit, deferred: bool) {
        if self.seen.insert((visit.node, visit.path)) {
            self.aliases[visit.node as usize] = self.aliases[visit.node as usize].saturating_add(1);
            self.visits.push(visit);
            let id = self.visits.len() as u32 - 1;
            if deferred { self.graphs.push(id) } else { self.queue.push_back(id) }
        }
    }

    fn run_graphs(&mut self) {
        while !self.graphs.is_empty() {
            self.queue.extend(self.graphs.drain(..));
            self.run();
        }
    }

    fn run(&mut self) {
        while let Some(id) = self.queue.pop_front() {
            if self.graph.is_late(id as usize) {
                return self.queue.clear();
            }
            let visit = self.visits[id as usize];
            self.claim(visit);
            let steps = match self.steps.get(&visit.node) {
                Some(steps) => steps.clone(),
                None => Rc::new(self.namer.steps(self.graph, visit.node, &self.wanted)),
            };
            let mut last: Option<(&str, PathId)> = None;
            for step in steps.iter() {
                let path = last.filter(|(name, _)| *name == step.name).map(|(_, path)| path);
                last = self.follow(id, step, path).map(|path| (&*step.name, path)).or(last);
            }
            if !steps.is_empty() {
                self.steps.insert(visit.node, steps);
            }
        }
    }

    /// Returns the path that the step leads to, which `known` may give already.
    fn follow(&mut self, id: u32, step: &Step, known: Option<PathId>) -> Option<PathId> {
        let Visit { node, path, .. } = self.visits[id as usize];
        let Path { hold, tier, depth, root, .. } = self.paths[path as usize];
        let (from, to) = (self.graph.nodes[node as usize].what, self.graph.nodes[step.to as usize].what);
        let in_graph = hold == Hold::Graph;
        let enters_graph = to == What::GraphNode && from != What::GraphNode;
        let mut trail =
            std::iter::successors(Some(id), |&visit| self.visits[visit as usize].from).take(2 * usize::from(MAX_DEPTH));
        if !self.has_room(step.to, tier)
            || in_graph && (from == What::Tensor && !step.name.is_empty() || self.graph_starts.contains(&step.to))
            || self.aliases[step.to as usize] > 0 && trail.any(|visit| self.visits[visit as usize].node == step.to)
        {
            return None;
        }
        // A longer way round from the same variable is no new holder.
        if !in_graph && *self.nearest.entry((step.to, root)).or_insert(depth) + 1 < depth {
            return None;
        }
        let name = if depth + 1 == MAX_DEPTH { "…" } else { &step.name };
        let repeats = name.starts_with('.') && self.paths[path as usize].name == name;
        let next = match known {
            Some(known) => known,
            None if depth >= MAX_DEPTH || repeats || name.is_empty() && (in_graph || step.hold != Hold::Graph) => path,
            // What is unreachable stays so; otherwise the innermost special cause is the one to name.
            None => self.path(
                Some(path),
                name,
                if hold >= Hold::Garbage || step.hold == Hold::Reference { hold } else { step.hold },
                tier,
            ),
        };
        self.note_container(next, step.container.as_ref());
        if enters_graph {
            self.graph_starts.insert(step.to);
        }
        self.visit(Visit { node: step.to, path: next, from: Some(id) }, enters_graph);
        Some(next)
    }

    fn note_container(&mut self, path: PathId, container: Option<&Container>) {
        let longest = &mut self.paths[path as usize].container;
        if container.map(|new| new.length) > longest.as_ref().map(|old| old.length) {
            *longest = container.cloned();
        }
    }

    fn claim(&mut self, Visit { node, path, .. }: Visit) {
        if self.graph.length(node) >= Some(LONG) {
            self.note_container(path, self.namer.container(self.graph, node).as_ref());
        }
        let indirect = self.paths[path as usize].hold == Hold::Graph;
        let last_resort = indirect || self.paths[path as usize].tier >= Tier::Unreachable;
        for owned in self.graph.owned(node) {
            let (target, held) =
                (&self.graph.targets.all[owned.target as usize], &mut self.held_directly[owned.target as usize]);
            let first = !self.claimed.contains(&(path, owned.target));
            if last_resort && *held && first {
                continue;
            }
            *held |= !indirect;
            let tally = self.paths[path as usize].claims.entry(target.account).or_default();
            if self.claimed.insert((path, owned.target)) {
                tally.bytes += target.balance.bytes;
                tally.count += target.balance.count;
                if let Some(shape) = &owned.shape {
                    *tally.shapes.entry(shape.text.clone()).or_default() += target.balance.count;
                }
            }
            let shown = owned.shape.as_ref().map_or(target.size, |shape| shape.bytes.min(target.size));
            tally.visible = (tally.visible + shown * target.balance.count).min(tally.bytes);
        }
    }

    fn finish(mut self) -> Vec<Holder> {
        let bytes = |path: &Path| path.claims.values().map(|tally| tally.bytes).sum::<u64>();
        let length = |path: &Path| path.container.as_ref().map_or(0, |container| container.length);
        let (mut holding, mut empty): (Vec<_>, Vec<_>) =
            (0..self.paths.len()).partition(|&id| !self.paths[id].claims.is_empty());
        // A slow leak is small beside a model's weights, but it is made of many blocks.
        let count = |path: &Path| path.claims.values().map(|tally| tally.count).sum::<u64>();
        holding.sort_by_cached_key(|&id| Reverse(bytes(&self.paths[id])));
        if let Some(rest) = holding.get_mut(MAX_HOLDERS / 2..) {
            rest.sort_by_cached_key(|&id| Reverse(count(&self.paths[id])));
        }
        holding.truncate(MAX_HOLDERS);
        empty.retain(|&id| length(&self.paths[id]) >= LONG as u64 && self.paths[id].tier <= Tier::LibraryModule);
        empty.sort_by_key(|&id| (self.paths[id].tier, Reverse(length(&self.paths[id]))));
        empty.truncate(MAX_CONTAINERS);
        holding.into_iter().chain(empty).map(|id| self.holder(id)).collect()
    }

    fn holder(&mut self, id: usize) -> Holder {
        let claim = |(account, tally): (Account, Tally)| {
            let mut shapes: Vec<_> = tally.shapes.into_iter().collect();
            shapes.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
            shapes.truncate(MAX_SHAPES);
            Claim { account, bytes: tally.bytes, count: tally.count, visible: tally.visible, shapes }
        };
        let mut claims: Vec<_> = std::mem::take(&mut self.paths[id].claims).into_iter().map(claim).collect();
        claims.sort_by_key(|claim| Reverse(claim.bytes));
        claims.truncate(MAX_CLAIMS);
        let end = &self.paths[id];
        let chain: Vec<&Path> =
            std::iter::successors(Some(end), |path| Some(&self.paths[path.parent? as usize])).collect();
        Holder {
            path: chain.iter().rev().map(|path| path.name.as_str()).collect(),
            hold: end.hold,
            library: end.tier > Tier::Receiver,
            container: chain.iter().filter_map(|path| path.container.clone()).max_by_key(|container| container.length),
            claims,
        }
    }
}
