//! The first hook that allocates starts the recording. It may run before the shim's constructor, or
//! be the first in a forked child.

use super::{heap, mmap, python, waking};
use crate::control::session;
use crate::state::phase::{self, Phase};
use crate::state::{PATIENCE, config, message, thread};
use crate::sys;

unsafe extern "C" {
    static environ: *const *const u8;
}

/// Says whether the process is recorded.
#[inline(always)]
pub fn ensure_recording() -> bool {
    phase::is_recording() || begin()
}

#[cold]
fn begin() -> bool {
    if !phase::is_off() {
        thread::current().contain(start_once);
    }
    message::deliver();
    phase::is_recording()
}

fn start_once() {
    // SAFETY: reads a pointer that libc sets once it is initialised.
    let libc_is_ready = !unsafe { environ }.is_null();
    if libc_is_ready && phase::advance(Phase::New, Phase::Starting) {
        match config::load(|name| std::env::var_os(name)) {
            Ok(()) => {
                prepare();
                phase::advance(Phase::Starting, Phase::Recording);
            }
            Err(problem) => phase::fail(&problem),
        }
    } else if phase::is(Phase::Forked) && phase::owns_recorder() && phase::advance(Phase::Forked, Phase::Starting) {
        session::open_in_child();
    }
    sys::wait_until(PATIENCE, || !phase::is(Phase::Starting));
}

/// Opens the recording, once its settings have been read.
pub fn prepare() {
    session::open();
    heap::prepare();
    mmap::prepare();
    waking::prepare();
    python::detect();
}
