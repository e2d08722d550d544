//! The recorded blocks whose holders are sought.

use super::memory::Address;
use crate::capture::stack;
use crate::cpython::{allocator, object::Object};
use crate::recorder::ledger::{Ledger, Live};
use crate::recorder::{self, earlier::Earlier};
use crate::state::event::Kind;
use crate::state::pools::POOLS;
use leakline_trace::{Account, Balance, Nanos, Pool, Space, StackId};
use rustc_hash::FxHashMap;

pub type TargetId = u32;

pub struct Target {
    pub address: usize,
    pub size: u64,
    pub account: Account,
    pub balance: Balance,
    pub born: Nanos,
    /// It is a sample of Python's small objects.
    pub is_object: bool,
}

/// An account with so many tensors that each becomes a target only when it is met. See `crowds`.
pub struct Crowd {
    /// The target that stands for all those that have not been met.
    pub unmet: TargetId,
    /// How many containers have been given a part of it by estimate.
    pub containers: u32,
    pub usual_size: u64,
}

pub struct Targets {
    /// The first `sorted` are in order of address. Adopted ones and those of crowds follow.
    pub all: Vec<Target>,
    sorted: usize,
    pub crowds: Vec<Crowd>,
    pub least_crowd: u64,
    pub has_library_blocks: bool,
    /// Given in the census that follows attaching.
    pub adopted: Option<Vec<Earlier>>,
    by_address: FxHashMap<usize, TargetId>,
    /// The idle parts of private pools, by the C++ graph or `MemPool` that keeps them.
    by_owner: FxHashMap<usize, Vec<TargetId>>,
    /// How far into a block the pointer to it may lead.
    guards: &'static [usize],
}

/// Keeps the idle part of a segment from being taken for the tensor at its start.
const IDLE: usize = 1 << 59;
/// Of the graphs that share one pool, so many are enough to find their container.
const MOST_OWNERS: usize = 16;

fn is_sought(Account { stack, pool }: Account) -> bool {
    let is_counted = !matches!(pool, Pool::Handle(_) | Pool::Asleep(_)) && pool.space() != Space::LibrarySegments;
    !stack::is_import(stack) && is_counted
}

impl Target {
    fn of(address: usize, account: Account, live: &Live) -> Target {
        let is_object = matches!(live.kind, Kind::Object | Kind::MimallocObject);
        Target { address, size: live.size, account, balance: live.balance(), born: live.time, is_object }
    }
}

impl Targets {
    /// Whether Python code has made anything larger than the interpreter's own odds and ends.
    pub fn are_worth_a_search(&self) -> bool {
        let in_python = self.all.iter().filter(|target| stack::table::stack(target.account.stack).python.0 != 0);
        let weight = |target: &Target| if target.account.pool == Pool::Heap { target.balance.bytes } else { 1 << 20 };
        in_python.map(weight).sum::<u64>() >= 32 << 10
    }

    pub fn of(ledger: &Ledger, least_crowd: u64) -> Targets {
        let is_crowd =
            |&(account, balance): &(Account, Balance)| account.pool.is_tensor() && balance.count >= least_crowd;
        // Where tensors are not reported, each segment is one.
        let mut has_tensors = FxHashMap::default();
        let mut is_listed = |own: (Account, Balance)| {
            is_sought(own.0)
                && !is_crowd(&own)
                && !matches!(own.0.pool, Pool::Segment(device)
                if *has_tensors.entry(device).or_insert_with(|| ledger.accounts.has_used(Pool::CudaTensor(device))))
        };
        let listed = Vec::from_iter(ledger.accounts.balances().map(&mut is_listed));
        let mut all = Vec::new();
        for (address, live) in
            ledger.blocks_of(|account| listed[account as usize]).filter(|(_, live)| live.kind != Kind::ArenaMapped)
        {
            let account = ledger.accounts.account(live.account);
            let idle = if matches!(account.pool, Pool::Private(_)) { IDLE } else { 0 };
            all.push(Target::of(address as usize | idle, account, live));
        }
        all.sort_unstable_by_key(|target| (target.address, target.size));
        let by_address = all.iter().zip(0..).map(|(target, id)| (target.address, id)).collect();
        let (pools, mut by_owner) = (POOLS.lock(), FxHashMap::<_, Vec<_>>::default());
        for (target, id) in all.iter().zip(0..).filter(|(target, _)| target.address & IDLE != 0) {
            for owner in pools.owners(target.address & !IDLE).take(MOST_OWNERS) {
                by_owner.entry(owner).or_default().push(id);
            }
        }
        let (sorted, mut crowds) = (all.len(), Vec::new());
        for (account, balance) in ledger.accounts.balances().filter(|own| is_crowd(own) && is_sought(own.0)) {
            crowds.push(Crowd {
                unmet: all.len() as TargetId,
                containers: 0,
                usual_size: balance.bytes / balance.count,
            });
            all.push(Target { address: 0, size: 0, account, balance, born: 0, is_object: false });
        }
        Targets {
            sorted,
            crowds,
            least_crowd,
            has_library_blocks: all.iter().any(|target| matches!(target.account.pool, Pool::LibraryBlock(_))),
            adopted: None,
            all,
            by_address,
            by_owner,
            guards: allocator::inner_offsets(),
        }
    }

    /// The tensor of a crowd that begins at an address.
    pub fn in_crowd(&mut self, address: Address) -> Option<TargetId> {
        self.crowds.first()?;
        if let Some(known) = self.at(address).filter(|&id| id as usize >= self.sorted) {
            return Some(known);
        }
        let look_up = |ledger: &Ledger| {
            self.crowds.iter().find_map(|crowd| {
                let account = self.all[crowd.unmet as usize].account;
                let live = ledger.block(account.pool, address.0 as u64)?;
                (ledger.accounts.account(live.account) == account)
                    .then(|| (crowd.unmet, Target::of(address.0, account, live)))
            })
        };
        let (unmet, mut target) = recorder::peek(|recorder| look_up(&recorder.ledger))??;
        // An estimate may have given its bytes away already.
        let unmet = &mut self.all[unmet as usize].balance;
        target.balance = Balance { bytes: target.size.min(unmet.bytes), count: unmet.count.min(1), variance: 0 };
        unmet.subtract(target.balance);
        self.by_address.insert(address.0, self.all.len() as TargetId);
        self.all.push(target);
        Some(self.all.len() as TargetId - 1)
    }

    /// Gives back to its crowd what an estimate has added to a tensor.
    pub fn stand_for_itself(&mut self, id: TargetId) {
        let Target { account, size, balance: mut extra, .. } = self.all[id as usize];
        if let Some(crowd) = self.crowds.iter().find(|crowd| self.all[crowd.unmet as usize].account == account) {
            extra.subtract(Balance { bytes: size, count: 1, variance: 0 });
            self.all[id as usize].balance.subtract(extra);
            self.all[crowd.unmet as usize].balance.add(extra);
        }
    }

    pub fn adopts(&self) -> bool {
        self.adopted.is_some()
    }

    pub fn has_guards(&self) -> bool {
        allocator::is_debugging()
    }

    pub fn adopt(&mut self, pool: Pool, Address(address): Address, size: u64) -> Option<TargetId> {
        let adopted = self.adopted.as_mut()?;
        Some(*self.by_address.entry(address).or_insert_with(|| {
            adopted.push(Earlier { pool, address, size });
            let (account, balance) =
                (Account { stack: StackId::NONE, pool }, Balance { bytes: size, count: 1, variance: 0 });
            self.all.push(Target { address, size, account, balance, born: 0, is_object: false });
            self.all.len() as TargetId - 1
        }))
    }

    #[inline]
    pub fn in_pool_of(&self, owner: Address) -> &[TargetId] {
        self.by_owner.get(&owner.0).map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn at(&self, address: Address) -> Option<TargetId> {
        self.by_address.get(&address.0).copied()
    }

    /// The block that begins `before` bytes before an address, and reaches it.
    #[inline]
    fn reaching(&self, address: usize, before: usize) -> Option<TargetId> {
        self.at(Address(address.checked_sub(before)?)).filter(|&id| self.all[id as usize].size > before as u64)
    }

    /// The block that a word in an object may point to.
    #[inline]
    pub fn of_buffer(&self, word: Address) -> Option<TargetId> {
        self.guards.iter().filter(|_| word.0 > 1 << 16).find_map(|&guard| self.reaching(word.0, guard))
    }

    /// The block of an object that may have up to `header` bytes of bookkeeping before it.
    #[inline]
    pub fn of_object(&self, object: Object, header: usize) -> Option<TargetId> {
        let most = header + self.guards[self.guards.len() - 1];
        (0..=most).step_by(16).find_map(|before| self.reaching(object.address(), before))
    }

    pub fn around(&self, Address(address): Address) -> Option<TargetId> {
        let index = self.all[..self.sorted].partition_point(|target| target.address <= address).checked_sub(1)?;
        (((address - self.all[index].address) as u64) < self.all[index].size).then_some(index as TargetId)
    }
}
