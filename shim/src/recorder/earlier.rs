//! Blocks from before attaching. They enter the ledger without a stack, so that their holders and frees are seen.

use super::Recorder;
use crate::capture::tracked;
use crate::state::event::{Event, Kind};
use leakline_trace::{Bytes, Pool};

#[derive(Clone, Copy)]
pub struct Earlier {
    pub pool: Pool,
    pub address: usize,
    pub size: Bytes,
}

impl Recorder {
    /// Leaves in `blocks` those that were new to the ledger.
    pub fn adopt(&mut self, blocks: &mut Vec<Earlier>) {
        blocks.retain(|&Earlier { pool, address, size }| {
            let is_new = self.ledger.has_never_met(pool, address as u64);
            if is_new {
                if pool == Pool::Heap {
                    tracked::insert(address);
                }
                self.ledger.apply(
                    &Event { size, ..Event::new(Kind::Alloc, pool, address) },
                    0,
                    self.time,
                    &mut self.journal,
                );
            }
            is_new
        });
    }
}
