//! Finds the roots: each thread's local variables, each module's globals, and what the interpreter itself holds.

use super::classes::{self, Kind};
use super::graph::{Graph, Group, What};
use super::link::{Link, Scope};
use super::roots::{Name, Root, Tier, slots, threads, unwrap_cell};
use super::{exit_handlers, modules};
use crate::capture::stack::table::TABLE;
use crate::cpython::api::Api;
use crate::cpython::frames::RawFrame;
use crate::cpython::object::Object;
use crate::cpython::signals;
use leakline_trace::Hold;
use leakline_trace::owners::roots::{EVENT_LOOP, EXIT_HANDLERS, MODULES, SIGNAL_HANDLERS, THREADS};
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::rc::Rc;

/// From so many threads or modules that are alike, they themselves may be what piles up.
const CROWD: usize = 8;
/// More exit handlers than the libraries of a large program register.
const MANY_HANDLERS: usize = 32;
/// `threading` has three frames of its own outside a thread's target.
const TELLING_FRAMES: usize = 4;

/// Some variables that are found together.
struct Namespace {
    tier: Tier,
    scope: Scope,
    nesting: u32,
    place: Place,
}

enum Place {
    Module(Object),
    Frame(RawFrame),
}

fn is_users_file(file: &str) -> bool {
    TABLE.lock().installed.is_users_file(file)
}

fn of_modules(graph: &mut Graph) -> Vec<Namespace> {
    // SAFETY: see `Graph::new`.
    let (all, mut found) = (unsafe { modules::all(graph.api) }, Vec::new());
    graph.modules.reserve(all.len());
    graph.barriers.reserve(all.len());
    for module in all {
        graph.own_files.extend(module.is_users.then(|| module.file.to_string()));
        if graph.barriers.insert(module.globals) {
            let tier = if module.is_users { Tier::User } else { Tier::LibraryModule };
            let scope = Scope::Module { name: module.name.clone(), file: module.file.clone() };
            found.push(Namespace { tier, scope, nesting: 0, place: Place::Module(module.globals) });
        }
        graph.modules.insert(module.name.clone(), module);
    }
    found
}

fn functions(thread: &[RawFrame]) -> Vec<Namespace> {
    let mut outside = 0;
    let namespace = |&frame: &RawFrame| {
        let (code, nesting) = (frame.code_info(), outside);
        let tier = if is_users_file(&code.file) { Tier::User } else { Tier::LibraryFrame };
        outside += u32::from(tier == Tier::User && code.function != "<module>");
        let scope = Scope::Function { name: code.function.into(), file: code.file.into() };
        Namespace { tier, scope, nesting, place: Place::Frame(frame) }
    };
    thread.iter().rev().map(namespace).collect()
}

impl Namespace {
    /// Each name, which is a Python string, with its value.
    fn variables(&self, api: &Api) -> Vec<(Object, Object)> {
        // SAFETY: see `Graph::new`.
        unsafe {
            match self.place {
                Place::Module(dict) => api.entries(dict).collect(),
                Place::Frame(frame) => {
                    let values = slots(api, frame).into_iter().map(|(name, slot)| (name, unwrap_cell(api, slot)));
                    values.filter(|(_, value)| !value.is_null()).collect()
                }
            }
        }
    }

    fn root(&self, graph: &mut Graph, variable: Object, value: Object) -> Option<Root> {
        let (node, tier, api) = (graph.add(value)?, self.tier, graph.api);
        // SAFETY: see `Graph::new`.
        let is_receiver =
            tier == Tier::User && unsafe { api.borrowed_text(variable) }.is_some_and(|name| name == "self");
        let name = match tier {
            Tier::LibraryFrame if graph.class_name(node).ends_with("EventLoop") => Name::Nameless(EVENT_LOOP.into()),
            _ => Name::Variable(self.scope.clone(), variable),
        };
        let tier = if is_receiver { Tier::Receiver } else { tier };
        Some(Root { name, node, tier, hold: Hold::Reference, nesting: self.nesting })
    }
}

/// A collection that the interpreter holds, of items that each have these members.
fn interpreters(graph: &mut Graph, kind: &'static str, items: Vec<Vec<(Link, Object)>>) -> Root {
    let mut item = |members: Vec<(Link, Object)>| {
        let members =
            members.into_iter().filter_map(|(link, value)| Some((link, graph.add(value.non_null()?)?))).collect();
        (Link::Item, graph.add_group(Group { kind: None, members }))
    };
    let members = items.into_iter().map(&mut item).collect();
    let node = graph.add_group(Group { kind: Some(kind), members });
    Root { name: Name::Nameless(kind.into()), node, tier: Tier::LibraryModule, hold: Hold::Reference, nesting: 0 }
}

fn variables_of_thread(api: &Api, thread: &[RawFrame]) -> Vec<(Link, Object)> {
    let mut found = Vec::new();
    for namespace in functions(thread) {
        let (Scope::Function { name: function, .. } | Scope::Module { name: function, .. }) = &namespace.scope;
        for (name, value) in namespace.variables(api) {
            // SAFETY: see `Graph::new`.
            let name = unsafe { api.text(name) }.unwrap_or_default().into();
            found.push((Link::Running { function: function.clone(), name }, value));
        }
    }
    found
}

/// Those that are one of a crowd with the same key, and the others.
fn split_crowds<T, Key: Eq + Hash>(all: Vec<T>, key: impl Fn(&T) -> Option<Key>) -> (Vec<T>, Vec<T>) {
    let mut alike = FxHashMap::<Key, usize>::with_capacity_and_hasher(all.len(), Default::default());
    all.iter().filter_map(&key).for_each(|key| *alike.entry(key).or_default() += 1);
    all.into_iter().partition(|own| key(own).is_some_and(|key| alike[&key] >= CROWD))
}

fn outermost_calls(thread: &[RawFrame]) -> Option<Vec<Object>> {
    (!thread.is_empty()).then(|| thread.iter().rev().take(TELLING_FRAMES).map(|frame| frame.code).collect())
}

/// Modules that a program makes as it runs share a file, or have none and are numbered.
fn origin(module: &Namespace) -> Option<Rc<str>> {
    let Scope::Module { name, file } = &module.scope else { return None };
    if file.is_empty() { Some(name[..name.find(|c: char| c.is_ascii_digit())?].into()) } else { Some(file.clone()) }
}

/// Finds the roots of each tier in turn and walks from them, so that the user's come first if time runs out.
/// Crowds are always among them.
pub fn find(graph: &mut Graph, tiers: &[Tier]) -> Vec<Root> {
    let api = graph.api;
    // SAFETY: see `Graph::new`.
    let (threads, mut handlers) = unsafe { (threads(api), exit_handlers::all(api, &mut graph.torch.memory)) };
    // The few handlers that libraries register lead to much of those libraries, which a narrow search leaves out.
    let is_wide = tiers.contains(&Tier::LibraryModule);
    if !is_wide && handlers.len() < MANY_HANDLERS {
        handlers.clear();
    }
    // Before 3.11 a frame is an object.
    graph.barriers.extend(threads.iter().flatten().map(|frame| Object::at(frame.address)));
    let (crowd, others) = split_crowds(threads, |thread| outermost_calls(thread));
    let (made, mut namespaces) = split_crowds(of_modules(graph), origin);
    namespaces.extend(others.iter().flat_map(|thread| functions(thread)));
    let mut roots = Vec::new();
    for &tier in tiers {
        for namespace in namespaces.iter().filter(|namespace| namespace.tier == tier) {
            let variables = namespace.variables(api).into_iter();
            roots.extend(variables.filter_map(|(name, value)| namespace.root(graph, name, value)));
        }
        graph.expand();
        graph.users_nodes = if tier == Tier::User { graph.nodes.len() } else { graph.users_nodes };
    }
    let fields = ["func", "args", "kwargs"].map(Link::BuiltIn);
    let handlers = handlers.into_iter().map(|handler| fields.clone().into_iter().zip(handler).collect()).collect();
    let crowd = crowd.iter().map(|thread| variables_of_thread(api, thread)).collect();
    let nameless =
        |module: &Namespace| module.variables(api).into_iter().map(|(_, value)| (Link::Hidden, value)).collect();
    let collections = [(THREADS, crowd), (EXIT_HANDLERS, handlers), (MODULES, made.iter().map(nameless).collect())];
    // They come before the libraries' variables, such as `threading._active`, which name the same objects less well.
    roots.splice(..0, collections.map(|(kind, items)| interpreters(graph, kind, items)));
    // A handler that an event loop has set leads to all of the loop, so these name only what nothing else does.
    let handler = |node| Root {
        name: Name::Nameless(SIGNAL_HANDLERS.into()),
        node,
        tier: Tier::LibraryFrame,
        hold: Hold::Reference,
        nesting: 0,
    };
    // SAFETY: see `Graph::new`.
    roots.extend(
        unsafe { signals::handlers(api) }
            .filter(|_| is_wide)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|object| graph.add(object))
            .map(handler),
    );
    graph.expand();
    roots
}

/// The classes that lead to something, each under the name that its module has for it. A search that has left the
/// libraries' modules out meets them too, but by ways that nobody would write.
pub fn classes(graph: &Graph, wanted: &[bool]) -> Vec<Root> {
    let api = graph.api;
    // SAFETY: see `Graph::new`; the object is a type.
    let root = |node| unsafe {
        let class = graph.object(node)?;
        let (name, module) =
            graph.modules.get_key_value(&*classes::module_of(api, class)?).filter(|(_, own)| !own.is_users)?;
        let (variable, _) = api.entries(module.globals).find(|&(_, value)| value == class)?;
        let name = Name::Variable(Scope::Module { name: name.clone(), file: module.file.clone() }, variable);
        Some(Root { name, node, tier: Tier::LibraryModule, hold: Hold::Reference, nesting: 0 })
    };
    graph
        .ids()
        .filter(|&id| wanted[id as usize] && graph.what(id) == What::Python(Kind::Type))
        .filter_map(root)
        .collect()
}
