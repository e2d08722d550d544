//! The objects that a census has reached, what each refers to, and which recorded blocks it owns.

use super::classes::{self, Class, Kind, Part};
use super::crowds::Estimate;
use super::link::Link;
use super::memory::Address;
use super::modules::Module;
use super::names::Vocabulary;
use super::shapes::{Shape, ShapeId, Shapes};
use super::targets::{Target, TargetId, Targets};
use super::torch::Torch;
use crate::cpython::api::Api;
use crate::cpython::layout::object;
use crate::cpython::object::Object;
use crate::sys::{clock, headroom};
use leakline_trace::Account;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

pub type NodeId = u32;

/// Containers from this length up are reported even when they hold no recorded block.
pub const LONG: usize = 256;
const LEAST_REGISTRY: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum What {
    Python(Kind),
    Tensor,
    GraphNode,
    /// Something of the interpreter's that is no Python object, such as a thread. See `Group`.
    Group,
}

/// Objects that the interpreter holds together.
pub struct Group {
    /// What its items are, if it is a collection.
    pub kind: Option<&'static str>,
    pub members: Vec<(Link, NodeId)>,
}

pub struct Node {
    pub address: Address,
    pub what: What,
    pub part: Part,
    pub(super) edges: Range<u32>,
    pub(super) owned: Range<u32>,
}

#[derive(Clone, Copy)]
pub struct Owned {
    pub target: TargetId,
    pub shape: Option<ShapeId>,
}

pub struct Graph {
    pub api: &'static Api,
    pub targets: Targets,
    pub shapes: Shapes,
    pub nodes: Vec<Node>,
    index: FxHashMap<Address, NodeId>,
    pub(super) edges: Vec<NodeId>,
    pub(super) owned: Vec<Owned>,
    /// The nodes before this one have their edges.
    pub(super) expanded: usize,
    /// The nodes before this one were reached from the user's variables.
    pub users_nodes: usize,
    /// Very long containers, of which only the ends have been followed.
    pub(super) postponed: Vec<NodeId>,
    /// Module namespaces and running frames: their contents are roots, so no edge leads to them.
    pub barriers: FxHashSet<Object>,
    /// Tensors that hold a sparse or nested tensor's data.
    pub parts: FxHashSet<NodeId>,
    /// What the pack hooks of saved tensors have returned. These may be stale, so they are only compared.
    pub packed: FxHashSet<Address>,
    /// Some tensor or storage has more than one reference in C++.
    pub(super) has_shared_tensors: bool,
    /// The files of the user's modules.
    pub own_files: Vec<String>,
    /// By name.
    pub modules: FxHashMap<Rc<str>, Module>,
    pub groups: FxHashMap<NodeId, Group>,
    pub(super) vocabulary: Vocabulary,
    classes: FxHashMap<Object, Class>,
    /// What has been looked up in classes' namespaces, which can be searched only entry by entry.
    pub(super) class_entries: RefCell<FxHashMap<(Object, String), Option<Object>>>,
    pub(super) torch: Torch,
    /// The processor time for following references. Each later stage gets a part of as much.
    pub walk_time: u64,
    pub deadline: u64,
    pub partial: bool,
    /// Of some huge container, only a part of the items was followed.
    pub is_sampled: bool,
    pub estimates: Vec<Estimate>,
}

impl Graph {
    /// # Safety
    /// The GIL must be held, and no Python code run, for as long as the graph exists. Every `Object`
    /// given to it must be a live one. All its unsafe blocks rest on this.
    pub unsafe fn new(api: &'static Api, targets: Targets, walk_time: u64) -> Graph {
        Graph {
            api,
            targets,
            shapes: Shapes::default(),
            nodes: Vec::new(),
            index: FxHashMap::default(),
            edges: Vec::new(),
            owned: Vec::new(),
            expanded: 0,
            users_nodes: 0,
            postponed: Vec::new(),
            barriers: FxHashSet::default(),
            parts: FxHashSet::default(),
            packed: FxHashSet::default(),
            has_shared_tensors: false,
            own_files: Vec::new(),
            modules: FxHashMap::default(),
            groups: FxHashMap::default(),
            vocabulary: Vocabulary::default(),
            classes: FxHashMap::default(),
            class_entries: RefCell::default(),
            torch: Torch::new(),
            walk_time,
            deadline: clock::on_this_thread() + walk_time,
            partial: false,
            is_sampled: false,
            estimates: Vec::new(),
        }
    }

    pub fn ids(&self) -> Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    pub fn what(&self, id: NodeId) -> What {
        self.nodes[id as usize].what
    }

    /// None for a C++ object.
    pub fn object(&self, id: NodeId) -> Option<Object> {
        let node = &self.nodes[id as usize];
        matches!(node.what, What::Python(_)).then_some(Object::at(node.address.0))
    }

    /// The name of a Python object's type, without the module.
    pub fn class_name(&self, id: NodeId) -> &str {
        // SAFETY: see `new`.
        let of_object = self.object(id).map(|object| unsafe { object.class_name() });
        of_object.or_else(|| self.groups.get(&id)?.kind).unwrap_or_default()
    }

    /// Whether a Python object is one of the user's classes, or an instance of one.
    pub fn is_of_users_class(&self, id: NodeId) -> bool {
        // SAFETY: see `new`.
        let module = self.object(id).and_then(|object| unsafe {
            classes::module_of(
                self.api,
                if self.what(id) == What::Python(Kind::Type) { object } else { object.class() },
            )
        });
        module.is_some_and(|module| self.modules.get(&*module).is_some_and(|module| module.is_users))
    }

    pub fn edges(&self, id: NodeId) -> &[NodeId] {
        let Range { start, end } = self.nodes[id as usize].edges;
        &self.edges[start as usize..end as usize]
    }

    pub fn owned(&self, id: NodeId) -> &[Owned] {
        let Range { start, end } = self.nodes[id as usize].owned;
        &self.owned[start as usize..end as usize]
    }

    /// Each block, and whether an object that has been found so far owns it.
    pub fn blocks(&self) -> impl Iterator<Item = (&Target, bool)> {
        let mut is_owned = vec![false; self.targets.all.len()];
        self.owned.iter().for_each(|owned| is_owned[owned.target as usize] = true);
        self.targets.all.iter().zip(is_owned)
    }

    /// The accounts with most of their blocks, and of their bytes, owned by no object found so far.
    pub fn unowned_accounts(&self) -> Vec<Account> {
        let mut margins = FxHashMap::<Account, (i64, i64)>::default();
        for (target, is_owned) in self.blocks() {
            let ((blocks, bytes), sign) = (margins.entry(target.account).or_default(), if is_owned { 1 } else { -1 });
            let count = if target.account.pool.is_tensor() { target.balance.count as i64 } else { 1 };
            (*blocks, *bytes) = (*blocks + sign * count, *bytes + sign * target.balance.bytes as i64);
        }
        margins
            .into_iter()
            .filter(|&(_, (blocks, bytes))| blocks <= 0 && bytes < 0)
            .map(|(account, _)| account)
            .collect()
    }

    /// Whether it is a container of several callbacks. Those are small, but each may make memory whenever it is called.
    pub fn is_registry(&self, id: NodeId) -> bool {
        let is_callback = |&item: &NodeId| {
            self.what(item) == What::Python(Kind::Function) || ["method", "partial"].contains(&self.class_name(item))
        };
        matches!(self.what(id), What::Python(Kind::List | Kind::Dict | Kind::Set))
            && self.length(id).is_some_and(|length| {
                length >= LEAST_REGISTRY && self.edges(id).iter().take_while(|item| is_callback(item)).count() >= length
            })
    }

    /// Which nodes lead to a block, a long container, a registry of the user's or an extension's object.
    pub fn wanted(&self) -> Vec<bool> {
        self.leading_to(|id| {
            !self.owned(id).is_empty()
                || self.length(id) >= Some(LONG)
                || (id as usize) < self.users_nodes && self.is_registry(id)
                || self.nodes[id as usize].part == Part::Wrapper
        })
    }

    /// For each node, whether it is a goal or leads to one.
    pub(super) fn leading_to(&self, is_goal: impl Fn(NodeId) -> bool) -> Vec<bool> {
        // Parents are kept as linked lists in two arrays: the first link of each node, and each link's next.
        let (mut first, mut links) = (vec![u32::MAX; self.nodes.len()], Vec::new());
        for parent in self.ids() {
            for &child in self.edges(parent) {
                links.push((parent, std::mem::replace(&mut first[child as usize], links.len() as u32)));
            }
        }
        let mut stack: Vec<NodeId> = self.ids().filter(|&id| is_goal(id)).collect();
        let mut wanted = vec![false; self.nodes.len()];
        while let Some(id) = stack.pop() {
            if !std::mem::replace(&mut wanted[id as usize], true) {
                let parents =
                    std::iter::successors(links.get(first[id as usize] as usize), |link| links.get(link.1 as usize));
                stack.extend(parents.map(|link| link.0));
            }
        }
        wanted
    }

    pub fn find(&self, object: Object) -> Option<NodeId> {
        self.index.get(&object.into()).copied()
    }

    #[inline]
    pub fn class(&mut self, object: Object) -> Class {
        // SAFETY: see `new`.
        unsafe { *self.classes.entry(object.class()).or_insert_with(|| classes::describe(self.api, object.class())) }
    }

    /// The number of items, if this is a container.
    pub fn length(&self, id: NodeId) -> Option<usize> {
        // SAFETY: see `new`.
        unsafe {
            match self.what(id) {
                What::Python(Kind::List | Kind::Tuple | Kind::Dict | Kind::Deque) => Some(self.object(id)?.length()),
                What::Python(Kind::Set) => Some(self.object(id)?.field(object::SET_LENGTH)),
                What::Group => self.groups.get(&id).and_then(|group| group.kind.map(|_| group.members.len())),
                _ => None,
            }
        }
    }

    /// Checks the clock once in a while, and remembers if time or memory has run out.
    pub fn is_late(&mut self, counter: usize) -> bool {
        let late = counter.is_multiple_of(512)
            && (clock::on_this_thread() > self.deadline + self.vocabulary.reading_time() || headroom::is_tight());
        self.partial |= late;
        late
    }

    fn intern(&mut self, address: Address, what: What, part: Part) -> NodeId {
        *self.index.entry(address).or_insert_with(|| {
            self.nodes.push(Node { address, what, part, edges: 0..0, owned: 0..0 });
            self.nodes.len() as NodeId - 1
        })
    }

    /// None for an object that can neither be a recorded block nor lead to one.
    #[inline]
    pub fn add(&mut self, object: Object) -> Option<NodeId> {
        let class = self.class(object);
        if self.targets.adopts() && !class.is_collected {
            self.earlier_text(object);
        }
        match class.kind {
            Kind::Ignored => None,
            Kind::Atom if self.targets.of_object(object, 0).is_none() => None,
            Kind::Dict | Kind::Frame if self.barriers.contains(&object) => None,
            kind => Some(self.intern(object.into(), What::Python(kind), class.part)),
        }
    }

    pub fn add_group(&mut self, group: Group) -> NodeId {
        let id = self.nodes.len() as NodeId;
        self.nodes.push(Node {
            address: Address(id as usize),
            what: What::Group,
            part: Part::Plain,
            edges: 0..0,
            owned: 0..0,
        });
        self.groups.insert(id, group);
        id
    }

    /// Gives the node that is being expanded a block.
    pub(super) fn own(&mut self, target: Option<TargetId>, shape: Option<Shape>) {
        if let Some(target) = target {
            self.owned.push(Owned { target, shape: shape.map(|shape| self.shapes.intern(shape)) });
        }
    }

    /// Gives the node that is being expanded an edge.
    pub(super) fn link(&mut self, address: Address, what: What) {
        let child = self.intern(address, what, Part::Plain);
        self.edges.push(child);
    }
}
