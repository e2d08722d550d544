//! Running totals for each stack and pool: what is live, its floor, and what was live at the peak.
//! Each event costs the same however many accounts there are.

use leakline_trace::outlook::Crest;
use leakline_trace::{Account, Balance, Bytes, Level, Nanos, Peak, Pool, Row, Space, StackId, Total};

pub type AccountId = u32;

const LEAST_SURGE: Bytes = 4 << 20;
/// An account's highest balance is written once it is this far above its floor, and again for each such rise.
const LEAST_CREST: Bytes = 256 << 10;
const CREST_RISE: Bytes = 16 << 10;

struct Entry {
    account: Account,
    space: u16,
    changed: bool,
    /// The next account of the same stack.
    sibling: Option<AccountId>,
    balance: Balance,
    floor: Bytes,
    /// The balance at its space's peak number `peak_seen`, saved at the first change after that peak.
    at_peak: Balance,
    peak_seen: u64,
    allocated: (u64, Bytes),
    written: (Balance, Bytes),
    written_peak: Balance,
    /// The most that its space has held just after one of its allocations, and how much of that is written.
    high: (Bytes, Bytes),
    /// Its own highest balance, and the bytes of that which are written.
    crest: (Balance, Bytes),
}

struct SpaceEntry {
    space: Space,
    level: Level,
    written: Level,
    blocks: u64,
    peak: Bytes,
    peak_time: Nanos,
    /// A peak above this is a surge.
    calm: Bytes,
    peaks: u64,
    written_peaks: u64,
}

#[derive(Default)]
pub struct Accounts {
    entries: Vec<Entry>,
    by_stack: Vec<Option<AccountId>>,
    spaces: Vec<SpaceEntry>,
    changed: Vec<AccountId>,
    /// Some space has far outgrown the peak that it had at the last checkpoint.
    pub has_surged: bool,
}

impl Accounts {
    #[inline(always)]
    pub fn open(&mut self, stack: StackId, pool: Pool) -> AccountId {
        let first = self.by_stack.get(stack.index()).copied().flatten();
        let mut siblings = std::iter::successors(first, |&id| self.entries[id as usize].sibling);
        siblings
            .find(|&id| self.account(id).pool == pool)
            .unwrap_or_else(|| self.create(Account { stack, pool }, first))
    }

    #[cold]
    fn create(&mut self, account: Account, sibling: Option<AccountId>) -> AccountId {
        let (space, level, none) = (account.pool.space(), Level::default(), Balance::default());
        let index = self.spaces.iter().position(|entry| entry.space == space).unwrap_or_else(|| {
            self.spaces.push(SpaceEntry {
                space,
                level,
                written: level,
                blocks: 0,
                peak: 0,
                peak_time: 0,
                calm: LEAST_SURGE,
                peaks: 0,
                written_peaks: 0,
            });
            self.spaces.len() - 1
        });
        let id = self.entries.len() as AccountId;
        self.entries.push(Entry {
            account,
            space: index as u16,
            changed: false,
            sibling,
            balance: none,
            floor: 0,
            at_peak: none,
            peak_seen: 0,
            allocated: (0, 0),
            written: (none, 0),
            written_peak: none,
            high: (0, 0),
            crest: (none, 0),
        });
        self.by_stack.resize(self.by_stack.len().max(account.stack.index() + 1), None);
        self.by_stack[account.stack.index()] = Some(id);
        id
    }

    #[inline]
    pub fn account(&self, id: AccountId) -> Account {
        self.entries[id as usize].account
    }

    /// Its balance now, and at the last checkpoint.
    pub fn balance_and_written(&self, id: AccountId) -> (Balance, Balance) {
        let entry = &self.entries[id as usize];
        (entry.balance, entry.written.0)
    }

    /// In the order of their ids.
    pub fn balances(&self) -> impl Iterator<Item = (Account, Balance)> {
        self.entries.iter().map(|entry| (entry.account, entry.balance))
    }

    pub fn has_used(&self, pool: Pool) -> bool {
        self.entries.iter().any(|entry| entry.account.pool == pool)
    }

    #[inline(always)]
    fn touch(&mut self, id: AccountId) -> (&mut Entry, &mut SpaceEntry) {
        let entry = &mut self.entries[id as usize];
        let space = &mut self.spaces[usize::from(entry.space)];
        if entry.peak_seen != space.peaks {
            (entry.at_peak, entry.peak_seen) = (entry.balance, space.peaks);
        }
        if !entry.changed {
            entry.changed = true;
            self.changed.push(id);
        }
        (entry, space)
    }

    /// `fresh` is false for bytes that only move from another account.
    #[inline(always)]
    pub fn add(&mut self, id: AccountId, amount: Balance, time: Nanos, fresh: bool) {
        let (entry, space) = self.touch(id);
        entry.balance.add(amount);
        if entry.balance.bytes > entry.crest.0.bytes {
            entry.crest.0 = entry.balance;
        }
        if fresh {
            entry.allocated = (entry.allocated.0 + amount.count, entry.allocated.1.saturating_add(amount.bytes));
            space.level.allocations += amount.count;
        }
        space.level.bytes += amount.bytes;
        space.blocks += amount.count;
        entry.high.0 = entry.high.0.max(space.level.bytes);
        space.level.ceiling = space.level.ceiling.max(space.level.bytes);
        if space.level.bytes > space.peak {
            (space.peak, space.peak_time, space.peaks) = (space.level.bytes, time, space.peaks + 1);
            let is_surge = space.peak > space.calm;
            self.has_surged |= is_surge;
        }
    }

    /// Leaves the floors to `settle`, so that the moment inside a `realloc` does not count as a fall.
    #[inline(always)]
    pub fn subtract(&mut self, id: AccountId, amount: Balance) {
        let (entry, space) = self.touch(id);
        entry.balance.subtract(amount);
        space.level.bytes = space.level.bytes.saturating_sub(amount.bytes);
        space.blocks = space.blocks.saturating_sub(amount.count);
    }

    #[inline(always)]
    pub fn settle(&mut self, id: AccountId) {
        let (entry, space) = self.touch(id);
        entry.floor = entry.floor.min(entry.balance.bytes);
        space.level.floor = space.level.floor.min(space.level.bytes);
    }

    pub fn has_changes(&self) -> bool {
        self.changed.iter().any(|&id| {
            let entry = &self.entries[id as usize];
            entry.written.0 != entry.balance || entry.floor < entry.written.1
        })
    }

    /// The rows and levels of a checkpoint taken now.
    pub fn changes(&self) -> (Vec<Row>, Vec<(Space, Level)>) {
        let row = |&id: &AccountId| {
            let Entry { account, balance, floor, written, .. } = self.entries[id as usize];
            (written != (balance, floor)).then_some(Row { account, balance, floor })
        };
        let levels = self.spaces.iter().filter(|entry| entry.level != entry.written);
        (self.changed.iter().filter_map(row).collect(), levels.map(|entry| (entry.space, entry.level)).collect())
    }

    /// Those that have risen since the last call. It must come before `commit`.
    pub fn take_crests(&mut self) -> Vec<Crest> {
        let take = |&id: &AccountId| {
            let Entry { account, floor, high, crest: (highest, written), .. } = &mut self.entries[id as usize];
            (highest.bytes >= (*floor + LEAST_CREST).max(*written + CREST_RISE)).then(|| {
                *written = highest.bytes;
                Crest { account: *account, bytes: highest.bytes, count: highest.count, space_bytes: high.0 }
            })
        };
        self.changed.iter().filter_map(take).collect()
    }

    /// Begins the next interval, once `changes` have been written.
    pub fn commit(&mut self) {
        self.has_surged = false;
        self.changed.retain(|&id| {
            let entry = &mut self.entries[id as usize];
            entry.written = (entry.balance, entry.floor);
            entry.changed = std::mem::replace(&mut entry.floor, entry.balance.bytes) != entry.balance.bytes;
            entry.changed
        });
        for entry in &mut self.spaces {
            entry.written = entry.level;
            entry.calm = entry.peak.saturating_add((entry.peak / 16).max(LEAST_SURGE));
            (entry.level.floor, entry.level.ceiling) = (entry.level.bytes, entry.level.bytes);
        }
    }

    /// The peaks that have moved since they were last committed.
    pub fn peaks(&mut self, commit: bool) -> Vec<Peak> {
        let moved = self.spaces.iter_mut().enumerate().filter(|(_, space)| space.peaks != space.written_peaks);
        let describe = |(index, space): (usize, &mut SpaceEntry)| {
            let mut rows = Vec::new();
            for entry in self.entries.iter_mut().filter(|entry| usize::from(entry.space) == index) {
                let balance = if entry.peak_seen == space.peaks { entry.at_peak } else { entry.balance };
                if balance != entry.written_peak {
                    rows.push((entry.account, balance));
                }
                if commit {
                    entry.written_peak = balance;
                }
            }
            if commit {
                space.written_peaks = space.peaks;
            }
            Peak { space: space.space, time: space.peak_time, bytes: space.peak, rows }
        };
        moved.map(describe).collect()
    }

    pub fn blocks_in(&self, space: Space) -> u64 {
        self.spaces.iter().find(|entry| entry.space == space).map_or(0, |entry| entry.blocks)
    }

    pub fn bytes_in(&self, space: Space) -> Bytes {
        self.spaces.iter().find(|entry| entry.space == space).map_or(0, |entry| entry.level.bytes)
    }

    pub fn bytes_of(&self, pool: Pool) -> Bytes {
        self.entries.iter().filter(|entry| entry.account.pool == pool).map(|entry| entry.balance.bytes).sum()
    }

    pub fn peak_times(&self) -> Vec<(Space, Nanos)> {
        self.spaces.iter().map(|entry| (entry.space, entry.peak_time)).collect()
    }

    /// The peaks of the spaces that tensors lie in, added up.
    pub fn tensor_peaks(&self) -> Bytes {
        let has_tensors =
            |entry: &&SpaceEntry| matches!(entry.space, Space::Cpu | Space::Cuda(_) | Space::Hip(_) | Space::Xpu(_));
        self.spaces.iter().filter(has_tensors).map(|entry| entry.peak).sum()
    }

    /// Those of tensors that have risen since the last call.
    pub fn take_highs(&mut self) -> Vec<(Account, Bytes)> {
        let risen =
            self.entries.iter_mut().filter(|entry| entry.account.pool.is_tensor() && entry.high.0 > entry.high.1);
        let take = |entry: &mut Entry| {
            entry.high.1 = entry.high.0;
            (entry.account, entry.high.0)
        };
        risen.map(take).collect()
    }

    pub fn take_totals(&mut self) -> Vec<Total> {
        let take = |entry: &mut Entry| {
            let (count, bytes) = std::mem::take(&mut entry.allocated);
            (count > 0).then_some(Total { account: entry.account, count, bytes })
        };
        self.entries.iter_mut().filter_map(take).collect()
    }
}
