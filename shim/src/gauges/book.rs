//! What the process holds from the driver, and the rules by which the driver takes it back.

use crate::sys::lock::Lock;
use leakline_trace::{Pool, StackId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

pub static BOOK: Lock<Book> = Lock::new(Book::new());
/// Calls that the driver may have carried out but that are not in the book yet.
pub static CALLS_IN_FLIGHT: AtomicI32 = AtomicI32::new(0);

/// By device, PyTorch's own total of its segments, where the hooks came too late to see them change. Otherwise 0.
static UNSEEN: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

pub fn unseen(device: u8) -> u64 {
    UNSEEN.get(usize::from(device)).map_or(0, |total| total.load(Relaxed))
}

pub fn add_unseen(device: u8, bytes: u64) {
    UNSEEN.get(usize::from(device)).map(|total| total.fetch_add(bytes, Relaxed));
}

#[inline(always)]
pub fn update_unseen(device: u8, reserved: u64) {
    if unseen(device) != 0 {
        UNSEEN[usize::from(device)].store(reserved.max(1), Relaxed);
    }
}

pub fn forget_unseen() {
    UNSEEN.iter().for_each(|total| total.store(0, Relaxed));
}

#[derive(Clone, Copy)]
pub struct Holding {
    pub address: usize,
    pub size: u64,
    pub pool: Pool,
    pub stack: StackId,
    /// The context whose end frees it. 0 for pool and physical memory, which outlive contexts.
    pub context: usize,
}

/// Physical memory lives until every handle to it is released and every mapping is gone.
struct Physical {
    holding: Holding,
    references: u32,
}

pub struct StreamPool {
    pub device: u8,
    pub framework: bool,
}

pub struct Book {
    holdings: BTreeMap<usize, Holding>,
    /// By serial number, as the driver may reuse a released handle while its memory is still mapped.
    physical: BTreeMap<u64, Physical>,
    /// The memory that a handle stands for, and how often the handle has yet to be released. Handles imported
    /// from another process are not listed: their memory is that process's.
    handles: BTreeMap<usize, (u64, u32)>,
    /// The memory at an address, and the length of its mapping.
    mappings: BTreeMap<usize, (u64, usize)>,
    pub host_pools: BTreeSet<usize>,
    pub pools: BTreeMap<usize, StreamPool>,
    pub primary_contexts: BTreeMap<u8, usize>,
    /// Device memory outside pools, by device.
    pub known: BTreeMap<u8, u64>,
    /// Counts every change, so that a reading of NVML can tell whether it raced with one.
    pub changes: u64,
}

impl Book {
    pub const fn new() -> Self {
        Book {
            holdings: BTreeMap::new(),
            physical: BTreeMap::new(),
            handles: BTreeMap::new(),
            mappings: BTreeMap::new(),
            host_pools: BTreeSet::new(),
            pools: BTreeMap::new(),
            primary_contexts: BTreeMap::new(),
            known: BTreeMap::new(),
            changes: 0,
        }
    }

    fn count(&mut self, holding: &Holding, sign: i64) {
        if let Pool::Segment(device) | Pool::Direct(device) = holding.pool {
            let known = self.known.entry(device).or_default();
            *known = known.saturating_add_signed(sign * holding.size as i64);
            self.changes += 1;
        }
    }

    pub fn add(&mut self, holding: Holding) {
        self.remove(holding.address);
        self.count(&holding, 1);
        self.holdings.insert(holding.address, holding);
    }

    pub fn remove(&mut self, address: usize) -> Option<Holding> {
        self.holdings.remove(&address).inspect(|holding| self.count(holding, -1))
    }

    pub fn end_context(&mut self, context: usize) -> Vec<Holding> {
        let owned = self.holdings.values().filter(|holding| context != 0 && holding.context == context);
        let addresses: Vec<usize> = owned.map(|holding| holding.address).collect();
        addresses.into_iter().filter_map(|address| self.remove(address)).collect()
    }

    /// The holding gets a stand-in address until it is mapped.
    pub fn create_physical(&mut self, handle: usize, holding: Holding) -> Holding {
        self.changes += 1;
        let serial = self.changes;
        let holding = Holding { address: unmapped_address(serial), context: 0, ..holding };
        self.count(&holding, 1);
        self.physical.insert(serial, Physical { holding, references: 1 });
        self.handles.insert(handle, (serial, 1));
        holding
    }

    pub fn retain_physical(&mut self, handle: usize, address: usize) {
        if let Some((&start, &(serial, length))) = self.mappings.range(..=address).next_back()
            && address - start < length
            && let Some(physical) = self.physical.get_mut(&serial)
        {
            physical.references += 1;
            self.handles.entry(handle).or_insert((serial, 0)).1 += 1;
        }
    }

    pub fn release_physical(&mut self, handle: usize) -> Option<Change> {
        let (serial, count) = self.handles.remove(&handle)?;
        if count > 1 {
            self.handles.insert(handle, (serial, count - 1));
        }
        self.drop_reference(serial, None)
    }

    pub fn map(&mut self, address: usize, length: usize, handle: usize) -> Option<Change> {
        let (serial, _) = *self.handles.get(&handle)?;
        let physical = self.physical.get_mut(&serial)?;
        physical.references += 1;
        self.mappings.insert(address, (serial, length));
        let before = physical.holding;
        (before.address == unmapped_address(serial)).then(|| {
            physical.holding.address = address;
            Change::Moved(before, address)
        })
    }

    /// Gives the physical memory that is mapped at a holding's address that holding's pool and stack.
    pub fn relabel(&mut self, holding: Holding) {
        let mapping = self.mappings.get(&holding.address);
        if let Some(physical) = mapping.and_then(|(serial, _)| self.physical.get_mut(serial)) {
            (physical.holding.pool, physical.holding.stack) = (holding.pool, holding.stack);
        }
    }

    pub fn unmap(&mut self, address: usize, size: usize) -> Vec<Change> {
        let inside: Vec<_> =
            self.mappings.range(address..address.saturating_add(size)).map(|(&a, &(s, _))| (a, s)).collect();
        let unmap = |(address, serial)| {
            self.mappings.remove(&address);
            self.drop_reference(serial, Some(address))
        };
        inside.into_iter().filter_map(unmap).collect()
    }

    fn drop_reference(&mut self, serial: u64, unmapped: Option<usize>) -> Option<Change> {
        let physical = self.physical.get_mut(&serial)?;
        physical.references -= 1;
        let holding = physical.holding;
        if physical.references == 0 {
            self.physical.remove(&serial);
            self.count(&holding, -1);
            return Some(Change::Freed(holding));
        }
        (unmapped == Some(holding.address)).then(|| {
            physical.holding.address = unmapped_address(serial);
            Change::Moved(holding, physical.holding.address)
        })
    }
}

#[derive(Clone, Copy)]
pub enum Change {
    Freed(Holding),
    Moved(Holding, usize),
}

/// Above every real address.
fn unmapped_address(serial: u64) -> usize {
    1 << 58 | serial as usize
}

pub fn is_mapped(address: usize) -> bool {
    address < unmapped_address(0)
}
