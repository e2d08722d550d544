//! What each reference is called, written as Python would reach it.

use super::classes::{self, Kind};
use super::graph::{Graph, NodeId, What};
use super::roots;
use crate::cpython::api::{Object, length_of, tuple_items, type_name, type_of};
use crate::cpython::frames::{RawFrame, TAG_BITS};
use crate::cpython::layout::{class, object};
use crate::sys::read;
use leakline_trace::{Container, Hold};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;

/// Longer tuples and dicts are collections, whose indices and keys collapse.
const RECORD_FIELDS: usize = 12;
/// Attributes by which an object says how much its container will ever hold.
const CAPACITY_NAMES: [&str; 5] = ["maxsize", "_maxsize", "max_size", "capacity", "_Cache__maxsize"];
pub const ITEM: &str = "[*]";
pub const GRAD_FN: &str = ".grad_fn";

pub struct Step {
    pub to: NodeId,
    pub name: Cow<'static, str>,
    pub hold: Hold,
    /// The collection that this step takes an item from.
    pub container: Option<Container>,
}

#[derive(Default)]
pub struct Namer {
    members: FxHashMap<Object, Vec<(String, usize)>>,
    /// The attribute names that instances of a type have been seen with.
    attributes: FxHashMap<Object, Vec<Object>>,
    capacities: FxHashMap<NodeId, u64>,
}

/// The naming of one object's references. Its unsafe blocks rest on the promise of `Graph::new`.
struct Naming<'a> {
    graph: &'a Graph,
    wanted: &'a [bool],
    object: Object,
    steps: Vec<Step>,
    named: FxHashSet<NodeId>,
}

impl Naming<'_> {
    fn wanted(&self, child: Object) -> Option<NodeId> {
        self.graph.find(child).filter(|&id| self.wanted[id as usize])
    }

    fn name(&mut self, child: Object, name: impl FnOnce() -> String, hold: Hold) {
        if let Some(to) = self.wanted(child) {
            self.named.insert(to);
            self.steps.push(Step { to, name: name().into(), hold, container: None });
        }
    }

    /// Leaves out a go-between, such as an instance's dict, whose contents are named instead.
    fn skip(&mut self, child: Object) {
        self.named.extend(self.graph.find(child));
    }

    fn unnamed(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.graph.edges(id).iter().copied().filter(|child| self.wanted[*child as usize] && !self.named.contains(child))
    }

    fn text(&self, string: Object) -> Option<String> {
        // SAFETY: see above.
        unsafe { self.graph.api.text(string) }
    }

    fn entries(&self, dict: Object) -> Vec<(Object, Object)> {
        // SAFETY: see above; callers pass dicts.
        unsafe { self.graph.api.entries(dict) }.take(250_000).collect()
    }

    fn kind(&self, object: Object) -> Option<What> {
        self.graph.find(object).map(|id| self.graph.nodes[id as usize].what)
    }

    fn attribute(&mut self, name: &str, value: Object) {
        // A module's registries read as its attributes, or as its items in a Sequential.
        if ["_modules", "_parameters", "_buffers"].contains(&name) && self.kind(value) == Some(What::Python(Kind::Dict))
        {
            self.skip(value);
            for (key, value) in self.entries(value) {
                let key = self.text(key).unwrap_or_default();
                self.name(
                    value,
                    || if key.parse::<u64>().is_ok() { ITEM.to_owned() } else { format!(".{key}") },
                    Hold::Reference,
                );
            }
        } else {
            self.name(
                value,
                || format!(".{name}"),
                if name.ends_with("_hooks") { Hold::Hook } else { Hold::Reference },
            );
        }
    }

    /// A frame that has been cleared keeps stale addresses, so only those that it still refers to are believed.
    fn variables(&mut self, frame: usize, prefix: &str) {
        let (graph, api) = (self.graph, self.graph.api);
        let mut referents = Vec::new();
        graph.referents(self.object, &mut referents);
        // SAFETY: see above; the frame lies in or belongs to the object, and its code is checked to be live.
        let slots = unsafe {
            let code = read::<usize>(frame + api.layout.frame_code) & !TAG_BITS;
            let frame = referents.contains(&code).then(|| RawFrame::at(api, frame));
            frame.flatten().map(|frame| roots::slots(api, frame)).unwrap_or_default()
        };
        for (name, slot) in slots.into_iter().filter(|(_, slot)| referents.contains(slot)) {
            self.skip(slot);
            let name = self.text(name).unwrap_or_default();
            // SAFETY: the frame refers to it, so it is live.
            self.name(
                unsafe { roots::unwrap_cell(api, slot) },
                || format!("{prefix}.f_locals['{name}']"),
                Hold::Reference,
            );
        }
    }

    fn function(&mut self) {
        let api = self.graph.api;
        // SAFETY: see above; these only read fields, and `co_freevars` is a C getter.
        unsafe {
            self.name((api.PyFunction_GetDefaults)(self.object), || ".__defaults__".to_owned(), Hold::Reference);
            self.name((api.PyFunction_GetKwDefaults)(self.object), || ".__kwdefaults__".to_owned(), Hold::Reference);
            let closure = (api.PyFunction_GetClosure)(self.object);
            if self.wanted(closure).is_none() {
                return;
            }
            self.skip(closure);
            let names = (api.PyObject_GetAttrString)((api.PyFunction_GetCode)(self.object), c"co_freevars".as_ptr());
            for (&cell, &name) in tuple_items(closure).iter().zip(if names == 0 { &[] } else { tuple_items(names) }) {
                let name = self.text(name).unwrap_or_default();
                self.name(read(cell + object::CELL_VALUE), || format!(".__closure__['{name}']"), Hold::Reference);
            }
            (api.Py_DecRef)(names);
        }
    }

    /// Keys are shown only where they read like field names; they can be the user's data.
    fn dict(&mut self) {
        let entries = self.entries(self.object);
        let is_field = |key: &String| {
            key.len() <= 32
                && key.chars().all(|c| c.is_alphabetic() || "_/ ".contains(c) || key.len() <= 8 && c.is_ascii_digit())
                && !key.starts_with(|c: char| c.is_ascii_digit())
        };
        let container = Container { kind: "dict".to_owned(), length: entries.len() as u64, capacity: None };
        for &(key, value) in &entries {
            if let Some(to) = self.wanted(key).filter(|_| self.text(key).is_none()) {
                self.named.insert(to);
                self.steps.push(Step {
                    to,
                    name: ".keys()[*]".into(),
                    hold: Hold::Reference,
                    container: Some(container.clone()),
                });
            }
            if let Some(key) = (entries.len() <= RECORD_FIELDS).then(|| self.text(key)).flatten().filter(is_field) {
                self.name(value, || format!("['{key}']"), Hold::Reference);
            }
        }
    }

    /// The table is traversed backwards, so each value comes just before its variable.
    fn context_variables(&mut self) {
        let mut referents = Vec::new();
        self.graph.referents(self.object, &mut referents);
        for pair in referents.windows(2) {
            // SAFETY: see above; the offset is one that the variable's own type declares.
            let name = unsafe {
                let class = Some(type_of(pair[1])).filter(|&class| type_name(class).ends_with("ContextVar"));
                let member =
                    class.and_then(|class| classes::members(class).into_iter().find(|(name, _)| name == "name"));
                member.map(|(_, offset)| read::<Object>(pair[1] + offset)).filter(|&name| name != 0)
            };
            if let Some(name) = name.and_then(|name| self.text(name)) {
                self.name(pair[0], || format!("[{name}]"), Hold::Reference);
            }
        }
    }

    /// In every version the fields are the dict, a count, the function and the limit, in a row.
    fn lru_cache(&mut self, id: NodeId) {
        // SAFETY: see above; the words lie within the instance.
        let words: Vec<usize> = unsafe {
            (0..read::<usize>(type_of(self.object) + class::BASIC_SIZE))
                .step_by(8)
                .map(|at| read(self.object + at))
                .collect()
        };
        let is_cache = |fields: &&[usize]| {
            self.kind(fields[0]) == Some(What::Python(Kind::Dict)) && self.kind(fields[2]).is_some()
        };
        let Some(&[cache, _, function, limit]) = words.windows(4).find(is_cache) else { return };
        self.skip(cache);
        self.name(function, || ".__wrapped__".to_owned(), Hold::Reference);
        let entries = self.entries(cache);
        let capacity = (limit as isize >= 0).then_some(limit as u64);
        let container = Container { kind: "lru_cache".to_owned(), length: entries.len() as u64, capacity };
        let keys: Vec<_> = entries.iter().filter_map(|&(key, _)| self.wanted(key)).collect();
        self.named.extend(&keys);
        let values: Vec<_> =
            entries.iter().filter_map(|&(_, value)| self.wanted(value)).chain(self.unnamed(id)).collect();
        self.named.extend(&values);
        for (items, name) in [(keys, ".<cache keys>[*]"), (values, ".<cache>[*]")] {
            let step = |to| Step { to, name: name.into(), hold: Hold::Cache, container: Some(container.clone()) };
            self.steps.extend(items.into_iter().map(step));
        }
    }
}

impl Namer {
    /// The steps from a node to those of its children that are `wanted`.
    pub fn steps(&mut self, graph: &mut Graph, id: NodeId, wanted: &[bool]) -> Vec<Step> {
        let (object, what) = (graph.nodes[id as usize].address, graph.nodes[id as usize].what);
        let has_dict = matches!(what, What::Python(_)) && graph.class(object).has_dict;
        let mut naming = Naming { graph, wanted, object, steps: Vec::new(), named: FxHashSet::default() };
        if naming.unnamed(id).next().is_none() {
            return Vec::new();
        }
        if let What::Python(kind) = what {
            self.name_fields(&mut naming, id, kind, has_dict);
        }
        let container = self.container(naming.graph, id);
        let rest: Vec<_> = naming.unnamed(id).collect();
        for to in rest {
            let (name, hold) = match (what, naming.graph.nodes[to as usize].what) {
                (What::Tensor, What::GraphNode) | (What::Python(Kind::Torch), What::Python(Kind::Context)) => {
                    (GRAD_FN, Hold::Graph)
                }
                (What::Tensor, _) if naming.graph.parts.contains(&to) => ("", Hold::Reference),
                (What::Tensor, _) => (".grad", Hold::Reference),
                (What::Python(_), What::GraphNode)
                | (What::Python(Kind::Context), What::Tensor)
                | (What::GraphNode, _) => ("", Hold::Graph),
                _ if container.is_some() => (ITEM, Hold::Reference),
                (What::Python(Kind::Exception), What::Python(Kind::Traceback)) => (".__traceback__", Hold::Traceback),
                (What::Python(Kind::Exception), What::Python(Kind::Exception)) => (".__context__", Hold::Reference),
                (What::Python(Kind::Exception), What::Python(Kind::Tuple)) => (".args", Hold::Reference),
                (What::Python(Kind::Traceback), What::Python(Kind::Frame)) => (".tb_frame", Hold::Traceback),
                (What::Python(Kind::Frame), What::Python(Kind::Frame)) => (".f_back", Hold::Reference),
                (What::Python(Kind::Array), What::Python(Kind::Array | Kind::Torch)) => (".base", Hold::Reference),
                (What::Python(Kind::Type), _) => continue,
                _ => ("", Hold::Reference),
            };
            naming.steps.push(Step { to, name: name.into(), hold, container: container.clone() });
        }
        naming.steps
    }

    pub fn container(&self, graph: &Graph, id: NodeId) -> Option<Container> {
        let (length, node) = (graph.length(id)?, &graph.nodes[id as usize]);
        let (api, object) = (graph.api, node.address);
        // SAFETY: see `Graph::new`.
        unsafe {
            let kind = type_name(type_of(object)).rsplit('.').next().unwrap_or_default().to_owned();
            let declared = self.capacities.get(&id).copied().filter(|&capacity| capacity >= length as u64);
            let mut container = Container { kind, length: length as u64, capacity: declared };
            if node.what == What::Python(Kind::Deque) {
                let limit = classes::get_built_in(object, type_of(object), "collections.deque", c"maxlen");
                if limit != 0 && limit != api._Py_NoneStruct {
                    container.capacity = Some((api.PyLong_AsLongLong)(limit) as u64);
                }
                (api.Py_DecRef)(limit);
            } else if node.what == What::Python(Kind::List) {
                // `[None] * n`, being filled from the front.
                let item = |index: usize| read::<Object>(read::<usize>(object + object::LIST_ITEMS) + 8 * index);
                let empty = (0..length).rev().take_while(|&index| item(index) == api._Py_NoneStruct).count();
                if empty >= 8 {
                    (container.length, container.capacity) = ((length - empty) as u64, Some(length as u64));
                }
            }
            Some(container)
        }
    }

    fn name_fields(&mut self, naming: &mut Naming, id: NodeId, kind: Kind, has_dict: bool) {
        let (api, object) = (naming.graph.api, naming.object);
        // SAFETY: see `Graph::new`; each arm reads only what its kind has.
        unsafe {
            match kind {
                Kind::Tuple if length_of(object) <= RECORD_FIELDS => {
                    for (index, &item) in tuple_items(object).iter().enumerate() {
                        naming.name(item, || format!("[{index}]"), Hold::Reference);
                    }
                }
                Kind::Dict => naming.dict(),
                Kind::ContextTable => naming.context_variables(),
                Kind::Function => naming.function(),
                Kind::Frame => naming.variables(
                    if api.layout.minor <= 10 { object } else { read(object + api.layout.frame_object_frame) },
                    "",
                ),
                Kind::Generator if api.layout.minor > 10 => {
                    naming.variables(object + api.layout.generator_frame, ".gi_frame")
                }
                Kind::Type => return self.name_entries(naming, read(object + class::DICT)),
                Kind::ThreadLocal => return self.name_thread_locals(naming, id),
                _ => {}
            }
            if !matches!(kind, Kind::Function | Kind::Frame | Kind::Traceback | Kind::Tuple) {
                for (name, offset) in
                    self.members.entry(type_of(object)).or_insert_with(|| classes::members(type_of(object)))
                {
                    if name != "__dict__" && name != "__weakref__" {
                        naming.attribute(name, read(object + *offset));
                    }
                }
            }
            let plain_container = naming.graph.length(id).is_some() && type_name(type_of(object)).contains('.');
            if has_dict && !plain_container {
                self.name_attributes(naming, id);
            }
            if kind == Kind::LruCache {
                naming.lru_cache(id);
            }
        }
    }

    /// Asking an instance for its `__dict__` can make one, so the names that its type has shown are tried first.
    unsafe fn name_attributes(&mut self, naming: &mut Naming, id: NodeId) {
        let (api, object) = (naming.graph.api, naming.object);
        let nameable = |naming: &Naming| {
            naming.unnamed(id).any(|child| matches!(naming.graph.nodes[child as usize].what, What::Python(_)))
        };
        if !nameable(naming) {
            return;
        }
        // SAFETY: see `Graph::new`. A name with no descriptor on the type is looked up without running any code.
        unsafe {
            let class = type_of(object);
            let known = self
                .attributes
                .get(&class)
                .filter(|_| api.layout.minor >= 11 && naming.graph.edges(id).len() <= 2 * RECORD_FIELDS);
            let before = (naming.steps.len(), naming.named.clone());
            for &name in known.into_iter().flatten() {
                let value = (api.PyObject_GenericGetAttr)(object, name);
                naming.attribute(&naming.text(name).unwrap_or_default(), value);
                (api.Py_DecRef)(value);
                (api.PyErr_Clear)();
            }
            if !nameable(naming) {
                return;
            }
            naming.steps.truncate(before.0);
            naming.named = before.1;
            let dict = (api.PyObject_GenericGetDict)(object, 0);
            (api.PyErr_Clear)();
            self.name_entries(naming, dict);
            if dict != 0 && length_of(dict) <= 2 * RECORD_FIELDS {
                let is_plain = |&name: &Object| {
                    let on_type = (type_of(name) == api.PyUnicode_Type).then(|| (api._PyType_Lookup)(class, name));
                    on_type
                        .is_some_and(|found| found == 0 || read::<usize>(type_of(found) + class::DESCRIPTOR_GET) == 0)
                };
                self.attributes
                    .insert(class, naming.entries(dict).into_iter().map(|(name, _)| name).filter(is_plain).collect());
            }
            (api.Py_DecRef)(dict);
        }
    }

    fn name_entries(&mut self, naming: &mut Naming, dict: Object) {
        if dict == 0 {
            return;
        }
        naming.skip(dict);
        let entries: Vec<_> =
            naming.entries(dict).into_iter().filter_map(|(key, value)| Some((naming.text(key)?, value))).collect();
        // SAFETY: see `Graph::new`; the value is an `int`.
        let number = |value: Object| unsafe {
            (type_name(type_of(value)) == "int").then(|| (naming.graph.api.PyLong_AsLongLong)(value))
        };
        let capacity = entries
            .iter()
            .filter(|(name, _)| CAPACITY_NAMES.contains(&name.as_str()))
            .find_map(|&(_, value)| number(value));
        // With several collections, nothing says which of them the limit is for.
        let collections: Vec<_> = entries
            .iter()
            .filter_map(|&(_, value)| naming.wanted(value))
            .filter(|&id| naming.graph.length(id).is_some())
            .collect();
        let lengths: FxHashSet<_> = collections.iter().map(|&id| naming.graph.length(id)).collect();
        if let Some(capacity) = capacity.filter(|&capacity| capacity > 0 && lengths.len() == 1) {
            self.capacities.extend(collections.into_iter().map(|id| (id, capacity as u64)));
        }
        entries.iter().for_each(|(name, value)| naming.attribute(name, *value));
    }

    /// A `threading.local` keeps a dict of each thread's dict.
    fn name_thread_locals(&mut self, naming: &mut Naming, id: NodeId) {
        let is_dict = |naming: &Naming, object| naming.kind(object) == Some(What::Python(Kind::Dict));
        for child in naming.unnamed(id).collect::<Vec<_>>() {
            let by_thread = naming.graph.nodes[child as usize].address;
            if is_dict(naming, by_thread) {
                naming.skip(by_thread);
                for (_, dict) in naming.entries(by_thread) {
                    if is_dict(naming, dict) {
                        self.name_entries(naming, dict);
                    }
                }
            }
        }
    }
}
