//! Containers that only native code holds, such as the result of `list(generator)` while it is being built. It takes a
//! search of everything to find one, so later censuses are told where it is, for as long as it grows.

use super::graph::Graph;
use super::roots::{Name, Root, Tier};
use crate::cpython::{collector, object::Object};
use crate::sys::kept::Kept;
use leakline_trace::Hold;
use std::cmp::Reverse;
use std::rc::Rc;

const MOST: usize = 16;
const LEAST_LENGTH: usize = 64;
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

/// `roots` are those of the objects that no name reaches.
pub fn remember(graph: &Graph, roots: &[Root]) {
    let describe = |root: &Root| {
        let Name::Nameless(name) = &root.name else { return None };
        let length = graph.length(root.node).filter(|&length| length >= LEAST_LENGTH && root.hold != Hold::Garbage)?;
        let container = graph.object(root.node)?;
        // SAFETY: see `Graph::new`.
        let class = unsafe { container.class() };
        Some(Unnamed { container, class, length, idle: 0, name: name.clone(), hold: root.hold })
    };
    let mut known = KNOWN.take().unwrap_or_default();
    *known = roots.iter().filter_map(describe).collect();
    known.sort_by_key(|own| Reverse(own.length));
    known.truncate(MOST);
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
