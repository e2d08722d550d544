//! Announces what the book gains and loses, and follows the framework's segments through sleep: vLLM and
//! torch_memory_saver take the memory from under live tensors, and later map new memory at the same address.

use super::private;
use crate::control::events;
use crate::gauges::book::{BOOK, Change, Holding, is_mapped};
use crate::state::event::{Event, Kind, Precision};
use crate::state::{pools::Segment, thread::Thread};
use crate::sys::lock::Lock;
use leakline_trace::Pool;
use std::collections::BTreeMap;

pub static SLEEP: Lock<Sleep> = Lock::new(Sleep::new());

pub struct Sleep {
    /// By the address that their tensors still have.
    segments: BTreeMap<usize, Holding>,
    /// Those whose memory is unmapped and not yet released, by its stand-in address.
    unreleased: BTreeMap<usize, usize>,
    /// New memory that is about to wake one, and would count twice if it were announced before it is mapped.
    withheld: Option<usize>,
}

impl Sleep {
    pub const fn new() -> Self {
        Sleep { segments: BTreeMap::new(), unreleased: BTreeMap::new(), withheld: None }
    }
}

fn send_new(thread: &Thread, kind: Kind, Holding { address, size, pool, stack, .. }: Holding) {
    let event = Event { size, stack, ..Event::new(kind, pool, address) };
    match pool {
        // These come in bursts that are no loop of the program's.
        Pool::Handle(_) | Pool::Asleep(_) => events::send(thread, Event { precision: Precision::BORROWED, ..event }),
        _ => events::send_alloc(thread, event),
    }
}

fn send_change(thread: &Thread, change: Change) {
    let event = match change {
        Change::Freed(holding) => Event::new(Kind::Free, holding.pool, holding.address),
        Change::Moved(holding, to) => {
            Event { size: to as u64, ..Event::new(Kind::Moved, holding.pool, holding.address) }
        }
    };
    events::send(thread, event);
}

fn offer_to_pools(thread: &Thread, Holding { address, size, pool, stack, .. }: Holding) {
    if let Pool::Segment(device) = pool
        && is_mapped(address)
    {
        private::segment_made(thread, Segment { address, size, device, stack });
    }
}

fn asleep(segment: Holding) -> Holding {
    Holding { pool: Pool::Asleep(segment.pool.space().device().unwrap_or(0)), ..segment }
}

pub fn announce_new(thread: &Thread, kind: Kind, holding: Holding) {
    if matches!(holding.pool, Pool::Direct(_)) && !is_mapped(holding.address) {
        let mut sleep = SLEEP.lock();
        if sleep.withheld.is_none() && sleep.segments.values().any(|segment| segment.size == holding.size) {
            sleep.withheld = Some(holding.address);
            return;
        }
    }
    send_new(thread, kind, holding);
    offer_to_pools(thread, holding);
}

pub fn announce(thread: &Thread, change: Change) {
    let (Change::Freed(holding) | Change::Moved(holding, _)) = change;
    if is_mapped(holding.address) {
        if matches!(holding.pool, Pool::Segment(_)) {
            private::segment_ended(thread, holding.address);
        }
        return send_change(thread, change);
    }
    let mut sleep = SLEEP.lock();
    let was_withheld = sleep.withheld.take_if(|address| *address == holding.address).is_some();
    let slept = sleep.unreleased.remove(&holding.address).and_then(|address| sleep.segments.get(&address).copied());
    let woken = if let Change::Moved(_, to) = change { sleep.segments.remove(&to) } else { None };
    drop(sleep);
    match (change, woken) {
        (_, Some(segment)) => wake(thread, holding, segment),
        (Change::Moved(_, address), _) if was_withheld => send_new(thread, Kind::Alloc, Holding { address, ..holding }),
        (Change::Moved(_, address), _) => {
            send_change(thread, change);
            offer_to_pools(thread, Holding { address, ..holding });
        }
        (Change::Freed(_), _) => {
            send_change(thread, change);
            slept.into_iter().for_each(|segment| send_new(thread, Kind::Alloc, asleep(segment)));
        }
    }
}

/// For an unmapping that the framework's allocator did not ask for, and so knows nothing of.
pub fn unmapped_by_another(thread: &Thread, change: Change) {
    let (Change::Freed(segment) | Change::Moved(segment, _)) = change;
    if !matches!(segment.pool, Pool::Segment(_)) {
        return announce(thread, change);
    }
    SLEEP.lock().segments.insert(segment.address, segment);
    private::segment_sleeps(thread, segment.address, true);
    send_change(thread, change);
    match change {
        Change::Freed(_) => send_new(thread, Kind::Alloc, asleep(segment)),
        Change::Moved(_, to) => drop(SLEEP.lock().unreleased.insert(to, segment.address)),
    }
}

/// The new memory takes the old segment's place, under the stack that first allocated it.
fn wake(thread: &Thread, memory: Holding, segment: Holding) {
    let segment = Holding { size: memory.size, ..segment };
    BOOK.lock().relabel(segment);
    send_change(thread, Change::Freed(memory));
    send_change(thread, Change::Freed(asleep(segment)));
    // That stack is not running now, so this is no turn of a loop in it.
    let event = Event::new(Kind::Alloc, segment.pool, segment.address);
    events::send(thread, Event { size: segment.size, stack: segment.stack, precision: Precision::BORROWED, ..event });
    private::segment_sleeps(thread, segment.address, false);
}

/// Segments that sleep in a range of addresses end with it.
pub fn range_freed(thread: &Thread, start: usize, size: usize) {
    let mut sleep = SLEEP.lock();
    let inside: Vec<_> = sleep.segments.range(start..start.saturating_add(size)).map(|(_, &held)| held).collect();
    for segment in &inside {
        sleep.segments.remove(&segment.address);
    }
    drop(sleep);
    for segment in inside {
        private::segment_ended(thread, segment.address);
        send_change(thread, Change::Freed(asleep(segment)));
    }
}
