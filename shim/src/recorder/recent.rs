//! The latest allocations and frees of tensors, from which one step's memory can be drawn and a cycle found.

use super::accounts::{AccountId, Accounts};
use crate::state::event::Precision;
use leakline_trace::Bytes;
use leakline_trace::training::Profile;
use rustc_hash::FxHashMap;

/// A step of a model with a hundred layers makes about this many.
const MOST: usize = 1 << 15;
/// Linux's thread ids have at most 22 bits.
const THREAD_BITS: u32 = 24;

#[derive(Clone, Copy, PartialEq)]
pub struct Change {
    pub account: AccountId,
    /// Negative for a free.
    pub bytes: i64,
    /// See `maker` and `life`.
    detail: u32,
}

impl Change {
    #[inline(always)]
    pub fn made(account: AccountId, size: Bytes, thread: u32, precision: Precision) -> Change {
        Change { account, bytes: size as i64, detail: u32::from(precision.0) << THREAD_BITS | thread }
    }

    #[inline(always)]
    pub fn freed(account: AccountId, size: Bytes, life: u32) -> Change {
        Change { account, bytes: -(size as i64), detail: life }
    }

    /// The thread and precision of an allocation.
    pub fn maker(&self) -> (u32, Precision) {
        (self.detail % (1 << THREAD_BITS), Precision((self.detail >> THREAD_BITS) as u8))
    }

    /// For a free, how many changes earlier its tensor was made.
    pub fn life(&self) -> Option<usize> {
        (self.bytes < 0).then_some(self.detail as usize)
    }
}

#[derive(Default)]
pub struct RecentChanges {
    /// A ring, once it is full. The oldest is at `next`.
    changes: Vec<Change>,
    next: usize,
    total: u64,
    /// What `total` was when the last profile was taken.
    taken: u64,
}

impl RecentChanges {
    #[inline(always)]
    pub fn push(&mut self, change: Change) {
        match self.changes.get_mut(self.next) {
            Some(oldest) => *oldest = change,
            None => self.changes.push(change),
        }
        (self.next, self.total) = ((self.next + 1) % MOST, self.total + 1);
    }

    /// How many there have ever been.
    #[inline(always)]
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn in_order(&mut self) -> &[Change] {
        self.changes.rotate_left(self.next);
        self.next = self.changes.len() % MOST;
        &self.changes
    }

    /// Those since the last call.
    pub fn take(&mut self, accounts: &Accounts) -> Profile {
        let (mut profile, mut indices) = (Profile::default(), FxHashMap::default());
        let new = (self.total - std::mem::replace(&mut self.taken, self.total)) as usize;
        let changes = self.in_order();
        for change in &changes[changes.len().saturating_sub(new)..] {
            let index = *indices.entry(change.account).or_insert_with(|| {
                profile.accounts.push(accounts.account(change.account));
                profile.accounts.len() as u32 - 1
            });
            profile.changes.push((index, change.bytes));
        }
        profile
    }
}
