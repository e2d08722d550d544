//! A tensor's entry in the recent changes, and the tensors of a cycle, whose addresses come only later.

use super::{Ledger, Live, Step};
use crate::recorder::accounts::AccountId;
use crate::recorder::journal::Journal;
use crate::recorder::recent::Change;
use crate::state::event::Event;
use leakline_trace::{Address, Nanos};

impl Ledger {
    /// Gives a new tensor its number.
    #[inline(always)]
    pub(super) fn note_tensor(&mut self, live: &mut Live) {
        live.detail = self.recent.total() as u32;
        self.recent.push(Change::made(live.account, live.size, live.thread, live.precision));
    }

    #[inline(always)]
    pub(super) fn note_freed_tensor(&mut self, live: &Live) {
        let life = (self.recent.total() as u32).wrapping_sub(live.detail);
        self.recent.push(Change::freed(live.account, live.size, life));
    }

    /// Whether a tensor changes nothing but its own account, wherever it lies.
    pub fn counts_tensors_plainly(&self) -> bool {
        self.private.is_empty() && self.freed_lately.is_none()
    }

    /// The tensor must be given to `free_unplaced` or `place` before anything asks for the live blocks.
    #[inline(always)]
    pub fn make_unplaced(&mut self, account: AccountId, event: &Event, thread: u32, time: Nanos) -> Live {
        let mut live = Live::of(event, account, thread, time);
        self.note_tensor(&mut live);
        self.accounts.add(account, live.balance(), time, true);
        self.hidden += 1;
        live
    }

    #[inline(always)]
    pub fn free_unplaced(&mut self, live: &Live) {
        self.hidden -= 1;
        self.end_life(live, false);
        self.accounts.settle(live.account);
        self.note_freed_tensor(live);
    }

    pub fn place(&mut self, address: Address, live: Live, time: Nanos, journal: &mut Journal) {
        self.hidden -= 1;
        Step { ledger: self, journal, time, thread: live.thread }.put(address, live);
    }
}
