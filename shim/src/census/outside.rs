//! Whether a search of the program's own variables has told all, so that a mark can do without the libraries'.

use super::graph::{Graph, NodeId, What};
use super::roots::Root;
use crate::recorder;
use crate::state::countdown::LARGE;
use leakline_trace::{Bytes, Space};

/// Of the host's memory, one part in so many may be small blocks without an owner.
const NEGLIGIBLE: Bytes = 64;

impl Graph {
    fn has_large_block(&self, id: NodeId) -> bool {
        let mut blocks = self.owned(id).iter().map(|owned| &self.targets.all[owned.target as usize]);
        blocks.any(|block| block.account.pool.space() != Space::Heap || block.size >= LARGE as u64)
    }

    /// Whether something that the search has not met may hold one of its tensors or large blocks too. As for the
    /// garbage collector, that shows in an object with more references than have been found.
    pub fn may_share_with_others(&self, roots: &[Root]) -> bool {
        self.has_shared_tensors || {
            let mut found = vec![0u32; self.nodes.len()];
            let referred = self.ids().flat_map(|id| self.edges(id).iter().copied());
            referred.chain(roots.iter().map(|root| root.node)).for_each(|id| found[id as usize] += 1);
            let leads = self.leading_to(|id| self.has_large_block(id));
            // SAFETY: see `Graph::new`.
            let has_more =
                |id| self.object(id).is_some_and(|object| unsafe { object.references() } > found[id as usize]);
            self.ids().any(|id| leads[id as usize] && (has_more(id) || self.what(id) == What::GraphNode))
        }
    }

    /// Whether every tensor has an owner, and nearly all of the heap.
    pub fn owns_nearly_all(&self) -> bool {
        let (mut on_host, mut unowned) = (0, 0);
        // An estimate meets hardly any of the small objects in its container.
        let presumed = recorder::peek(|recorder| recorder.attention.accounts_once_owned());
        let presumed = presumed.filter(|_| !self.estimates.is_empty()).unwrap_or_default();
        for (block, is_owned) in self.blocks().filter(|(block, _)| block.balance.bytes > 0) {
            let space = block.account.pool.space();
            if !is_owned && space != Space::Heap {
                return false;
            }
            on_host += if space.is_device() { 0 } else { block.balance.bytes };
            unowned += if is_owned || presumed.contains(&block.account) { 0 } else { block.balance.bytes };
        }
        unowned * NEGLIGIBLE < on_host
    }
}
