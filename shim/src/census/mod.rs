//! The search for who holds memory. It runs under the GIL from start to end and runs no Python code,
//! so the objects stand still and none needs a reference. It calls nothing in torch.
//!
//! `graph` finds every object and which recorded blocks it owns, `paths` walks out from the program's
//! names, and `names` says what each step is called.

mod classes;
mod graph;
mod memory;
mod names;
mod paths;
mod roots;
mod targets;
mod temporaries;
mod torch;
mod unreachable;

use crate::cpython::api::{Api, length_of};
use crate::cpython::call_helper;
use crate::cpython::layout::object;
use crate::recorder;
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::{self, headroom, read};
use graph::Graph;
use leakline_trace::Census;
use roots::Tier;
use std::ffi::CStr;
use targets::Targets;

/// The walk gets this much processor time, and the naming of what it found half as much. On the
/// wall clock, a busy machine would change the answer.
const WALK_TIME: u64 = 600 * MILLISECOND;
/// Listing a larger heap's objects would take longer than the census may.
const MAX_LISTED_BLOCKS: i64 = 5_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The program's modules and running frames.
    Own,
    /// Libraries have a hundred times the objects that the program has, so they are searched only if
    /// something that grows is not found among the program's own.
    Growth,
    Everything,
}

/// Returns how long the search of `scope` took. A wider one that it called for is left out: those are
/// few, and must not use up the time allowed for the rest.
///
/// # Safety
/// The GIL must be held, at a point where the interpreter's objects are whole.
pub unsafe fn take(api: &'static Api, scope: Scope) -> u64 {
    let (start, mut widened) = (clock::now(), None);
    // SAFETY: the caller's promise. Only C functions are called; the collector is off meanwhile, and
    // any exception in flight is put back.
    let (census, collecting) = unsafe {
        let (mut kind, mut value, mut traceback) = (0, 0, 0);
        (api.PyErr_Fetch)(&mut kind, &mut value, &mut traceback);
        let collecting = number(api, c"gc_enabled") == 1;
        if collecting {
            number(api, c"gc_disable");
        }
        let census = sys::contain(|| search(api, scope, &mut widened)).flatten();
        (api.PyErr_Clear)();
        if collecting {
            number(api, c"gc_enable");
        }
        (api.PyErr_Restore)(kind, value, traceback);
        (census, collecting)
    };
    recorder::with(|recorder| {
        recorder.attention.census_taken();
        if let Some(census) = census {
            recorder.add_census(Census { time: start, pause: clock::now() - start, collecting, ..census });
        }
    });
    widened.unwrap_or_else(clock::now) - start
}

/// Calls a helper that returns a number or `None`.
unsafe fn number(api: &Api, name: &CStr) -> i64 {
    // SAFETY: as in `take`.
    unsafe {
        let result = call_helper(api, name);
        let value = if result == 0 || result == api._Py_NoneStruct { 0 } else { (api.PyLong_AsLongLong)(result) };
        (api.Py_DecRef)(result);
        value
    }
}

unsafe fn search(api: &'static Api, scope: Scope, widened: &mut Option<u64>) -> Option<Census> {
    // SAFETY: as in `take`.
    let begin = || unsafe {
        let targets = recorder::with(|recorder| (!headroom::is_tight()).then(|| Targets::of(&recorder.ledger)))??;
        Some(Graph::new(api, targets, clock::on_this_thread() + WALK_TIME))
    };
    let conclude = |mut graph: Graph, roots| {
        graph.deadline = clock::on_this_thread() + WALK_TIME / 2;
        let holders = paths::holders(&mut graph, roots);
        Some(Census { partial: graph.partial, holders, ..Census::default() })
    };
    if scope != Scope::Everything {
        let mut graph = begin().filter(|graph| graph.targets.are_worth_a_search())?;
        let roots = roots::find(&mut graph, &[Tier::User, Tier::LibraryFrame]);
        let unowned = graph.unowned_accounts();
        let look_further = recorder::with(|recorder| recorder.attention.wants_wider_search(&unowned));
        if graph.partial || scope == Scope::Own || look_further != Some(true) {
            return conclude(graph, roots);
        }
        *widened = Some(clock::now());
    }
    // SAFETY: as in `take`. The list is made before the walk begins, because an audit hook could run
    // Python code during that call; it keeps its items alive until it is released.
    unsafe {
        let can_list = !headroom::is_tight() && number(api, c"count_blocks") < MAX_LISTED_BLOCKS;
        let list = if can_list { call_helper(api, c"get_objects") } else { 0 };
        (api.PyErr_Clear)();
        // Contained, so that the list is released whatever happens.
        let census = sys::contain(|| {
            let mut graph = begin()?;
            let mut roots = roots::find(&mut graph, &[Tier::User, Tier::LibraryFrame, Tier::LibraryModule]);
            graph.partial |= list == 0;
            if !graph.partial {
                let all = std::slice::from_raw_parts(read(list + object::LIST_ITEMS), length_of(list));
                roots.extend(unreachable::find(&mut graph, all));
            }
            conclude(graph, roots)
        });
        (api.Py_DecRef)(list);
        census.flatten()
    }
}
