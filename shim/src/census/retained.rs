//! What each keeper dominates: the blocks that no variable would reach any more without it.
//!
//! A keeper is a set of references, not one node, so a dominator tree cannot answer for it. Instead each keeper
//! has a bit, and one pass spreads "still reached without this keeper" from the variables to all the nodes.

use super::graph::{Graph, NodeId};
use leakline_trace::{Bytes, Pool};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// A bit for each keeper.
pub type Mask = u64;

/// The references that each keeper stands for.
#[derive(Default)]
pub struct Cuts {
    /// All those from a container.
    pub emptied: FxHashMap<NodeId, Mask>,
    /// One from a parent to a child.
    pub edges: FxHashMap<(NodeId, NodeId), Mask>,
    /// Every variable, with the keepers that are that variable.
    pub variables: Vec<(NodeId, Mask)>,
}

/// For each of the first `keepers` bits. None if time ran out.
pub fn by_pool(graph: &mut Graph, wanted: &[bool], cuts: &Cuts, keepers: usize) -> Option<Vec<Vec<(Pool, Bytes)>>> {
    let (mut reached, mut is_reached) = (vec![0 as Mask; graph.nodes.len()], vec![false; graph.nodes.len()]);
    let mut queue = VecDeque::new();
    for &(node, cut) in &cuts.variables {
        (reached[node as usize], is_reached[node as usize]) = (reached[node as usize] | !cut, true);
        queue.push_back(node);
    }
    let passed_on = |reached: &[Mask], id: NodeId| reached[id as usize] & !cuts.emptied.get(&id).unwrap_or(&0);
    for counter in 1.. {
        let Some(parent) = queue.pop_front() else { break };
        if graph.is_late(counter) {
            return None;
        }
        let passed = passed_on(&reached, parent);
        for &child in graph.edges(parent).iter().filter(|&&child| wanted[child as usize]) {
            let more = passed & !cuts.edges.get(&(parent, child)).unwrap_or(&0) & !reached[child as usize];
            if !std::mem::replace(&mut is_reached[child as usize], true) || more != 0 {
                reached[child as usize] |= more;
                queue.push_back(child);
            }
        }
    }
    let mut blocks: Vec<Option<Mask>> = vec![None; graph.targets.all.len()];
    for id in graph.ids().filter(|&id| is_reached[id as usize]) {
        graph
            .owned(id)
            .iter()
            .for_each(|owned| *blocks[owned.target as usize].get_or_insert(0) |= passed_on(&reached, id));
    }
    let mut alike = BTreeMap::<(Pool, Mask), Bytes>::new();
    for (target, mask) in graph.targets.all.iter().zip(blocks).filter_map(|(target, mask)| Some((target, mask?))) {
        *alike.entry((target.account.pool, mask)).or_default() += target.balance.bytes;
    }
    let freed_without = |bit: usize| {
        let mut pools = BTreeMap::<Pool, Bytes>::new();
        for (&(pool, _), bytes) in alike.iter().filter(|((_, mask), _)| mask >> bit & 1 == 0) {
            *pools.entry(pool).or_default() += bytes;
        }
        Vec::from_iter(pools)
    };
    Some((0..keepers).map(freed_without).collect())
}
