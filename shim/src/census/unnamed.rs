//! Containers that only native code holds, such as the result of `list(generator)` while it is being built. It takes a
//! search of everything to find one, so later censuses are told where it is, for as long as it grows.

use super::graph::Graph;
use super::link::Link;
use super::paths::{Paths, Visit};
use super::roots::{Name, Root, Tier};
use crate::cpython::{collector, object::Object};
use crate::sys::kept::Kept;
use leakline_trace::{Bytes, Hold};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::rc::Rc;

const MOST: usize = 4;
const LEAST_BYTES: Bytes = 16 << 10;
const LEAST_LENGTH: usize = 8;
/// One census can follow another at once, so a container is forgotten only when this many have seen it stand still.
const MOST_IDLE: u8 = 3;

struct Unnamed {
    container: Object,
    class: Object,
    length: usize,
    idle: u8,
    name: Rc<str>,
    hold: Hold,
}

static KNOWN: Kept<Vec<Unnamed>> = Kept::new();

/// After a search of everything, keeps those that hold most.
pub fn remember(graph: &Graph, paths: &Paths) {
    let (mut roots, mut held) = (Vec::new(), FxHashMap::<usize, Bytes>::default());
    for (index, visit) in paths.visits.iter().enumerate() {
        roots.push(visit.from.map_or(index, |from| roots[from as usize]));
        for owned in graph.owned(visit.node).iter().filter(|_| paths.get(visit.path).tier == Tier::Unreachable) {
            *held.entry(roots[index]).or_default() += graph.targets.all[owned.target as usize].balance.bytes;
        }
    }
    let mut held = Vec::from_iter(held.into_iter().filter(|&(_, bytes)| bytes >= LEAST_BYTES));
    held.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let describe = |(root, _): (usize, Bytes)| {
        let Visit { node, path, .. } = paths.visits[root];
        let (path, container) = (paths.get(path), graph.object(node)?);
        let Link::Nameless(name) = &path.link else { return None };
        let length = graph.length(node).filter(|&length| length >= LEAST_LENGTH && path.hold != Hold::Garbage)?;
        // SAFETY: see `Graph::new`.
        let class = unsafe { container.class() };
        Some(Unnamed { container, class, length, idle: 0, name: name.clone(), hold: path.hold })
    };
    let mut known = KNOWN.take().unwrap_or_default();
    *known = held.into_iter().filter_map(describe).take(MOST).collect();
    KNOWN.put(known);
}

/// Those that the graph has not reached by a name. One that has stopped growing is forgotten.
pub fn still_growing(graph: &mut Graph) -> Vec<Root> {
    let (mut known, mut roots) = (KNOWN.take().unwrap_or_default(), Vec::new());
    known.retain_mut(|own| {
        // SAFETY: the collector lists only live objects.
        let is_there = collector::lists(own.container) && unsafe { own.container.class() } == own.class;
        let node = (is_there && graph.find(own.container).is_none()).then(|| graph.add(own.container)).flatten();
        let length = node.and_then(|node| graph.length(node));
        let (name, hold) = (Name::Nameless(own.name.clone()), own.hold);
        roots.extend(node.map(|node| Root { name, node, tier: Tier::Unreachable, hold, nesting: 0 }));
        own.idle = if length > Some(own.length) { 0 } else { own.idle + 1 };
        length.is_some_and(|length| std::mem::replace(&mut own.length, length) <= length && own.idle < MOST_IDLE)
    });
    KNOWN.put(known);
    graph.expand();
    roots
}
