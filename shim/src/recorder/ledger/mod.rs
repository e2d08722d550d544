//! The live blocks. A block is written to the trace only once it has lasted, or in exact mode; the
//! rest are folded into their accounts.

mod libraries;
mod tensors;

use super::accounts::{AccountId, Accounts};
use super::block_map::BlockMap;
use super::deaths::Deaths;
use super::journal::Journal;
use super::private::{Idle, PrivateSegments};
use super::recent::RecentChanges;
use super::reservations::{self, Reservations};
use crate::capture::tracked;
use crate::state::event::{Event, Kind, Precision};
use crate::sys::{clock, pages};
use leakline_trace::blocks::{Block, BlockEvent};
use leakline_trace::libraries::{Library, Place};
use leakline_trace::{Address, Balance, Bytes, Nanos, Pool, Space, StackId, VARIANCE_UNIT};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy)]
pub struct Live {
    pub size: Bytes,
    pub time: Nanos,
    pub account: AccountId,
    thread: u32,
    /// Of a reservation, the KiB in memory that count in its own account. Of a tensor, its number among the recent changes.
    detail: u32,
    precision: Precision,
    pub kind: Kind,
    revealed: bool,
}

impl Live {
    #[inline(always)]
    fn of(&Event { size, precision, kind, .. }: &Event, account: AccountId, thread: u32, time: Nanos) -> Live {
        Live { size, time, account, thread, detail: 0, precision, kind, revealed: false }
    }

    #[inline(always)]
    pub fn balance(&self) -> Balance {
        if self.kind == Kind::Reserved {
            return Balance { bytes: Bytes::from(self.detail) << 10, count: 1, variance: 0 };
        }
        let bytes = self.precision.weight(self.size);
        if bytes == self.size {
            // An arena stands for whichever objects came to fill it, and may be anything from empty to full.
            let variance = if self.kind == Kind::ArenaMapped { (bytes / 2).pow(2) / VARIANCE_UNIT as u64 } else { 0 };
            return Balance { bytes, count: 1, variance };
        }
        let variance = (bytes as f64 * (bytes - self.size) as f64 / VARIANCE_UNIT).ceil() as u64;
        Balance { bytes, count: (bytes + self.size / 2) / self.size, variance }
    }
}

/// A segment and its first tensor, or a buffer and its registration, share an address.
#[inline(always)]
fn key(pool: Pool, address: Address) -> u64 {
    let layer = match pool {
        Pool::Heap | Pool::Arena | Pool::UnsampledArena => 0,
        Pool::CpuTensor => 1,
        Pool::Pinned => 2,
        Pool::CudaTensor(_) | Pool::HipTensor(_) | Pool::XpuTensor(_) => 3,
        Pool::Private(_) => 5,
        Pool::Handle(_) => 6,
        Pool::LibrarySegment(pool) if pool.place() == Place::Host => 0,
        Pool::LibraryBlock(pool) if pool.library() == Library::Reported => REPORTED_BLOCKS,
        Pool::LibraryBlock(_) => LIBRARY_BLOCKS,
        _ => 4,
    };
    layer << 60 | address & ADDRESS_BITS
}

/// Blocks take less room in the order of their births, but sorting more than this would hold the program up.
pub const MOST_SORTED: usize = 1 << 15;

const ADDRESS_BITS: u64 = (1 << 60) - 1;
/// Two layers, as a program's own allocator may carve up a library's block.
const LIBRARY_BLOCKS: u64 = 7;
const REPORTED_BLOCKS: u64 = 8;

#[derive(Default)]
pub struct Ledger {
    pub accounts: Accounts,
    pub deaths: Deaths,
    pub reservations: Reservations,
    pub recent: RecentChanges,
    blocks: BlockMap<Live>,
    /// Mappings can be released in part, so they are also kept in order.
    mappings: BTreeSet<Address>,
    /// The block that is inside `realloc` or `mremap`, by thread and key of its layer.
    resizing: FxHashMap<(u32, u64), (Address, Live)>,
    /// By pinned address, the block whose bytes now count as pinned, and how many.
    registered: FxHashMap<Address, (u64, Bytes)>,
    private: PrivateSegments,
    libraries: libraries::Index,
    /// The blocks freed since attaching, which a list of earlier blocks may still have.
    freed_lately: Option<FxHashSet<u64>>,
    pub hidden: usize,
    pub live_samples: usize,
    pub object_bytes: Bytes,
    pub object_count: u64,
}

impl Ledger {
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    /// The blocks of the accounts that `is_wanted` accepts.
    pub fn blocks_of(&self, is_wanted: impl Fn(AccountId) -> bool + Copy) -> impl Iterator<Item = (Address, &Live)> {
        self.blocks.with_tags(is_wanted).map(|(key, live)| (key & ADDRESS_BITS, live))
    }

    pub fn block(&self, pool: Pool, address: Address) -> Option<&Live> {
        self.blocks.get(key(pool, address))
    }

    #[inline(always)]
    pub fn apply(&mut self, event: &Event, thread: u32, time: Nanos, journal: &mut Journal) {
        match event.pool.library_pool() {
            Some(pool) => self.apply_in_library_pool(pool, event, thread, time, journal),
            None => self.enter(event, thread, time, journal),
        }
    }

    #[inline(always)]
    fn enter(&mut self, event: &Event, thread: u32, time: Nanos, journal: &mut Journal) {
        let Event { address, size, pool, kind, .. } = *event;
        let mut step = Step { ledger: self, journal, time, thread };
        let kind_at = |step: &Step| step.ledger.blocks.get(key(pool, address)).map(|live| live.kind);
        match kind {
            _ if matches!(pool, Pool::Private(_)) => step.change_private_segment(event),
            Kind::Alloc | Kind::Free if matches!(pool, Pool::CudaTensor(_)) && !step.ledger.private.is_empty() => {
                step.change_tensor_near_private_segments(event);
            }
            Kind::Alloc | Kind::Object | Kind::MimallocObject => step.allocate(event),
            Kind::Free | Kind::ObjectFreed => {
                if let Some(freed) = &mut step.ledger.freed_lately {
                    freed.insert(key(pool, address));
                }
                step.free(key(pool, address));
                if pool == Pool::Pinned {
                    step.unregister(address);
                }
            }
            Kind::Shared if kind_at(&step).is_none() => step.allocate(event),
            Kind::Unshared if kind_at(&step) == Some(Kind::Shared) => step.free(key(pool, address)),
            Kind::Mapped | Kind::ArenaMapped => {
                step.unmap(address, size);
                step.allocate(event);
            }
            Kind::Unmapped => step.unmap(address, size),
            Kind::Touched => step.ledger.set_resident(address, size, time),
            Kind::Resizing | Kind::Remapping => step.begin_resize(event),
            Kind::Resized | Kind::NotResized | Kind::Remapped => step.end_resize(event),
            Kind::Registered => step.register(event),
            Kind::Moved => {
                if let Some(live) = step.take(key(pool, address)) {
                    step.put(size, live);
                }
            }
            _ => {}
        }
    }

    pub fn await_earlier_blocks(&mut self) {
        self.freed_lately = Some(FxHashSet::default());
    }

    pub fn stop_awaiting_earlier_blocks(&mut self) {
        self.freed_lately = None;
    }

    pub fn has_never_met(&self, pool: Pool, address: Address) -> bool {
        let key = key(pool, address);
        self.blocks.get(key).is_none() && self.freed_lately.as_ref().is_some_and(|freed| !freed.contains(&key))
    }

    /// Writes out the hidden blocks that were born by `cutoff`, or the first `most` that it meets of them.
    pub fn reveal(&mut self, cutoff: Nanos, most: usize, journal: &mut Journal) {
        let is_short = self.hidden.min(most) <= MOST_SORTED;
        let due = self.blocks.iter_mut().filter(|(_, live)| !live.revealed && live.time <= cutoff).take(most);
        let write = |(key, live): (u64, &mut Live)| {
            reveal(key & ADDRESS_BITS, live, &self.accounts, journal);
            self.hidden -= 1;
        };
        if !is_short {
            return due.for_each(write);
        }
        let mut due = Vec::from_iter(due);
        due.sort_by_cached_key(|(_, live)| live.time);
        due.into_iter().for_each(write);
    }

    pub fn measure_reservations(&mut self, time: Nanos, insist: bool) {
        if let Some(addresses) = self.reservations.due(time, insist) {
            let began = clock::on_this_thread();
            let untouched = addresses.into_iter().filter_map(|address| self.measure(address, time)).sum();
            self.reservations.measured(time, began, untouched);
        }
    }

    /// Returns how much of the reservation is not in memory.
    fn measure(&mut self, address: Address, time: Nanos) -> Option<Bytes> {
        let size = self.blocks.get(address)?.size;
        let resident = pages::resident(address, size)?;
        self.set_resident(address, resident, time);
        Some(size.saturating_sub(resident))
    }

    fn set_resident(&mut self, address: Address, bytes: Bytes, time: Nanos) {
        let Some(&old) = self.blocks.get(address).filter(|live| live.kind == Kind::Reserved) else { return };
        let own = self.reservations.share(address, bytes, old.balance().bytes, &mut self.accounts, time);
        let new = Live { detail: (own >> 10) as u32, ..old };
        if new.detail != old.detail {
            self.blocks.insert(address, new.account, new);
            self.accounts.subtract(old.account, old.balance());
            self.accounts.add(new.account, new.balance(), time, false);
            self.accounts.settle(new.account);
        }
    }

    /// When objects are no longer sampled their frees go unseen, so the samples must not stay. The arenas
    /// that they stood for count in their place, each under the stack of the oldest sample in it.
    pub fn forget_objects(&mut self, time: Nanos, journal: &mut Journal) {
        let objects = self.blocks.iter().filter(|(_, live)| live.kind == Kind::Object);
        let objects: BTreeMap<u64, (Nanos, AccountId)> =
            objects.map(|(key, live)| (key, (live.time, live.account))).collect();
        let hidden = self.blocks.iter().filter(|(_, live)| self.accounts.account(live.account).pool == Pool::Arena);
        let heir = |(key, live): (u64, &Live)| {
            let oldest = objects.range(key..key + live.size).map(|(_, sample)| sample).min();
            (key, self.accounts.account(oldest.map_or(live.account, |sample| sample.1)).stack)
        };
        let arenas: Vec<_> = hidden.map(heir).collect();
        let mut step = Step { ledger: self, journal, time, thread: 0 };
        for (key, stack) in arenas {
            step.reopen(key, stack, Pool::UnsampledArena, 0);
        }
        for key in objects.into_keys() {
            tracked::remove(key as usize | 1);
            let Some(live) = step.take(key) else { continue };
            step.ledger.end_life(&live, true);
            step.ledger.accounts.settle(live.account);
        }
    }

    /// The host memory that the hooks know of. Samples of objects lie in arenas, which are counted whole.
    pub fn host_bytes(&self) -> Bytes {
        let spaces = [Space::Heap, Space::Arenas, Space::Cpu, Space::Pinned];
        let blocks = spaces.map(|space| self.accounts.bytes_in(space)).iter().sum::<Bytes>();
        blocks.saturating_sub(self.object_bytes) + self.kept_by_pools_on_host()
    }

    /// Takes a block out of its account, and leaves the floor to be settled.
    #[inline(always)]
    fn end_life(&mut self, live: &Live, is_unwatched: bool) {
        let balance = live.balance();
        self.accounts.subtract(live.account, balance);
        // A reservation's pages were touched at any time since it was mapped, so its age says nothing of them.
        if self.deaths.saw_alive(live.time) && live.kind != Kind::Reserved {
            self.deaths.add(live.account, live.time, balance, is_unwatched);
        }
    }
}

#[inline(always)]
fn reveal(address: Address, live: &mut Live, accounts: &Accounts, journal: &mut Journal) {
    let Live { size, time, thread, .. } = *live;
    let account = accounts.account(live.account);
    journal.block(BlockEvent::Alloc(Block { time, thread, account, address, size, weight: live.balance().bytes }));
    live.revealed = true;
}

#[cold]
fn reserved_at(address: Address, live: Live) -> Live {
    Live { kind: Kind::Reserved, detail: (pages::resident(address, live.size).unwrap_or(0) >> 10) as u32, ..live }
}

/// The ledger while it applies one event.
struct Step<'a> {
    ledger: &'a mut Ledger,
    journal: &'a mut Journal,
    time: Nanos,
    thread: u32,
}

impl Step<'_> {
    /// Enters a block in the tables, and not in its account.
    #[inline(always)]
    fn put(&mut self, address: Address, mut live: Live) {
        let account = self.ledger.accounts.account(live.account);
        let key = key(account.pool, address);
        live.revealed = self.journal.writes_every_block;
        if let Some(missed) = self.ledger.blocks.insert(key, live.account, live) {
            // Its free went round the hooks.
            self.removed(key, &missed);
            self.ledger.end_life(&missed, false);
        }
        if live.revealed {
            reveal(address, &mut live, &self.ledger.accounts, self.journal);
        }
        self.ledger.libraries.add(key, account.pool, &live);
        self.ledger.hidden += usize::from(!live.revealed);
        self.ledger.live_samples += usize::from(live.precision.0 > Precision::EARLY.0);
        match live.kind {
            Kind::Object => {
                self.ledger.object_bytes += live.balance().bytes;
                self.ledger.object_count += live.balance().count;
            }
            Kind::Mapped | Kind::ArenaMapped | Kind::Remapped => drop(self.ledger.mappings.insert(address)),
            Kind::Reserved => {
                self.ledger.mappings.insert(address);
                // Where a pool's blocks are known, there is no need to guess who filled its segments.
                let maker = if account.pool.library_pool().is_some() { StackId::NONE } else { account.stack };
                self.ledger.reservations.add(address, maker);
            }
            _ => {}
        }
    }

    /// Takes a block out of the tables, and not out of its account.
    #[inline(always)]
    fn take(&mut self, key: u64) -> Option<Live> {
        let live = self.ledger.blocks.remove(key)?;
        self.removed(key, &live);
        Some(live)
    }

    #[inline(always)]
    fn removed(&mut self, key: u64, live: &Live) {
        if live.revealed {
            let pool = self.ledger.accounts.account(live.account).pool;
            self.journal.block(BlockEvent::Free { time: self.time, pool, address: key & ADDRESS_BITS });
        }
        self.ledger.libraries.remove(key, live, &self.ledger.accounts);
        self.ledger.hidden -= usize::from(!live.revealed);
        self.ledger.live_samples -= usize::from(live.precision.0 > Precision::EARLY.0);
        match live.kind {
            Kind::Object => {
                self.ledger.object_bytes -= live.balance().bytes;
                self.ledger.object_count -= live.balance().count;
            }
            Kind::Mapped | Kind::ArenaMapped | Kind::Remapped => drop(self.ledger.mappings.remove(&key)),
            Kind::Reserved => {
                self.ledger.mappings.remove(&key);
                self.ledger.reservations.remove(key, &mut self.ledger.accounts);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn allocate(&mut self, event: &Event) {
        let Event { size, kind, .. } = *event;
        let account = self.ledger.accounts.open(event.stack, event.pool);
        let mut live = Live::of(event, account, self.thread, self.time);
        if event.pool.is_tensor() {
            self.ledger.note_tensor(&mut live);
        } else if size >= reservations::LEAST_BYTES
            && (matches!(kind, Kind::Mapped | Kind::Remapped) || libraries::is_host_segment(event.pool))
        {
            live = reserved_at(event.address, live);
        }
        self.put(event.address, live);
        if let Pool::CudaTensor(device) = event.pool {
            self.promote_to_segment(event.address, device);
        }
        self.ledger.accounts.add(account, live.balance(), self.time, true);
    }

    /// Memory that tensors are carved from is a segment, whoever allocated it. The first lies at its start.
    #[inline]
    fn promote_to_segment(&mut self, address: Address, device: u8) {
        let key = key(Pool::Direct(device), address);
        let stack_if_direct = |live: &Live| {
            let account = self.ledger.accounts.account(live.account);
            matches!(account.pool, Pool::Direct(_) | Pool::Managed(_) | Pool::Pooled(_)).then_some(account.stack)
        };
        if let Some(stack) = self.ledger.blocks.get(key).and_then(stack_if_direct) {
            self.reopen(key, stack, Pool::Segment(device), 0);
        }
    }

    /// Puts a block under another account, or changes its size.
    #[cold]
    fn reopen(&mut self, key: u64, stack: StackId, pool: Pool, growth: i64) {
        let Some(old) = self.take(key) else { return };
        let new = Live {
            account: self.ledger.accounts.open(stack, pool),
            size: old.size.saturating_add_signed(growth),
            ..old
        };
        self.put(key & ADDRESS_BITS, new);
        self.ledger.accounts.subtract(old.account, old.balance());
        self.ledger.accounts.add(new.account, new.balance(), self.time, false);
        self.ledger.accounts.settle(old.account);
    }

    #[inline(always)]
    fn free(&mut self, key: u64) {
        if let Some(live) = self.take(key) {
            self.ledger.end_life(&live, false);
            self.ledger.accounts.settle(live.account);
            let pool = self.ledger.accounts.account(live.account).pool;
            if pool.is_tensor() {
                self.ledger.note_freed_tensor(&live);
            } else if matches!(pool, Pool::LibrarySegment(_)) {
                self.free_library_blocks(key & ADDRESS_BITS, live.size);
            }
        }
    }

    /// Leaves the floor to be settled.
    fn set_idle(&mut self, Idle { address, bytes, account }: &Idle) {
        if let Some(old) = self.take(key(Pool::Private(0), *address)) {
            self.ledger.accounts.subtract(old.account, old.balance());
        }
        if *bytes > 0 {
            let (time, thread, precision) = (self.time, self.thread, Precision::EXACT);
            let live = Live {
                size: *bytes,
                time,
                account: *account,
                thread,
                detail: 0,
                precision,
                kind: Kind::Alloc,
                revealed: false,
            };
            self.put(*address, live);
            self.ledger.accounts.add(*account, live.balance(), time, false);
        }
    }

    #[cold]
    fn change_private_segment(&mut self, event: &Event) {
        if event.kind == Kind::Alloc {
            let account = self.ledger.accounts.open(event.stack, event.pool);
            let idle = self.ledger.private.hold(event.address, event.size, account);
            self.set_idle(&idle);
        } else {
            self.ledger.private.release(event.address);
            self.free(key(event.pool, event.address));
        }
    }

    /// Bytes leave one account before they enter the other, so that they make neither a peak nor a floor.
    #[inline(never)]
    fn change_tensor_near_private_segments(&mut self, event: &Event) {
        let ended = self.take(key(event.pool, event.address));
        let mut idle = Vec::new();
        if let Some(tensor) = ended {
            self.ledger.end_life(&tensor, false);
            self.ledger.note_freed_tensor(&tensor);
            idle = self.ledger.private.occupy(event.address, tensor.size, false);
        }
        if event.kind == Kind::Alloc {
            idle.extend(self.ledger.private.occupy(event.address, event.size, true));
        }
        idle.iter().for_each(|idle| self.set_idle(idle));
        if event.kind == Kind::Alloc {
            self.allocate(event);
        }
        for account in idle.iter().map(|idle| idle.account).chain(ended.map(|tensor| tensor.account)) {
            self.ledger.accounts.settle(account);
        }
    }

    fn unmap(&mut self, start: Address, length: Bytes) {
        self.free_library_blocks(start, length);
        let end = start.saturating_add(length);
        let reaches = |at: &&Address| self.ledger.blocks.get(**at).is_some_and(|live| **at + live.size > start);
        let overlapping: Vec<Address> = self.ledger.mappings.range(..end).rev().take_while(reaches).copied().collect();
        for address in overlapping {
            let Some(whole) = self.take(address) else { continue };
            if start <= address && address + whole.size <= end {
                self.ledger.end_life(&whole, false);
            } else {
                self.ledger.accounts.subtract(whole.account, whole.balance());
            }
            for rest in [address..start, end..address + whole.size].into_iter().filter(|rest| !rest.is_empty()) {
                let live = Live { size: rest.end - rest.start, ..whole };
                let live = if live.kind == Kind::Reserved { reserved_at(rest.start, live) } else { live };
                self.put(rest.start, live);
                self.ledger.accounts.add(live.account, live.balance(), self.time, false);
            }
            self.ledger.accounts.settle(whole.account);
        }
    }

    fn begin_resize(&mut self, event: &Event) {
        if let Some(live) = self.take(key(event.pool, event.address)) {
            // `mremap` of only the start of a mapping leaves the rest where it is.
            let size = if event.kind == Kind::Remapping { event.size.min(live.size) } else { live.size };
            if size < live.size {
                self.put(event.address + size, Live { size: live.size - size, detail: 0, ..live });
            }
            self.ledger.resizing.insert((self.thread, key(event.pool, 0)), (event.address, Live { size, ..live }));
        }
    }

    fn end_resize(&mut self, event: &Event) {
        let old = self.ledger.resizing.remove(&(self.thread, key(event.pool, 0)));
        match (event.kind, old) {
            (Kind::NotResized, Some((address, live))) => return self.put(address, live),
            // A mapping that was not counted, such as a file's, stays so.
            (Kind::NotResized | Kind::Remapped, None) => return,
            (_, Some((_, live))) => self.ledger.end_life(&live, false),
            (_, None) => {}
        }
        if event.address != 0 {
            self.allocate(event);
        }
        if let Some((_, live)) = old {
            self.ledger.accounts.settle(live.account);
        }
    }

    /// A byte is in one space, so registered bytes leave the block that they lie in.
    fn register(&mut self, event: &Event) {
        let holds = |(key, live): &(u64, &Live)| {
            let start = *key & ADDRESS_BITS;
            *key >> 60 <= 1 && live.precision == Precision::EXACT && (start..start + live.size).contains(&event.address)
        };
        let at_start = [Pool::CpuTensor, Pool::Heap].map(|pool| key(pool, event.address));
        let host = at_start
            .into_iter()
            .filter_map(|key| Some((key, self.ledger.blocks.get(key)?)))
            .chain(self.ledger.blocks.iter())
            .find(holds);
        if let Some((key, live)) = host.map(|(key, &live)| (key, live)) {
            let (account, moved) = (self.ledger.accounts.account(live.account), event.size.min(live.size));
            self.reopen(key, account.stack, account.pool, -(moved as i64));
            self.ledger.registered.insert(event.address, (key, moved));
        }
        self.allocate(event);
    }

    fn unregister(&mut self, address: Address) {
        if let Some((key, moved)) = self.ledger.registered.remove(&address)
            && let Some(account) = self.ledger.blocks.get(key).map(|live| self.ledger.accounts.account(live.account))
        {
            self.reopen(key, account.stack, account.pool, moved as i64);
        }
    }
}
