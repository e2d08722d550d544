//! How much of each segment of a private pool its tensors take. The rest is a block of `Pool::Private`,
//! so a pool's bytes count once whether or not they are in use.

use super::accounts::AccountId;
use leakline_trace::{Address, Bytes};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct PrivateSegments(BTreeMap<Address, Segment>);

/// The part of the segment at `address` that no tensor takes.
pub struct Idle {
    pub address: Address,
    pub bytes: Bytes,
    pub account: AccountId,
}

struct Segment {
    account: AccountId,
    size: Bytes,
    used: Bytes,
    /// False while it sleeps, and once its pool has gone. It is then followed only for as long as it has tensors.
    is_held: bool,
}

impl PrivateSegments {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn hold(&mut self, address: Address, size: Bytes, account: AccountId) -> Idle {
        let used = self.0.get(&address).map_or(0, |segment| segment.used);
        self.0.insert(address, Segment { account, size, used, is_held: true });
        Idle { address, bytes: size.saturating_sub(used), account }
    }

    pub fn release(&mut self, address: Address) {
        match self.0.get_mut(&address) {
            Some(segment) if segment.used > 0 => segment.is_held = false,
            _ => drop(self.0.remove(&address)),
        }
    }

    /// Enters a tensor's beginning or end. Returns the idle bytes of each held segment that it touches: with
    /// expandable segments it can span several.
    pub fn occupy(&mut self, start: Address, size: Bytes, is_new: bool) -> Vec<Idle> {
        let end = start.saturating_add(size);
        let (mut idle, mut finished) = (Vec::new(), Vec::new());
        for (&address, segment) in self.0.range_mut(..end).rev().take_while(|(at, segment)| **at + segment.size > start)
        {
            let overlap = end.min(address + segment.size) - start.max(address);
            segment.used = if is_new { segment.used + overlap } else { segment.used.saturating_sub(overlap) };
            if segment.is_held {
                idle.push(Idle { address, bytes: segment.size.saturating_sub(segment.used), account: segment.account });
            } else if segment.used == 0 {
                finished.push(address);
            }
        }
        for address in finished {
            self.0.remove(&address);
        }
        idle
    }
}
