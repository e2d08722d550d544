//! Follows references breadth first. Very long containers come last, so that a dataset cannot hide a leak beside it.

use super::classes::Kind;
use super::graph::{Graph, NodeId, Owned, What};
use super::memory::Address;
use crate::arch::prefetch;
use crate::cpython::layout::{class, object};
use crate::cpython::object::Object;
use std::ffi::c_int;

const MAX_NODES: usize = 2_000_000;
/// One huge container must not use up the time that all the others need, so only so many of its items are followed.
pub const MAX_CHILDREN: usize = 250_000;
/// Longer containers are postponed.
pub const VERY_LONG: usize = 2048;
/// This many of a postponed container's references are followed at once.
const PROBED: usize = 64;

impl Graph {
    /// Follows everything added so far, but for the bulk of very long containers.
    pub fn expand(&mut self) {
        let mut children = Vec::new();
        while self.expanded < self.nodes.len() {
            if self.is_late(self.expanded) || self.nodes.len() > MAX_NODES {
                self.partial = true;
                return;
            }
            let id = self.expanded as NodeId;
            let is_very_long = self.length(id) > Some(VERY_LONG);
            self.postponed.extend(is_very_long.then_some(id));
            self.list_children(id, if is_very_long { PROBED } else { MAX_CHILDREN }, &mut children);
            self.expand_node(id, &children);
            self.expanded += 1;
        }
    }

    /// Follows the postponed containers that `is_chosen` accepts, shortest first, and all those found inside them.
    pub fn expand_postponed(&mut self, is_chosen: impl Fn(&Graph, NodeId) -> bool) {
        let (mut chosen, rest): (Vec<_>, Vec<_>) = self.postponed.iter().partition(|&&id| is_chosen(self, id));
        chosen.sort_by_key(|&id| std::cmp::Reverse(self.length(id)));
        self.postponed = chosen;
        while let Some(id) = self.postponed.pop().filter(|_| !self.is_late(0)) {
            if !self.estimate(id) {
                self.expand_whole(id);
            }
        }
        self.postponed = rest;
    }

    pub(super) fn expand_whole(&mut self, container: NodeId) {
        let mut children = Vec::new();
        self.list_children(container, MAX_CHILDREN, &mut children);
        self.expand_node(container, &children);
        self.expand();
    }

    fn list_children(&mut self, id: NodeId, most: usize, children: &mut Vec<Object>) {
        children.clear();
        if let Some(object) = self.object(id).filter(|&object| self.class(object).is_collected) {
            self.referents(object, most, children);
            if children.len() >= MAX_CHILDREN {
                children.clear();
                self.sample_items(object, MAX_CHILDREN / 3, MAX_CHILDREN / 3, children);
                self.is_sampled = true;
            }
        }
    }

    /// Forgets the probed items of those that are still postponed, as a part would be taken for the whole.
    pub fn drop_postponed(&mut self) {
        for id in std::mem::take(&mut self.postponed) {
            self.nodes[id as usize].edges = 0..0;
        }
    }

    /// `children` are those of a Python object.
    pub(super) fn expand_node(&mut self, id: NodeId, children: &[Object]) {
        let (edges, owned) = (self.edges.len() as u32, self.owned.len() as u32);
        let address = self.nodes[id as usize].address;
        match self.what(id) {
            What::Python(_) => self.expand_object(Object::at(address.0), children),
            What::Tensor => self.expand_tensor(address),
            What::GraphNode => self.expand_graph_node(address),
            What::Group => self.edges.extend(self.groups[&id].members.iter().map(|&(_, member)| member)),
        }
        let node = &mut self.nodes[id as usize];
        (node.edges, node.owned) = (edges..self.edges.len() as u32, owned..self.owned.len() as u32);
    }

    /// Calls `visit` for what the garbage collector would see the object refer to, until that says to stop.
    fn traverse<Visit: FnMut(Object) -> bool>(&self, object: Object, mut visit: Visit) {
        extern "C" fn call<Visit: FnMut(Object) -> bool>(child: Object, visit: &mut Visit) -> c_int {
            visit(child).into()
        }
        type Traverse<Visit> =
            unsafe extern "C" fn(Object, extern "C" fn(Object, &mut Visit) -> c_int, &mut Visit) -> c_int;
        // SAFETY: see `Graph::new`. These are the collector's own calls, under its own conditions.
        unsafe {
            let class = object.class();
            let is_collected = class.field::<Option<unsafe extern "C" fn(Object) -> c_int>>(class::IS_GC);
            if let Some(traverse) = class.field::<Option<Traverse<Visit>>>(class::TRAVERSE)
                && is_collected.is_none_or(|is_collected| is_collected(object) != 0)
            {
                traverse(object, call, &mut visit);
            }
        }
    }

    /// Adds what the object refers to, until `most` have been found.
    pub fn referents(&self, object: Object, most: usize, found: &mut Vec<Object>) {
        // SAFETY: see `Graph::new`.
        let class = unsafe { object.class() };
        self.traverse(object, |child| {
            // Each child's type is read next, and is seldom in cache.
            prefetch::for_reading(child.address());
            found.extend(child.non_null().filter(|&child| child != class));
            found.len() >= most
        });
    }

    /// Some of what a container refers to: `end` from both its ends, as one of them has the newest items, and an even
    /// `spread` of the rest. The ends come first, in case time runs out. Returns how many are from the ends, and the stride of the others.
    pub fn sample_items(
        &self,
        container: Object,
        end: usize,
        spread: usize,
        found: &mut Vec<Object>,
    ) -> (usize, usize) {
        // SAFETY: see `Graph::new`; only a list's items are read. Those need not be gone through one by one.
        let items = unsafe { (container.class() == self.api.PyList_Type).then(|| container.list_items()) };
        let mut total = items.map_or(0, <[Object]>::len);
        if items.is_none() {
            self.traverse(container, |_| {
                total += 1;
                false
            });
        }
        // Items often repeat a short pattern, as a dict's keys and values do. The stride must not keep in step with it.

        let stride = (total.div_ceil(spread)..)
            .find(|stride| [2, 3, 5, 7].iter().all(|period| stride % period != 0))
            .unwrap_or(1);
        let mut chosen = Vec::new();
        let mut offer = |index: usize, child: Object| {
            let from_an_end = index.min(total - 1 - index.min(total - 1));
            chosen.extend(
                (!child.is_null() && (from_an_end < end || index.is_multiple_of(stride)))
                    .then_some((from_an_end, child)),
            );
        };
        if let Some(items) = items {
            // From the back, as Python traverses a list.
            let (first, last) = (end.min(total), total.saturating_sub(end).max(end.min(total)));
            let spread = (first.next_multiple_of(stride)..last).step_by(stride);
            (0..first).chain(spread).chain(last..total).for_each(|index| offer(index, items[total - 1 - index]));
        } else {
            let mut index = 0;
            self.traverse(container, |child| {
                offer(index, child);
                index += 1;
                false
            });
        }
        chosen.sort_unstable_by_key(|&(from_an_end, _)| from_an_end);
        found.extend(chosen.iter().map(|&(_, child)| child));
        (chosen.partition_point(|&(from_an_end, _)| from_an_end < end), stride)
    }

    fn expand_object(&mut self, object: Object, children: &[Object]) {
        let class = self.class(object);
        self.own(self.targets.of_object(object, if class.is_collected { 32 } else { 0 }), None);
        for offset in (object::FIRST.offset()..class.payload).step_by(8) {
            // SAFETY: see `Graph::new`; the offset lies within the instance.
            let word = Address(unsafe { object.field(offset) });
            self.owned.extend(self.targets.in_pool_of(word).iter().map(|&target| Owned { target, shape: None }));
            let buffer = self.targets.of_buffer(word);
            self.own(buffer.filter(|_| class.kind != Kind::Other || !children.contains(&Object::at(word.0))), None);
        }
        let mut elements = Vec::new();
        match class.kind {
            Kind::Array => self.expand_array(object, &mut elements),
            Kind::Torch => self.expand_wrapper(object),
            Kind::Context => self.expand_context(object),
            Kind::Other if self.targets.has_library_blocks => self.own_library_blocks(object, class.payload),
            _ => {}
        }
        for &child in children.iter().chain(&elements) {
            let child = self.add(child);
            self.edges.extend(child);
        }
    }
}
