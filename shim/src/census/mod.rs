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
mod torch;
mod unreachable;

use crate::python::api::{Api, length_of};
use crate::python::call_helper;
use crate::python::layout::object;
use crate::recorder;
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::read;
use leakline_trace::Census;

/// The walk gets this long, and the naming of what it found as long again.
const WALK_TIME: u64 = 250 * MILLISECOND;
/// Listing a larger heap's objects would take longer than the census may.
const MAX_LISTED_BLOCKS: i64 = 4_000_000;

/// # Safety
/// The GIL must be held, at a point where the interpreter's objects are whole.
pub unsafe fn take(api: &'static Api) {
    let start = clock::now();
    // SAFETY: the caller's promise. Only C functions are called; the collector is off meanwhile, and
    // any exception in flight is put back.
    let census = unsafe {
        let number = |name| {
            let result = call_helper(api, name);
            let value = if result == 0 || result == api._Py_NoneStruct { 0 } else { (api.PyLong_AsLongLong)(result) };
            (api.Py_DecRef)(result);
            value
        };
        let (mut kind, mut value, mut traceback) = (0, 0, 0);
        (api.PyErr_Fetch)(&mut kind, &mut value, &mut traceback);
        let collecting = number(c"gc_enabled") == 1;
        number(c"gc_disable");
        let mut census = None;
        if recorder::with(|recorder| targets::Targets::any_in(&recorder.ledger)) == Some(true) {
            // Listed first: an audit hook could run Python code here, and must not once the walk has begun.
            let list = if number(c"count_blocks") < MAX_LISTED_BLOCKS { call_helper(api, c"get_objects") } else { 0 };
            let all = (list != 0).then(|| std::slice::from_raw_parts(read(list + object::LIST_ITEMS), length_of(list)));
            census = crate::lifecycle::contain_panic(|| search(api, all))
                .flatten()
                .map(|found| Census { collecting, ..found });
            (api.Py_DecRef)(list);
        }
        (api.PyErr_Clear)();
        if collecting {
            number(c"gc_enable");
        }
        (api.PyErr_Restore)(kind, value, traceback);
        census
    };
    recorder::with(|recorder| match census {
        Some(census) => recorder.add_census(Census { time: start, pause: clock::now() - start, ..census }),
        None => recorder.attention.census_taken(),
    });
}

/// `all` is every object that the collector tracks.
unsafe fn search(api: &'static Api, all: Option<&[usize]>) -> Option<Census> {
    let targets = recorder::with(|recorder| targets::Targets::of(&recorder.ledger))?;
    // SAFETY: as in `take`.
    let mut graph = unsafe { graph::Graph::new(api, targets, clock::now() + WALK_TIME) };
    let mut roots = roots::find(&mut graph);
    if let Some(all) = all.filter(|_| !graph.partial) {
        roots.extend(unreachable::find(&mut graph, all));
    }
    graph.deadline = clock::now() + WALK_TIME;
    let holders = paths::holders(&mut graph, roots);
    Some(Census { partial: graph.partial || all.is_none(), holders, ..Census::default() })
}
