//! The names that paths start from: each thread's local variables and each module's globals.

use super::graph::{Graph, NodeId};
use crate::python::api::{Api, Object, tuple_items, type_of};
use crate::python::frames::{self, RawFrame, TAG_BITS};
use crate::python::layout::object;
use crate::sys::read;
use leakline_trace::Hold;
use leakline_trace::origin::{self, Origin};

/// In the order in which they get to name an object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    User,
    LibraryModule,
    /// From here on, roots name only what nothing before them has reached.
    LibraryFrame,
    Unreachable,
}

pub struct Root {
    pub name: String,
    pub node: NodeId,
    pub tier: Tier,
    pub hold: Hold,
}

/// The addresses in a frame's variables. Asking for `f_locals` instead would keep a copy alive.
///
/// # Safety
/// The GIL must be held.
pub unsafe fn slots(api: &Api, frame: RawFrame) -> Vec<(String, Object)> {
    // SAFETY: a frame has a slot for each of these names, holding a reference or nothing.
    unsafe {
        let mut names = tuple_items(read(frame.code + api.layout.code_local_names)).to_vec();
        if api.layout.minor <= 10 {
            // Cell and free variables have tuples of their own, two fields and one field further on.
            for field in [16, 8] {
                names.extend(tuple_items(read(frame.code + api.layout.code_local_names + field)));
            }
        }
        let variable = |(index, name): (usize, Object)| {
            let slot: usize = read(frame.address + api.layout.frame_locals + 8 * index);
            let value = if slot & TAG_BITS == TAG_BITS { 0 } else { slot & !TAG_BITS };
            Some((api.text(name).filter(|_| value != 0)?, value))
        };
        names.into_iter().enumerate().filter_map(variable).collect()
    }
}

/// A variable that a closure shares lies in a cell, which may be empty.
///
/// # Safety
/// `value` must be a live object.
pub unsafe fn unwrap_cell(api: &Api, value: Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { if type_of(value) == api.PyCell_Type { read(value + object::CELL_VALUE) } else { value } }
}

/// Finds the roots and walks from them, the user's first in case time runs out.
pub fn find(graph: &mut Graph) -> Vec<Root> {
    let api = graph.api;
    let mut named: Vec<(Tier, String, String, Object)> = Vec::new();
    // SAFETY: see `Graph::new`. With the GIL held, other threads' frames stand still.
    unsafe {
        for (key, module) in api.entries((api.PyImport_GetModuleDict)()) {
            let Some((name, dict)) = api.text(key).zip(api.module_dict(module)) else { continue };
            if !graph.barriers.insert(dict) {
                continue;
            }
            let file = Some((api.PyDict_GetItemString)(dict, c"__file__".as_ptr())).filter(|&file| file != 0);
            let file = file.and_then(|file| api.text(file)).unwrap_or_default();
            let own = name == "__main__" || file.starts_with('/') && origin::of_python_file(&file) == Origin::User;
            let tier = if own { Tier::User } else { Tier::LibraryModule };
            for (key, value) in api.entries(dict) {
                let worth_naming = graph.class(value).kind != super::classes::Kind::Ignored;
                named.extend(api.text(key).filter(|_| worth_naming).map(|key| (tier, name.clone(), key, value)));
            }
        }
        let first = (api.PyInterpreterState_ThreadHead)((api.PyInterpreterState_Main)());
        let states = std::iter::successors(Some(first), |&state| (state != 0).then(|| (api.PyThreadState_Next)(state)));
        let running = states.take_while(|&state| state != 0).flat_map(|state| frames::of_thread(api, state));
        for frame in running.collect::<Vec<_>>() {
            graph.barriers.insert(frame.address);
            let code = frame.code_info();
            let tier = if origin::of_python_file(&code.file) == Origin::User { Tier::User } else { Tier::LibraryFrame };
            let variables = slots(api, frame).into_iter().map(|(name, slot)| (name, unwrap_cell(api, slot)));
            named.extend(
                variables
                    .filter(|(_, value)| *value != 0)
                    .map(|(name, value)| (tier, format!("{}()", code.function), name, value)),
            );
        }
    }
    let mut roots = Vec::new();
    for wanted in [Tier::User, Tier::LibraryFrame, Tier::LibraryModule] {
        for (tier, scope, name, value) in named.iter().filter(|root| root.0 == wanted) {
            let node = graph.add(*value);
            roots.extend(node.map(|node| Root {
                name: format!("{scope}.{name}"),
                node,
                tier: *tier,
                hold: Hold::Reference,
            }));
        }
        graph.expand();
    }
    roots
}
