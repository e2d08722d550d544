//! The search for who holds memory, and what for. It runs under the GIL from start to end and runs no Python
//! code, so the objects stand still and none needs a reference. It calls nothing in torch.
//!
//! `walk` builds the `graph` of objects and the recorded blocks that they own. `paths` goes through it from the
//! program's names, which gives the `holders` and their `keepers`, and each block's one owner (`owners`); `model` tells the tensors' roles from it.

mod arrays;
mod buffers;
mod caps;
mod claims;
mod classes;
mod contents;
mod crowds;
mod dtypes;
mod earlier;
mod exit_handlers;
mod graph;
mod handles;
mod holders;
mod keepers;
mod link;
mod memory;
mod model;
mod modules;
mod names;
mod namespaces;
mod outside;
mod owners;
mod paths;
mod retained;
mod roots;
mod search;
mod shapes;
mod strays;
mod targets;
mod temporaries;
mod tensors;
mod torch;
mod unnamed;
mod unreachable;
mod walk;

use crate::cpython::api::Api;
use crate::cpython::object::Object;
use crate::cpython::{Helper, call_helper};
use crate::recorder;
use crate::sys::{self, clock};
use leakline_trace::training::{Model, Occasion};

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The program's modules and running frames, as the interpreter ends.
    Own,
    /// Libraries have a hundred times the objects that the program has, and so may a dataset. They are
    /// searched only if something that grows is not found elsewhere.
    Growth,
    /// Everything, unless it is plain that the libraries have no part in the memory.
    Mark,
    Everything,
    /// Everything, and the buffers that it meets from before attaching become recorded blocks.
    Adoption,
}

/// Returns the processor time that the search of `scope` took, which a busy machine does not change. A wider search
/// and the first reading of code are left out: those are few, and must not use up the time allowed for the rest.
///
/// # Safety
/// The GIL must be held, at a point where the interpreter's objects are whole.
pub unsafe fn take(api: &'static Api, scope: Scope) -> u64 {
    let (start, worked) = (clock::now(), clock::on_this_thread());
    // SAFETY: the caller's promise.
    let (result, collecting) = unsafe { while_still(api, || search::for_holders(api, scope)) };
    let (found, extra_time) = result.unzip();
    recorder::with(|recorder| {
        recorder.attention.census_taken();
        if let Some(mut found) = found {
            (found.census.time, found.census.pause, found.census.collecting) =
                (start, clock::now() - start, collecting);
            recorder.add_census(found);
        }
    });
    (clock::on_this_thread() - worked).saturating_sub(extra_time.unwrap_or(0))
}

/// Finds only the tensors' roles. `outputs` are objects that no variable need name, such as the arguments of `backward()`.
///
/// # Safety
/// As for `take`, and the outputs must be alive.
pub unsafe fn take_model(api: &'static Api, occasion: Occasion, outputs: Object) {
    let start = clock::now();
    // SAFETY: the caller's promise.
    if let (Some(model), _) = unsafe { while_still(api, || search::for_model(api, occasion, outputs)) } {
        recorder::with(|recorder| {
            recorder.add_model(Model { time: clock::now(), pause: clock::now() - start, ..model })
        });
    }
}

/// Runs `job` with the collector off, and puts back any exception in flight. Also says whether the collector was on.
unsafe fn while_still<T>(api: &Api, job: impl FnOnce() -> Option<T>) -> (Option<T>, bool) {
    // SAFETY: as in `take`. Only C functions are called.
    unsafe {
        let [mut kind, mut value, mut traceback] = [Object::NULL; 3];
        (api.PyErr_Fetch)(&mut kind, &mut value, &mut traceback);
        let collecting = number(api, Helper::IsCollecting) == 1;
        if collecting {
            number(api, Helper::StopCollecting);
        }
        // The recorder can panic or run out of memory too, and the program must get its collector back even then.
        let announce = |is_on| sys::contain(|| recorder::with(|recorder| recorder.censuses.is_under_way = is_on));
        let result = announce(true).and_then(|_| sys::contain(job)).flatten();
        announce(false);
        (api.PyErr_Clear)();
        if collecting {
            number(api, Helper::ResumeCollecting);
        }
        (api.PyErr_Restore)(kind, value, traceback);
        (result, collecting)
    }
}

/// Calls a helper that returns a number or `None`.
unsafe fn number(api: &Api, helper: Helper) -> i64 {
    // SAFETY: as in `take`.
    unsafe {
        let result = call_helper(api, helper);
        let value = if result.is_null() || result == api._Py_NoneStruct { 0 } else { (api.PyLong_AsLongLong)(result) };
        (api.Py_DecRef)(result);
        value
    }
}
