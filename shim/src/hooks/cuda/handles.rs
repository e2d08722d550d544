//! Streams, events, graphs, modules and NCCL communicators. The driver does not say what each takes, so they are counted.

use super::Arguments;
use super::segments::announce_new;
use super::table::Effect;
use crate::capture::stack::{self, Depth};
use crate::gauges::book::{BOOK, Holding};
use crate::gauges::driver;
use crate::state::{event::Kind, thread::Thread};
use crate::sys::read;
use leakline_trace::{Handle, Pool};

/// What a non-blocking communicator's constructor returns.
const NCCL_IN_PROGRESS: i32 = 7;

/// # Safety
/// `arguments` must be those of a call with this effect, which returned `status`.
pub unsafe fn communicators_made(thread: &Thread, effect: Effect, arguments: &Arguments, status: i32) {
    let (list, count) = match effect {
        _ if status != 0 && status != NCCL_IN_PROGRESS => return,
        Effect::ConnectAll => (arguments[0], (arguments[1] as i32).max(0) as usize),
        Effect::Split => (arguments[3], 1),
        _ => (arguments[0], 1),
    };
    for index in 0..count {
        // SAFETY: the call has accepted `list` as room for this many.
        made(thread, Handle::Communicator, unsafe { read(list + 8 * index) });
    }
}

pub fn made(thread: &Thread, kind: Handle, address: usize) {
    if address != 0 {
        let stack = stack::capture(thread, Depth::Python);
        let holding = Holding { address, size: 1, pool: Pool::Handle(kind), stack, context: driver::current_context() };
        BOOK.lock().add(holding);
        announce_new(thread, Kind::Alloc, holding);
    }
}
