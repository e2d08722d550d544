//! Every reachable object, what it refers to, and which recorded blocks it owns.

use super::classes::{self, Class, Kind};
use super::targets::{TargetId, Targets};
use super::torch::{self, Shape, Torch};
use crate::arch::prefetch;
use crate::cpython::api::{Api, Object, length_of, type_of};
use crate::cpython::layout::class;
use crate::sys::{clock, headroom, read};
use leakline_trace::Account;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::c_int;
use std::ops::Range;

pub type NodeId = u32;

const MAX_NODES: usize = 2_000_000;
/// One huge container must not use up the time that all the others need.
const MAX_CHILDREN: usize = 250_000;
/// A graph node's vector of edges lies within this many words of its start.
const EDGES_WITHIN: usize = 20;
/// Containers from this length up are reported even when they hold no recorded block.
pub const LONG: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum What {
    Python(Kind),
    Tensor,
    GraphNode,
}

pub struct Node {
    pub address: usize,
    pub what: What,
    edges: Range<u32>,
    owned: Range<u32>,
}

pub struct Owned {
    pub target: TargetId,
    pub shape: Option<Box<Shape>>,
}

pub struct Graph {
    pub api: &'static Api,
    pub targets: Targets,
    pub nodes: Vec<Node>,
    index: FxHashMap<usize, NodeId>,
    edges: Vec<NodeId>,
    owned: Vec<Owned>,
    expanded: usize,
    /// Module namespaces and running frames: their contents are roots, so no edge leads to them.
    pub barriers: FxHashSet<usize>,
    /// Tensors that hold a sparse or nested tensor's data.
    pub parts: FxHashSet<NodeId>,
    classes: FxHashMap<Object, Class>,
    torch: Torch,
    pub deadline: u64,
    pub partial: bool,
}

impl Graph {
    /// # Safety
    /// The GIL must be held, and no Python code run, for as long as the graph exists. Every address
    /// given to it as an object must be a live one. All its unsafe blocks rest on this.
    pub unsafe fn new(api: &'static Api, targets: Targets, deadline: u64) -> Graph {
        Graph {
            api,
            targets,
            nodes: Vec::new(),
            index: FxHashMap::default(),
            edges: Vec::new(),
            owned: Vec::new(),
            expanded: 0,
            barriers: FxHashSet::default(),
            parts: FxHashSet::default(),
            classes: FxHashMap::default(),
            torch: Torch::new(),
            deadline,
            partial: false,
        }
    }

    pub fn edges(&self, id: NodeId) -> &[NodeId] {
        let Range { start, end } = self.nodes[id as usize].edges;
        &self.edges[start as usize..end as usize]
    }

    pub fn owned(&self, id: NodeId) -> &[Owned] {
        let Range { start, end } = self.nodes[id as usize].owned;
        &self.owned[start as usize..end as usize]
    }

    /// The accounts with most of their blocks, and of their bytes, owned by no object found so far.
    pub fn unowned_accounts(&self) -> Vec<Account> {
        let mut is_owned = vec![false; self.targets.all.len()];
        self.owned.iter().for_each(|owned| is_owned[owned.target as usize] = true);
        let mut margins = FxHashMap::<Account, (i64, i64)>::default();
        for (target, is_owned) in self.targets.all.iter().zip(is_owned) {
            let ((blocks, bytes), sign) = (margins.entry(target.account).or_default(), if is_owned { 1 } else { -1 });
            (*blocks, *bytes) = (*blocks + sign, *bytes + sign * target.balance.bytes as i64);
        }
        margins
            .into_iter()
            .filter(|&(_, (blocks, bytes))| blocks <= 0 && bytes < 0)
            .map(|(account, _)| account)
            .collect()
    }

    pub fn find(&self, address: usize) -> Option<NodeId> {
        self.index.get(&address).copied()
    }

    #[inline]
    pub fn class(&mut self, object: Object) -> Class {
        // SAFETY: see `new`.
        unsafe { *self.classes.entry(type_of(object)).or_insert_with(|| classes::describe(type_of(object))) }
    }

    /// The number of items, if this is a container.
    pub fn length(&self, id: NodeId) -> Option<usize> {
        let Node { address, what, .. } = self.nodes[id as usize];
        // SAFETY: see `new`. A set keeps its count one word later than the others.
        unsafe {
            match what {
                What::Python(Kind::List | Kind::Tuple | Kind::Dict | Kind::Deque) => Some(length_of(address)),
                What::Python(Kind::Set) => Some(length_of(address + 8)),
                _ => None,
            }
        }
    }

    /// Checks the clock once in a while, and remembers if time or memory has run out.
    pub fn is_late(&mut self, counter: usize) -> bool {
        let late = counter.is_multiple_of(512) && (clock::on_this_thread() > self.deadline || headroom::is_tight());
        self.partial |= late;
        late
    }

    fn intern(&mut self, address: usize, what: What) -> NodeId {
        *self.index.entry(address).or_insert_with(|| {
            self.nodes.push(Node { address, what, edges: 0..0, owned: 0..0 });
            self.nodes.len() as NodeId - 1
        })
    }

    /// None for an object that can neither be a recorded block nor lead to one.
    #[inline]
    pub fn add(&mut self, object: Object) -> Option<NodeId> {
        match self.class(object).kind {
            Kind::Ignored => None,
            Kind::Atom if self.targets.at(object).is_none() => None,
            Kind::Dict | Kind::Frame if self.barriers.contains(&object) => None,
            kind => Some(self.intern(object, What::Python(kind))),
        }
    }

    /// Follows everything added so far, breadth first.
    pub fn expand(&mut self) {
        let mut children = Vec::new();
        while self.expanded < self.nodes.len() {
            if self.is_late(self.expanded) || self.nodes.len() > MAX_NODES {
                self.partial = true;
                return;
            }
            let Node { address, what, .. } = self.nodes[self.expanded];
            let (edges, owned) = (self.edges.len() as u32, self.owned.len() as u32);
            match what {
                What::Python(_) => self.expand_object(address, &mut children),
                What::Tensor => self.expand_tensor(address),
                What::GraphNode => self.expand_graph_node(address),
            }
            let node = &mut self.nodes[self.expanded];
            (node.edges, node.owned) = (edges..self.edges.len() as u32, owned..self.owned.len() as u32);
            self.expanded += 1;
            if children.len() > 4096 && self.is_late(0) {
                return;
            }
        }
    }

    fn own(&mut self, target: Option<TargetId>, shape: Option<Shape>) {
        self.owned.extend(target.map(|target| Owned { target, shape: shape.map(Box::new) }));
    }

    fn link(&mut self, address: usize, what: What) {
        let child = self.intern(address, what);
        self.edges.push(child);
    }

    /// What the garbage collector would see the object refer to.
    pub fn referents(&self, object: Object, into: &mut Vec<Object>) {
        extern "C" fn visit(child: Object, into: &mut Vec<Object>) -> c_int {
            // Each child's type is read next, and is seldom in cache.
            prefetch::for_reading(child);
            into.push(child);
            (into.len() >= MAX_CHILDREN).into()
        }
        type Traverse =
            unsafe extern "C" fn(Object, extern "C" fn(Object, &mut Vec<Object>) -> c_int, &mut Vec<Object>) -> c_int;
        // SAFETY: see `new`. These are the collector's own calls, under its own conditions.
        unsafe {
            let class = type_of(object);
            let is_collected = read::<Option<unsafe extern "C" fn(Object) -> c_int>>(class + class::IS_GC);
            if let Some(traverse) = read::<Option<Traverse>>(class + class::TRAVERSE)
                && is_collected.is_none_or(|is_collected| is_collected(object) != 0)
            {
                traverse(object, visit, into);
                into.retain(|&child| child != class && child != 0);
            }
        }
    }

    fn expand_object(&mut self, object: Object, children: &mut Vec<Object>) {
        let class = self.class(object);
        children.clear();
        if class.is_collected {
            self.referents(object, children);
            self.partial |= children.len() >= MAX_CHILDREN - 1;
        }
        self.own(self.targets.of_object(object, if class.is_collected { 32 } else { 0 }), None);
        for offset in (16..class.payload).step_by(8) {
            // SAFETY: see `new`; the offset lies within the instance.
            let word = unsafe { read::<usize>(object + offset) };
            self.owned.extend(self.targets.in_pool_of(word).iter().map(|&target| Owned { target, shape: None }));
            let buffer = if word > 1 << 16 { self.targets.at(word) } else { None };
            self.own(buffer.filter(|_| class.kind != Kind::Other || !children.contains(&word)), None);
        }
        match class.kind {
            Kind::Array => self.expand_array(object, children),
            Kind::Torch => self.expand_wrapper(object),
            Kind::Context => {
                let words = self.torch.memory.words(object, 40);
                self.link_saved(&words);
            }
            _ => {}
        }
        for &child in children.iter() {
            let child = self.add(child);
            self.edges.extend(child);
        }
    }

    /// `PyArrayObject` and the start of its dtype, which are NumPy's public ABI.
    fn expand_array(&mut self, array: Object, children: &mut Vec<Object>) {
        const CONTIGUOUS: i32 = 1 | 2;
        // SAFETY: see `new`.
        unsafe {
            let (data, dimensions, base, dtype): (usize, i32, Object, Object) =
                (read(array + 16), read(array + 24), read(array + 48), read(array + 56));
            let sizes: Vec<usize> =
                (0..dimensions as usize).map(|axis| read(read::<usize>(array + 32) + 8 * axis)).collect();
            let elements = sizes.iter().fold(1usize, |product, &size| product.saturating_mul(size));
            let (name, width) = match read::<u8>(dtype + 25) {
                b'?' => ("bool", 1),
                b'b' => ("int8", 1),
                b'B' => ("uint8", 1),
                b'h' => ("int16", 2),
                b'H' => ("uint16", 2),
                b'i' => ("int32", 4),
                b'I' => ("uint32", 4),
                b'l' | b'q' => ("int64", 8),
                b'L' | b'Q' => ("uint64", 8),
                b'e' => ("float16", 2),
                b'f' => ("float32", 4),
                b'd' => ("float64", 8),
                b'O' => ("object", 8),
                _ => ("array", 0),
            };
            let shape =
                (width > 0).then(|| Shape { text: format!("numpy {name}{sizes:?}"), bytes: elements as u64 * width });
            self.own(self.targets.around(data), shape);
            self.own(self.targets.at(read(array + 32)), None);
            children.extend((base != 0).then_some(base));
            if name == "object" && read::<i32>(array + 64) & CONTIGUOUS != 0 {
                children.extend(
                    (0..elements.min(MAX_CHILDREN))
                        .map(|index| read::<Object>(data + 8 * index))
                        .filter(|&item| item != 0),
                );
            }
        }
    }

    fn expand_wrapper(&mut self, object: Object) {
        // SAFETY: see `new`. Each of these types has its C++ pointer in one of its first two fields.
        let words = unsafe { read::<[usize; 2]>(object + 16) };
        if let Some(tensor) = self.torch.find(&words, torch::Class::is_tensor) {
            self.link(tensor, What::Tensor);
        } else if let Some(storage) = self.torch.find(&words, |class| class == torch::Class::Storage) {
            self.own_storage(storage, None);
        } else if let Some(node) = self.torch.find(&words, torch::Class::is_node) {
            self.link(node, What::GraphNode);
        }
    }

    fn own_storage(&mut self, storage: usize, shape: Option<Shape>) {
        self.own(self.targets.at(storage), None);
        let data = self.torch.data_of(storage).into_iter().find_map(|word| self.targets.around(word));
        self.own(data, shape);
    }

    fn expand_tensor(&mut self, tensor: usize) {
        let words = self.torch.memory.words(tensor, 26);
        self.own(self.targets.at(tensor), None);
        let fields = words.get(2..5).unwrap_or_default();
        if let Some(storage) = self.torch.find(fields, |class| class == torch::Class::Storage) {
            let shape = self.torch.shape(&words);
            self.own_storage(storage, shape);
        }
        if self.torch.class_of(tensor) == torch::Class::CompoundTensor {
            let (_, words) = self.torch.contents(tensor);
            let first = self.edges.len();
            for &word in words.get(20..).unwrap_or_default() {
                if self.torch.class_of(word).is_tensor() {
                    self.link(word, What::Tensor);
                }
            }
            self.parts.extend(&self.edges[first..]);
        }
        if let Some(meta) = self.torch.find(fields, |class| class == torch::Class::AutogradMeta) {
            self.own(self.targets.at(meta), None);
            let (grad, grad_fn) = self.torch.autograd_links(meta);
            grad.into_iter().for_each(|grad| self.link(grad, What::Tensor));
            grad_fn.into_iter().for_each(|node| self.link(node, What::GraphNode));
        }
    }

    fn link_saved(&mut self, words: &[usize]) {
        self.torch.saved_tensors(words).into_iter().for_each(|tensor| self.link(tensor, What::Tensor));
    }

    /// A node holds its saved tensors directly or in vectors, and the nodes before it in a vector.
    /// Its direct pointers to other nodes are weak, but for that of `CopySlices`.
    fn expand_graph_node(&mut self, node: usize) {
        let (start, words) = self.torch.contents(node);
        self.own(self.targets.at(start), None);
        // The edges come before any field that could hold stale bytes.
        let (head, rest) = words.split_at(words.len().min(EDGES_WITHIN));
        self.link_saved(rest);
        self.torch.next_nodes(head).into_iter().for_each(|next| self.link(next, What::GraphNode));
        if self.torch.class_of(node) == torch::Class::CopySlices
            && let Some(inner) = self.torch.wrapped_node(rest)
        {
            self.link(inner, What::GraphNode);
        }
        if self.torch.class_of(node) == torch::Class::PythonNode
            && let Some(context) = words.iter().copied().find(|&word| self.is_context(word))
        {
            self.link(context, What::Python(Kind::Context));
        }
    }

    /// Whether a word found in C++ memory is a live `ctx`. A freed object's count is 0 or a link in a free list.
    fn is_context(&mut self, word: usize) -> bool {
        let memory = &mut self.torch.memory;
        let alive = memory.word(word).is_some_and(|count| (1..1 << 20).contains(&count));
        let mut class = memory.word(word.wrapping_add(8)).filter(|_| alive);
        for _ in 0..8 {
            let Some(current) = class else { break };
            let name = memory.word(current.wrapping_add(class::NAME)).and_then(|name| memory.text(name));
            if name.is_some_and(|name| name == b"torch._C._FunctionBase") {
                return true;
            }
            class = memory.word(current.wrapping_add(class::BASE));
        }
        false
    }
}
