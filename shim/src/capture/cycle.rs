//! Keeps a steady loop's tensors out of the rings.
//!
//! Such a loop makes and frees the same tensors in the same order at every step. The recorder notices that, and offers
//! the order to the hooks as a *cycle* of *moves*. A hook whose event is the next move only counts it, and the recorder
//! works out the rest from the count. The first event that differs ends the cycle, so nothing is estimated.

use crate::state::event::{Event, Kind, Precision};
use crate::state::lane::Lane;
use crate::sys::context::Afresh;
use crate::sys::lock::{Guard, Lock};
use leakline_trace::{Address, Bytes, Pool, Space, StackId};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

/// The count is sent this often, so that the recorder knows when the moves were made.
const MOVES_PER_REPORT: u64 = 32;
/// A reported count that stands for every move so far.
pub const ALL_MOVES: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// Allocates a tensor that a later move frees.
    Make,
    /// Allocates one that stays. It goes through the ring like any other event.
    Keep,
    /// Frees the tensor of the move with this index.
    Free(u16),
}

#[derive(Clone, Copy)]
pub struct Move {
    pub action: Action,
    pub pool: Pool,
    /// The other fields are those of the allocation, also in the move that frees it.
    pub stack: StackId,
    pub size: Bytes,
    pub thread: u32,
    pub precision: Precision,
}

/// No cycle is on offer.
const OFF: u8 = 0;
/// Every event is still sent. The hooks wait for the cycle's beginning, and then go through it once to learn the
/// addresses of the tensors that are alive.
const REHEARSING: u8 = 1;
const COUNTING: u8 = 2;
/// The recorder has yet to work through the last moves.
const ENDED: u8 = 3;

static PHASE: AtomicU8 = AtomicU8::new(OFF);
/// The moves that have been counted. It changes only under the lock.
static COUNT: AtomicU64 = AtomicU64::new(0);
/// A hook waits for this lock only `BRIEFLY`, and then ends the cycle.
static CYCLE: Lock<Option<Cycle>> = Lock::new(None);
/// Long enough for the recorder to copy the addresses.
const BRIEFLY: Duration = Duration::from_micros(100);

struct Cycle {
    moves: Vec<Move>,
    next: usize,
    /// Of the tensor that each move made last, and of those that were alive when the counting began.
    addresses: Vec<Address>,
    first_addresses: Vec<Address>,
    /// What `with_move` comes to just before the first move. None once that has been met.
    cue: Option<u64>,
    heard: u64,
    /// For how many more events the cue is awaited.
    patience: usize,
}

/// A hash of the latest 64 moves: each is shifted out again by the ones after it. A free has no stack or size.
#[inline(always)]
pub fn with_move(hash: u64, stack: StackId, size: Bytes) -> u64 {
    let own = (size ^ u64::from(stack.0) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (hash << 1).wrapping_add(own ^ own >> 32)
}

pub fn start_afresh(why: Afresh) {
    PHASE.store(OFF, SeqCst);
    CYCLE.abandon(why, None);
}

#[inline(always)]
pub fn is_offered() -> bool {
    PHASE.load(SeqCst) != OFF
}

/// What a hook is to send.
pub struct Outcome {
    /// This count goes first, so that the recorder applies the moves before it in their place.
    pub count: Option<u64>,
    pub sends_event: bool,
}

impl Outcome {
    fn in_place() -> Outcome {
        let count = match PHASE.load(SeqCst) {
            COUNTING => Some(COUNT.load(SeqCst)),
            ENDED => Some(ALL_MOVES),
            _ => None,
        };
        Outcome { count, sends_event: true }
    }
}

/// Whether the ledger would look for a tensor, or change how tensors count, to apply an event.
#[inline(always)]
fn concerns_tensors(event: &Event) -> bool {
    let is_apart = matches!(event.pool.space(), Space::Heap | Space::Arenas | Space::Handles);
    !is_apart || event.kind == Kind::Registered
}

/// For every event while a cycle is on offer.
#[inline(always)]
pub fn follow(lane: &Lane, event: &Event) -> Outcome {
    if !concerns_tensors(event) {
        return Outcome::in_place();
    }
    let followed =
        CYCLE.try_lock().or_else(wait_for_cycle).and_then(|mut cycle| match (cycle.as_mut()?, PHASE.load(SeqCst)) {
            (cycle, COUNTING) => cycle.count(lane, event),
            (cycle, REHEARSING) => cycle.rehearse(lane, event).then_some(Outcome { count: None, sends_event: true }),
            _ => None,
        });
    followed.unwrap_or_else(end)
}

#[cold]
fn wait_for_cycle() -> Option<Guard<'static, Option<Cycle>>> {
    CYCLE.lock_within(BRIEFLY)
}

#[cold]
fn end() -> Outcome {
    let _ = PHASE.fetch_update(SeqCst, SeqCst, |phase| Some(if phase >= COUNTING { ENDED } else { OFF }));
    Outcome::in_place()
}

impl Cycle {
    /// Goes on by one move if the event is the next one. An address of 0 is one that is not known yet.
    #[inline(always)]
    fn advance(&mut self, lane: &Lane, event: &Event) -> Option<Action> {
        let own = &self.moves[self.next];
        let is_next = own.pool == event.pool
            && match own.action {
                Action::Free(made) => {
                    event.kind == Kind::Free && [event.address, 0].contains(&self.addresses[usize::from(made)])
                }
                Action::Make | Action::Keep => {
                    (event.kind, event.stack, event.size) == (Kind::Alloc, own.stack, own.size)
                        && (event.precision, lane.reader_thread.load(Relaxed)) == (own.precision, own.thread)
                }
            };
        is_next.then(|| {
            self.addresses[self.next] = event.address;
            self.next = if self.next + 1 == self.moves.len() { 0 } else { self.next + 1 };
            own.action
        })
    }

    #[inline(always)]
    fn count(&mut self, lane: &Lane, event: &Event) -> Option<Outcome> {
        let (is_kept, count) = (self.advance(lane, event)? == Action::Keep, COUNT.load(Relaxed) + 1);
        COUNT.store(count, Relaxed);
        let is_reported = is_kept || count.is_multiple_of(MOVES_PER_REPORT);
        Some(Outcome { count: is_reported.then_some(count), sends_event: is_kept })
    }

    /// Says whether there is still hope.
    #[inline(never)]
    fn rehearse(&mut self, lane: &Lane, event: &Event) -> bool {
        if let Some(cue) = self.cue {
            (self.heard, self.patience) = (with_move(self.heard, event.stack, event.size), self.patience - 1);
            self.cue = (self.heard != cue).then_some(cue);
            return self.patience > 0;
        }
        let is_next = self.advance(lane, event).is_some();
        if is_next && self.next == 0 {
            self.first_addresses.copy_from_slice(&self.addresses);
            let _ = PHASE.compare_exchange(REHEARSING, COUNTING, SeqCst, SeqCst);
        }
        is_next
    }
}

/// `cue` is the hash of the moves that come before the first. The last offer must be over.
pub fn offer(moves: Vec<Move>, cue: u64) {
    let (addresses, patience) = (vec![0; moves.len()], 2 * moves.len() + 64);
    let cycle =
        Cycle { moves, next: 0, first_addresses: addresses.clone(), addresses, cue: Some(cue), heard: 0, patience };
    let mut slot = CYCLE.lock();
    let _last = slot.replace(cycle);
    COUNT.store(0, SeqCst);
    PHASE.store(REHEARSING, SeqCst);
    drop(slot);
}

/// How far the hooks have come.
#[derive(Default)]
pub struct Progress {
    pub count: u64,
    pub addresses: Vec<Address>,
    /// Empty until the first move has been counted.
    pub first_addresses: Vec<Address>,
    pub is_over: bool,
}

impl Progress {
    pub fn with_room_for(moves: usize) -> Progress {
        let room = || Vec::with_capacity(moves);
        Progress { addresses: room(), first_addresses: room(), ..Progress::default() }
    }

    /// Runs `meanwhile` at a moment when no move is being counted. None if a hook never lets go of the cycle.
    pub fn update<T>(&mut self, patience: Duration, meanwhile: impl FnOnce() -> T) -> Option<T> {
        let guard = CYCLE.lock_within(patience)?;
        let (cycle, result) = (guard.as_ref()?, meanwhile());
        if std::mem::replace(&mut self.count, COUNT.load(SeqCst)) != self.count {
            self.addresses.clone_from(&cycle.addresses);
            if self.first_addresses.is_empty() {
                self.first_addresses.clone_from(&cycle.first_addresses);
            }
        }
        self.is_over = matches!(PHASE.load(SeqCst), OFF | ENDED);
        Some(result)
    }
}

/// Once the recorder has applied every move of a cycle that is over.
pub fn withdraw() {
    PHASE.store(OFF, SeqCst);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{lane, thread};

    /// One test, as the cycle belongs to the whole process.
    #[test]
    fn moves_are_counted_after_a_rehearsal_and_until_an_event_differs() {
        let lane = lane::of(thread::current()).unwrap();
        let make = Move {
            action: Action::Make,
            pool: Pool::CpuTensor,
            stack: StackId(7),
            size: 64,
            thread: lane.reader_thread.load(Relaxed),
            precision: Precision::EXACT,
        };
        let made = |address| Event { size: 64, stack: StackId(7), ..Event::new(Kind::Alloc, Pool::CpuTensor, address) };
        let freed = |address| Event::new(Kind::Free, Pool::CpuTensor, address);
        let cue = (0..32).fold(0, |hash, _| with_move(with_move(hash, StackId(7), 64), StackId::NONE, 0));
        for other in [freed(1), made(1), Event::new(Kind::Registered, Pool::Pinned, 1)] {
            offer(vec![make, Move { action: Action::Free(0), ..make }], cue);
            let events = (1..=100).flat_map(|number| [made(number << 6), freed(number << 6)]).chain([made(4096)]);
            assert_eq!(events.filter(|event| follow(lane, event).sends_event).count(), 64 + 2);
            assert_eq!(follow(lane, &Event::new(Kind::Step, Pool::Heap, 0)).count, Some(135));

            let outcomes = [other, freed(4096)].map(|event| follow(lane, &event));
            assert!(outcomes.iter().all(|outcome| outcome.sends_event && outcome.count == Some(ALL_MOVES)));
            let mut progress = Progress::default();
            progress.update(Duration::ZERO, || ());
            assert_eq!((progress.count, progress.addresses[0], progress.is_over), (135, 4096, true));
            withdraw();
        }
    }
}
