//! The recorded blocks whose holders are sought.

use crate::capture::stack;
use crate::recorder::ledger::{Ledger, Live};
use crate::state::event::Kind;
use leakline_trace::{Account, Balance, Pool};
use rustc_hash::FxHashMap;

pub type TargetId = u32;

pub struct Target {
    address: usize,
    pub size: u64,
    pub account: Account,
    pub balance: Balance,
}

pub struct Targets {
    /// In order of address.
    pub all: Vec<Target>,
    by_address: FxHashMap<usize, TargetId>,
}

fn is_sought(ledger: &Ledger, live: &Live) -> bool {
    live.kind != Kind::ArenaMapped && !stack::is_import(ledger.accounts.account(live.account).stack)
}

impl Targets {
    /// Whether Python code has made anything larger than the interpreter's own odds and ends.
    pub fn are_worth_a_search(&self) -> bool {
        let in_python = self.all.iter().filter(|target| stack::table::stack(target.account.stack).python.0 != 0);
        let weight = |target: &Target| if target.account.pool == Pool::Heap { target.balance.bytes } else { 1 << 20 };
        in_python.map(weight).sum::<u64>() >= 32 << 10
    }

    pub fn of(ledger: &Ledger) -> Targets {
        // Where tensors are not reported, each segment is one.
        let mut has_tensors = FxHashMap::default();
        let mut all = Vec::new();
        for (address, live) in ledger.iter().filter(|(_, live)| is_sought(ledger, live)) {
            let account = ledger.accounts.account(live.account);
            if !matches!(account.pool, Pool::Segment(device)
                if *has_tensors.entry(device).or_insert_with(|| ledger.accounts.has_used(Pool::CudaTensor(device))))
            {
                all.push(Target { address: address as usize, size: live.size, account, balance: live.balance() });
            }
        }
        all.sort_unstable_by_key(|target| (target.address, target.size));
        let by_address = all.iter().zip(0..).map(|(target, id)| (target.address, id)).collect();
        Targets { all, by_address }
    }

    #[inline]
    pub fn at(&self, address: usize) -> Option<TargetId> {
        self.by_address.get(&address).copied()
    }

    /// The block of an object that may have up to `header` bytes of bookkeeping before it.
    #[inline]
    pub fn of_object(&self, address: usize, header: usize) -> Option<TargetId> {
        let reaches =
            |before: usize| self.at(address - before).filter(|&id| self.all[id as usize].size > before as u64);
        (0..=header).step_by(16).find_map(reaches)
    }

    pub fn around(&self, address: usize) -> Option<TargetId> {
        let index = self.all.partition_point(|target| target.address <= address).checked_sub(1)?;
        (((address - self.all[index].address) as u64) < self.all[index].size).then_some(index as TargetId)
    }
}
