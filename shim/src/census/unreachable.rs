//! Objects that no name reaches: garbage that awaits the collector, or things held from native code.

use super::classes::Kind;
use super::graph::{Graph, NodeId, What};
use super::roots::{Root, Tier};
use crate::python::api::{Object, type_name, type_of};
use crate::python::layout::object;
use crate::sys::read;
use leakline_trace::Hold;

/// `all` holds one reference to each of its objects.
pub fn find(graph: &mut Graph, all: &[Object]) -> Vec<Root> {
    let first = graph.nodes.len();
    for &object in all {
        graph.add(object);
    }
    let listed = graph.nodes.len();
    graph.expand();
    if graph.partial {
        return Vec::new();
    }
    // As the collector does: what is referred to more often than this set accounts for is held from outside it.
    let mut internal = vec![0u32; graph.nodes.len() - first];
    let mut from_graph = vec![false; graph.nodes.len() - first];
    for id in first..graph.nodes.len() {
        for child in graph.edges(id as NodeId).iter().filter_map(|&child| (child as usize).checked_sub(first)) {
            internal[child] += u32::from(graph.nodes[id].what != What::GraphNode);
            from_graph[child] |= graph.nodes[id].what == What::GraphNode;
        }
    }
    let root = |id: usize| {
        let (node, index) = (&graph.nodes[id], id - first);
        // SAFETY: see `Graph::new`. The low half of the count is the count in every version.
        let (references, name) =
            unsafe { (read::<u32>(node.address + object::REFERENCES), type_name(type_of(node.address))) };
        let hold = match references > internal[index] + 1 {
            true if from_graph[index] => Hold::NativeCycle,
            true => Hold::Native,
            false => Hold::Garbage,
        };
        // In a cycle any member could come first, and an instance says more than a list does.
        let telling =
            matches!(node.what, What::Python(Kind::Other | Kind::Context | Kind::Exception)) && name != "method";
        let order = (hold == Hold::Garbage, !telling, node.what == What::Python(Kind::Torch));
        // A thread's own context variables hang from its state, which is no Python object.
        let (name, hold) = match (name, hold) {
            ("_contextvars.Context" | "Context", Hold::Native) => ("<context>".to_owned(), Hold::Reference),
            _ => (format!("<unreachable {}>", name.rsplit('.').next().unwrap_or(name)), hold),
        };
        (order, Root { scope: name.into(), variable: 0, node: id as NodeId, tier: Tier::Unreachable, hold })
    };
    let mut roots: Vec<_> = (first..listed).map(root).collect();
    roots.sort_by_key(|(order, _)| *order);
    roots.into_iter().map(|(_, root)| root).collect()
}
