//! Estimates who holds a crowd: thousands of tensors that were made at one place.
//!
//! Reading a tensor takes microseconds, so a dataset would hold the program up for a second. Instead, a long container
//! is searched at both its ends and at an even spread of its other items. If the spread leads to a crowd, each
//! tensor in it stands for its neighbours too.

use super::graph::{Graph, NodeId, Owned};
use super::targets::{Crowd, TargetId};
use crate::capture::stack::table;
use crate::recorder;
use leakline_trace::{Account, Balance, Pool};
use std::ops::Range;

/// At each end of the container, and as many again in the spread.
const SAMPLED_ITEMS: usize = 192;
/// The ends are longer by the number of tensors that are too few for the spread to find, up to this.
const MOST_NEWCOMERS: u64 = 4096;
/// A container that seems to have all but one in so many of a crowd's tensors is given them all.
const NEARLY_ALL: u64 = 50;

/// The most heap that goes with one tensor of a dataset: its key, and the tuple or object that has it.
const HEAP_PER_TENSOR: u64 = 1024;

/// A container of which only a sample was followed.
pub struct Estimate {
    container: NodeId,
    /// The tensors that were met in the spread.
    tensors: Range<usize>,
}

impl Graph {
    /// Says whether the sample will do. If not, the container has still to be expanded.
    pub(super) fn estimate(&mut self, container: NodeId) -> bool {
        let is_long =
            !self.targets.crowds.is_empty() && self.length(container) >= Some(self.targets.least_crowd as usize / 2);
        let Some(object) = self.object(container).filter(|_| is_long) else {
            return false;
        };
        let (mut items, postponed) = (Vec::new(), self.postponed.len());
        let (ends, stride) = self.sample_items(object, SAMPLED_ITEMS + self.newcomers(), SAMPLED_ITEMS, &mut items);
        items.iter().take(ends).for_each(|&item| _ = self.add(item));
        self.expand();
        let (first_tensor, first_node) = (self.targets.all.len(), self.nodes.len() as NodeId);
        self.expand_node(container, &items);
        self.expand();
        let tensors = first_tensor..self.targets.all.len();
        // The spread would not stand for what lies in long containers further in.
        if tensors.len() * 4 < items.len().saturating_sub(ends).max(1) || self.postponed.len() > postponed {
            return false;
        }
        for crowd in 0..self.targets.crowds.len() {
            let share = self.extrapolate(crowd, tensors.clone(), stride as u64);
            self.add_companions(crowd, share, first_node);
        }
        self.estimates.push(Estimate { container, tensors });
        true
    }

    /// How many tensors without an owner may have been added to a dataset lately, from other lines than filled it.
    fn newcomers(&self) -> usize {
        let unowned = self.blocks().filter(|(block, is_owned)| !is_owned && block.account.pool.is_tensor());
        let counts = unowned.map(|(block, _)| block.balance.count).filter(|&count| count < 4 * MOST_NEWCOMERS);
        let has_dataset = self
            .targets
            .crowds
            .iter()
            .any(|crowd| self.targets.all[crowd.unmet as usize].balance.count >= 4 * MOST_NEWCOMERS);
        if has_dataset { counts.sum::<u64>().min(MOST_NEWCOMERS) as usize } else { 0 }
    }

    /// Moves the part of a crowd that these tensors stand for to them. Returns its share of what was unmet.
    fn extrapolate(&mut self, crowd: usize, tensors: Range<usize>, stride: u64) -> f64 {
        let (crowd, all) = (&mut self.targets.crowds[crowd], &mut self.targets.all);
        let (account, unmet) = (all[crowd.unmet as usize].account, all[crowd.unmet as usize].balance);
        let met = Vec::from_iter(tensors.filter(|&id| all[id].account == account));
        if met.is_empty() {
            return 0.0;
        }
        crowd.containers += 1;
        let bytes: u64 = met.iter().map(|&id| all[id].size).sum();
        let mut more = Balance { bytes: bytes * (stride - 1), count: met.len() as u64 * (stride - 1), variance: 0 };
        if more.count + stride + unmet.count / NEARLY_ALL >= unmet.count {
            more = unmet;
        }
        more.bytes = more.bytes.min(unmet.bytes);
        all[crowd.unmet as usize].balance.subtract(more);
        let share = more.count as f64 / unmet.count.max(1) as f64;
        for (left, &id) in met.iter().enumerate().rev() {
            let part = Balance { bytes: more.bytes / (left as u64 + 1), count: more.count / (left as u64 + 1), ..more };
            all[id].balance.add(part);
            more.subtract(part);
        }
        share
    }

    /// The call that makes a tensor also makes its Python object and some heap blocks. Those are themselves sampled, so
    /// a sample of the tensors hardly ever meets one. They go with a tensor that was met, from the node `first` on.
    fn add_companions(&mut self, crowd: usize, share: f64, first: NodeId) {
        let account = self.targets.all[self.targets.crowds[crowd].unmet as usize].account;
        let is_member = |owned: &Owned| self.targets.all[owned.target as usize].account == account;
        let bearer = (first..self.ids().end).find(|&id| self.owned(id).iter().any(is_member));
        let Some(bearer) = bearer.filter(|_| share > 0.0) else { return };
        let call = table::stack(account.stack).python;
        let strays = self.blocks().zip(0..).filter(|((target, is_owned), _)| {
            !is_owned && target.account.pool == Pool::Heap && table::stack(target.account.stack).python == call
        });
        let is_taken = |&(index, _): &(usize, _)| ((index + 1) as f64 * share) as u64 > (index as f64 * share) as u64;
        let taken: Vec<TargetId> = strays.enumerate().filter(is_taken).map(|(_, (_, id))| id).collect();
        let (start, own) = (self.owned.len() as u32, self.owned(bearer).to_vec());
        self.owned.extend(own.into_iter().chain(taken.into_iter().map(|target| Owned { target, shape: None })));
        self.nodes[bearer as usize].owned = start..self.owned.len() as u32;
    }

    /// The accounts that may be worth a closer search. An estimate meets hardly any of the small objects around its
    /// tensors. So those are left out while they grow by no more than the estimated tensors can explain.
    pub fn unexplained_accounts(&self) -> Vec<Account> {
        let mut unowned = self.unowned_accounts();
        let is_small = |account: &Account| account.pool == Pool::Heap;
        let are_companions = recorder::peek(|recorder| {
            let gain = |account: &Account| recorder.attention.gain_since_census(account);
            let tensors_gained = |crowd: &Crowd| {
                let account = self.targets.all[crowd.unmet as usize].account;
                gain(&account) / crowd.usual_size.max(1)
            };
            let tensors: u64 =
                self.targets.crowds.iter().filter(|crowd| crowd.containers > 0).map(tensors_gained).sum();
            unowned.iter().filter(|account| is_small(account)).map(gain).sum::<u64>() < tensors * HEAP_PER_TENSOR
        });
        unowned.retain(|account| !(are_companions == Some(true) && is_small(account)));
        unowned
    }

    /// Takes an estimate back, and follows the other items of its container after all.
    pub fn replace_shortest_estimate(&mut self) {
        let shortest = (0..self.estimates.len()).min_by_key(|&index| self.length(self.estimates[index].container));
        if let Some(Estimate { container, tensors }) = shortest.map(|index| self.estimates.remove(index)) {
            tensors.for_each(|id| self.targets.stand_for_itself(id as TargetId));
            self.expand_whole(container);
        }
    }

    /// Two samples cannot tell whether their containers have the same tensors.
    pub fn may_hide_sharing(&self) -> bool {
        self.targets.crowds.iter().any(|crowd| crowd.containers > 1)
    }
}
