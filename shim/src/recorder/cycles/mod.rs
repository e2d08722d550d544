//! The recorder's side of `capture::cycle`: when to offer a cycle, and how to apply the moves that the hooks have counted.

mod finding;

use super::Recorder;
use super::accounts::AccountId;
use super::ledger::Live;
use crate::capture::cycle::{self, Action, Move, Progress};
use crate::capture::stack::table::{self, Stack};
use crate::state::event::{Event, Kind};
use crate::state::{PATIENCE, config, phase};
use crate::sys::clock;
use leakline_trace::{Address, Nanos, StackId};

/// The tensors' events between two searches for a cycle. It doubles with each search that saves nothing.
const LEAST_WAIT: u64 = 1 << 12;
const MOST_WAIT: u64 = 1 << 18;
/// Events that come further apart cost nothing that could be measured, and are worth their exact times.
const LONGEST_SPACING: Nanos = 100_000;

#[derive(Default)]
pub struct Cycles {
    offer: Option<Box<Offer>>,
    /// The number of the tensors' events, and the time, when a cycle was last sought or ended.
    last_search: (u64, Nanos),
    fruitless: u32,
}

/// Where the tensor that a move has made is to be found.
#[derive(Clone, Copy)]
enum Made {
    /// Only the hooks know its address, so it is in its account and not in the table of blocks.
    Unplaced(Live),
    At(Address),
    Gone,
}

struct Offer {
    moves: Vec<Move>,
    /// Of each move.
    accounts: Vec<(AccountId, Stack)>,
    /// Empty until the first move is applied.
    made: Vec<Made>,
    progress: Progress,
    applied: u64,
    /// The usual time between two moves.
    spacing: Nanos,
}

impl Recorder {
    /// Reads how far the hooks have come in the cycle, and the clock in ticks as of that moment.
    pub(super) fn ticks_and_progress(&mut self) -> u64 {
        let Some(offer) = &mut self.cycles.offer else { return clock::ticks() };
        offer.progress.update(PATIENCE, clock::ticks).unwrap_or_else(|| {
            phase::fail("a thread of the program never returned from one of leakline's hooks");
            clock::ticks()
        })
    }

    /// Applies the moves up to a count, which had been made by `time`.
    #[inline(never)]
    pub(super) fn apply_moves(&mut self, count: u64, time: Nanos) {
        let is_behind = |offer: &mut Box<Offer>| offer.applied < count.min(offer.progress.count);
        let Some(mut offer) = self.cycles.offer.take_if(is_behind) else { return };
        if offer.made.is_empty() {
            offer.made = offer.progress.first_addresses.iter().map(|&address| Made::At(address)).collect();
        }
        let moves = count.min(offer.progress.count) - offer.applied;
        // The program may have been idle since the last of them.
        let spacing = (time.saturating_sub(self.time) / moves).min(2 * offer.spacing);
        let mut index = (offer.applied % offer.moves.len() as u64) as usize;
        for _ in 0..moves {
            self.time += spacing;
            self.apply_move(&mut offer, index);
            index = if index + 1 == offer.moves.len() { 0 } else { index + 1 };
        }
        offer.applied += moves;
        if offer.applied == offer.progress.count {
            self.place_tensors(&mut offer);
        }
        self.cycles.offer = Some(offer);
    }

    #[inline(always)]
    fn apply_move(&mut self, offer: &mut Offer, index: usize) {
        let Move { action, pool, stack, size, thread, precision } = offer.moves[index];
        match action {
            Action::Keep => {}
            Action::Make => {
                let (account, frames) = offer.accounts[index];
                let event = Event { size, stack, precision, ..Event::new(Kind::Alloc, pool, 0) };
                if stack != StackId::NONE && !frames.importing {
                    self.follow(thread, &event, frames);
                }
                offer.made[index] = Made::Unplaced(self.ledger.make_unplaced(account, &event, thread, self.time));
            }
            Action::Free(made) => match std::mem::replace(&mut offer.made[usize::from(made)], Made::Gone) {
                Made::Unplaced(live) => self.ledger.free_unplaced(&live),
                Made::At(address) => self.free_placed(Event::new(Kind::Free, pool, address as usize), thread),
                Made::Gone => {}
            },
        }
    }

    #[cold]
    fn free_placed(&mut self, event: Event, thread: u32) {
        self.ledger.apply(&event, thread, self.time, &mut self.journal);
    }

    /// The addresses that the hooks gave are those of the tensors that are alive after their last move.
    fn place_tensors(&mut self, offer: &mut Offer) {
        for (made, &address) in offer.made.iter_mut().zip(&offer.progress.addresses) {
            if let Made::Unplaced(live) = *made {
                self.ledger.place(address, live, self.time, &mut self.journal);
                *made = Made::At(address);
            }
        }
    }

    /// For the end of a drain, when every move has been applied.
    pub(super) fn consider_cycle(&mut self) {
        let (cycles, now) = (&mut self.cycles, (self.ledger.recent.total(), self.time));
        if let Some(over) = cycles.offer.take_if(|offer| offer.progress.is_over) {
            cycle::withdraw();
            (cycles.last_search, cycles.fruitless) =
                (now, if over.applied >= LEAST_WAIT { 0 } else { cycles.fruitless });
        }
        let events = now.0 - cycles.last_search.0;
        if cycles.offer.is_some() || events < (LEAST_WAIT << cycles.fruitless.min(16)).min(MOST_WAIT) {
            return;
        }
        let spacing = (now.1 - std::mem::replace(&mut cycles.last_search, now).1) / events;
        if spacing > LONGEST_SPACING || config::get().exact || !self.ledger.counts_tensors_plainly() {
            return;
        }
        cycles.fruitless += 1;
        let accounts = &self.ledger.accounts;
        let Some(found) = finding::find(self.ledger.recent.in_order(), |id| accounts.account(id)) else { return };
        cycles.offer = Some(Box::new(Offer {
            accounts: found.accounts.iter().map(|&id| (id, table::stack(accounts.account(id).stack))).collect(),
            made: Vec::new(),
            progress: Progress::with_room_for(found.moves.len()),
            applied: 0,
            spacing,
            moves: found.moves.clone(),
        }));
        cycle::offer(found.moves, found.cue);
    }
}
