//! Large mappings count by the pages that have been touched. An allocator such as Arrow's reserves a
//! gigabyte at once and fills it for many callers, so each rise is charged to its library's latest caller.

use super::accounts::{AccountId, Accounts};
use crate::capture::stack::table::{self, NODES};
use crate::sys::clock;
use leakline_trace::{Address, Balance, Bytes, Frame, ModuleId, Nanos, NodeId, Pool, StackId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Smaller mappings count whole: they are made to be used, and can be too many to keep measuring.
pub const LEAST_BYTES: Bytes = 8 << 20;
/// Measuring takes about a hundredth of the writer's time at most.
const REST: Nanos = 100;
const MAX_CALLERS: usize = 64;

#[derive(Default)]
struct Reservation {
    library: Option<ModuleId>,
    /// What is charged to others than the stack that mapped it, the latest last.
    lent: Vec<(AccountId, Bytes)>,
}

#[derive(Default)]
pub struct Reservations {
    all: BTreeMap<Address, Reservation>,
    /// The latest stack that passed through each library that has a reservation.
    callers: FxHashMap<ModuleId, StackId>,
    /// For each stack, the innermost of those libraries in it.
    passes_through: FxHashMap<StackId, Option<ModuleId>>,
    next_measure: Nanos,
    pub untouched: Bytes,
}

fn native_frames(stack: StackId) -> impl Iterator<Item = (ModuleId, bool)> {
    let nodes = std::iter::successors(NODES.get(table::stack(stack).native.0), |node| NODES.get(node.parent.0));
    nodes.filter_map(|node| match node.frame {
        Frame::Native { module, evaluates, .. } => Some((module, evaluates)),
        Frame::Python { .. } => None,
    })
}

impl Reservations {
    pub fn add(&mut self, address: Address, stack: StackId) {
        // Every stack passes through the interpreter, or through a program that has none.
        let library = native_frames(stack).next().map(|frame| frame.0).filter(|&module| {
            crate::cpython::is_present() && !native_frames(stack).any(|frame| frame == (module, true))
        });
        if let Some(library) = library
            && self.callers.insert(library, stack).is_none()
        {
            self.passes_through.clear();
        }
        self.all.insert(address, Reservation { library, lent: Vec::new() });
    }

    pub fn remove(&mut self, address: Address, accounts: &mut Accounts) {
        for (account, bytes) in self.all.remove(&address).unwrap_or_default().lent {
            accounts.subtract(account, Balance { bytes, count: 1, variance: 0 });
            accounts.settle(account);
        }
    }

    #[inline(always)]
    pub fn notice(&mut self, stack: StackId) {
        if !self.callers.is_empty() {
            self.notice_caller(stack);
        }
    }

    #[inline(never)]
    fn notice_caller(&mut self, stack: StackId) {
        let innermost = || native_frames(stack).map(|frame| frame.0).find(|module| self.callers.contains_key(module));
        if let Some(library) = *self.passes_through.entry(stack).or_insert_with(innermost)
            && table::stack(stack).python != NodeId::NONE
        {
            self.callers.insert(library, stack);
        }
    }

    /// The addresses to measure, if that is due or `insist` is set. `measured` must follow.
    pub fn due(&self, now: Nanos, insist: bool) -> Option<Vec<Address>> {
        let is_due = (insist || now >= self.next_measure) && (!self.all.is_empty() || self.untouched > 0);
        is_due.then(|| self.all.keys().copied().collect())
    }

    pub fn measured(&mut self, now: Nanos, began: Nanos, untouched: Bytes) {
        (self.next_measure, self.untouched) = (now + clock::on_this_thread().saturating_sub(began) * REST, untouched);
    }

    /// Shares out a mapping's `total` resident bytes, given what its own account has. Returns that account's new share.
    pub fn share(&mut self, start: Address, total: Bytes, own: Bytes, accounts: &mut Accounts, time: Nanos) -> Bytes {
        let Some(Reservation { library, lent }) = self.all.get_mut(&start) else { return total };
        let before = own + lent.iter().map(|loan| loan.1).sum::<Bytes>();
        if total > before {
            let Some(&caller) = library.and_then(|library| self.callers.get(&library)) else { return total };
            let account =
                if lent.len() < MAX_CALLERS { accounts.open(caller, Pool::Heap) } else { lent[lent.len() - 1].0 };
            let earlier = lent.iter().position(|loan| loan.0 == account).map(|index| lent.remove(index).1);
            lent.push((account, earlier.unwrap_or(0) + total - before));
            accounts.add(
                account,
                Balance { bytes: total - before, count: earlier.is_none().into(), variance: 0 },
                time,
                false,
            );
        }
        let mut fall = before.saturating_sub(total);
        while let Some((account, held)) = lent.last_mut().filter(|_| fall > 0) {
            let bytes = fall.min(*held);
            (*held, fall) = (*held - bytes, fall - bytes);
            accounts.subtract(*account, Balance { bytes, count: (*held == 0).into(), variance: 0 });
            accounts.settle(*account);
            lent.retain(|loan| loan.1 > 0);
        }
        own - fall
    }
}
