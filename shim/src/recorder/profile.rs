//! The latest allocations and frees of tensors, from which one step's memory can be drawn.

use super::accounts::{AccountId, Accounts};
use leakline_trace::training::Profile;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A step of a model with a hundred layers makes about this many.
const MOST: usize = 1 << 15;

#[derive(Default)]
pub struct RecentChanges(VecDeque<(AccountId, i64)>);

impl RecentChanges {
    #[inline(always)]
    pub fn push(&mut self, account: AccountId, bytes: i64) {
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((account, bytes));
    }

    /// Begins anew afterwards.
    pub fn take(&mut self, accounts: &Accounts) -> Profile {
        let (mut profile, mut indices) = (Profile::default(), FxHashMap::default());
        for (id, bytes) in self.0.drain(..) {
            let index = *indices.entry(id).or_insert_with(|| {
                profile.accounts.push(accounts.account(id));
                profile.accounts.len() as u32 - 1
            });
            profile.changes.push((index, bytes));
        }
        profile
    }
}
