//! Tells the recorder which statement has made a watched container outgrow its table.

use crate::capture::stack::{self, Depth};
use crate::capture::stores;
use crate::control::events;
use crate::state::event::{Event, Kind};
use crate::state::{phase, thread};
use leakline_trace::Pool;

/// For a block that is about to be freed or moved.
#[inline(always)]
pub fn check(block: usize) {
    if stores::might_watch(block) && phase::is_recording() {
        record(block);
    }
}

#[cold]
fn record(block: usize) {
    thread::enter_fast(|thread| {
        if let Some(number) = stores::released(block) {
            let stack = stack::python_stack(thread, Depth::Native);
            events::send(thread, Event { stack, ..Event::new(Kind::Stored, Pool::Heap, number as usize) });
        }
    });
}
