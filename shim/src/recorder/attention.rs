//! Where to spend effort: how finely to sample, whether to sample Python's objects, and when growth
//! calls for a census. Nothing here is a verdict; it only decides what the trace will be able to show.

use super::objects::ObjectWatch;
use crate::capture::sampler::{COARSEST, FINER_IF_FRESH, FINEST, INTERVAL, MOST_FINER};
use crate::capture::stack;
use crate::state::{config, event::Precision};
use crate::sys::clock::SECOND;
use leakline_trace::outlook::Crest;
use leakline_trace::{Account, Bytes, Checkpoint, Nanos, Pool, Row, Space, VARIANCE_UNIT};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::Ordering::Relaxed;

/// Samples a second, at a few microseconds each. A heap that keeps growing gets several times more.
const SAMPLE_RATE: f64 = 500.0;
const CLOSER_LOOK: f64 = 4.0;
const SAMPLE_BURST: f64 = 4000.0;
/// The first loops each start with a full allowance, or a busy set-up would blind a short run.
pub const FRESH_STARTS: u64 = 32;
/// Past this many live samples, each as many again halves the finest sampling allowed.
const LIVE_SAMPLES: usize = 12_000;

const LEAST_RISES: u32 = 4;
/// A climb has stopped once there has been time for so many more of its rises.
const STOPPED_AFTER_RISES: u64 = 8;
/// New growth below this part of a known leak is not worth a long pause.
const CRUMB: Bytes = 16;
/// More than one of Python's free lists can hold: nothing owns those as they fill.
pub const WIDE_SEARCH_BYTES: Bytes = 448 << 10;
/// A peak that has climbed by less calls for no census.
const CLIMBING_PEAK: Bytes = 8 << 20;
/// One call that loads or compiles something is over by then.
const LONGER_THAN_A_CALL: Nanos = 2 * SECOND;

/// Counts how often a floor has reached a new height.
#[derive(Clone, Copy, Default)]
struct Climb {
    first: Bytes,
    highest: Bytes,
    /// The standard deviation of its samples.
    chance: Bytes,
    rises: u32,
    /// When the first and the last came.
    span: (Nanos, Nanos),
    /// The same by the numbers of their checkpoints.
    checkpoints: (u64, u64),
    /// Those that came as a loop turned.
    looped_rises: u32,
    /// Its rises and growth at the last census.
    at_census: (u32, Bytes),
    /// How much it had grown by the last search of everything.
    searched_at: Bytes,
    /// A census has found an owner for most of it.
    was_owned: bool,
    /// The latest floor, and the highest one that it has fallen back to from a climb.
    latest: Bytes,
    bottom: Bytes,
}

impl Climb {
    fn observe(&mut self, floor: Bytes, time: Nanos) -> bool {
        let rose = floor > self.highest;
        if rose {
            if self.rises == 0 {
                (self.first, self.span.0) = (floor, time);
            }
            (self.highest, self.rises, self.span.1) = (floor, self.rises + 1, time);
        }
        rose
    }

    /// Whether a climb has just ended well above where the last one did. What stayed may be a leak, and a census
    /// tells its holder best now that the rest is gone.
    fn falls_to_higher_bottom(&mut self, floor: Bytes) -> bool {
        let has_fallen = floor < std::mem::replace(&mut self.latest, floor) / 2 && self.rises >= 3 * LEAST_RISES;
        let is_higher = has_fallen && floor > self.bottom.max(self.first) * 2 + 3 * self.chance;
        self.bottom = if is_higher { floor } else { self.bottom };
        is_higher
    }

    fn grown(&self) -> Bytes {
        self.highest - self.first
    }

    /// Whether it has been level for far longer than it used to be between rises, as a dataset is once it has been loaded.
    /// This goes by checkpoints, as time also passes while the program is held up.
    fn has_stopped(&self, checkpoints: u64) -> bool {
        let (began, last) = self.checkpoints;
        (checkpoints - last) * u64::from(self.rises) > STOPPED_AFTER_RISES * (last - began + 1)
    }

    /// Whether it is more than the work of one call. `end` is the time, if there will be no later census.
    fn persists(&self, end: Option<Nanos>) -> bool {
        let ((began, last), was_seen) = (self.span, self.at_census.0 > 0);
        match end {
            // What had an owner may be garbage by the end, as the variables of `main()` are.
            Some(_) if self.searched_at > 0 || self.was_owned => false,
            Some(end) => self.looped_rises >= LEAST_RISES || end.saturating_sub(last) < last - began,
            None if self.rises == self.at_census.0 => false,
            None if was_seen => self.looped_rises >= LEAST_RISES || last - began >= LONGER_THAN_A_CALL,
            None => self.looped_rises >= 2 * LEAST_RISES,
        }
    }

    fn wants_census(&self, least_rises: u32, least_bytes: Bytes) -> Urge {
        match self.at_census {
            _ if self.rises < least_rises || self.grown() < least_bytes => Urge::None,
            (rises, _) if rises < 3 * least_rises && self.rises >= 3 * rises => Urge::First,
            (rises, grown) if rises >= 3 * least_rises && self.grown() >= grown + grown / 2 => Urge::Again,
            _ => Urge::None,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urge {
    #[default]
    None,
    Again,
    /// Growth that no census has had a good look at.
    First,
}

#[derive(Default)]
pub struct Attention {
    accounts: FxHashMap<Account, Climb>,
    checkpoints: u64,
    heap: Climb,
    /// The highest that any account has reached above its floor since a loop began.
    crest: Climb,
    heap_rose: Option<Nanos>,
    /// The most that any account has grown which a census has had a good look at.
    largest_known: Bytes,
    /// How much the small objects without an owner had grown by the last search of everything.
    objects_searched_at: Bytes,
    pub urge: Urge,
    samples_spent: f64,
    /// Objects at fresh addresses have an allowance of their own, which churn does not use up.
    fresh_samples_spent: f64,
    adjusted: Nanos,
    loops_seen: u64,
    pub objects: ObjectWatch,
    /// The length of each very long container at the last census, by its address.
    pub long_containers: FxHashMap<usize, usize>,
}

impl Attention {
    pub fn sampled(&mut self, precision: Precision, is_object: bool) {
        let is_fresh = is_object && precision.0 < INTERVAL.load(Relaxed);
        *if is_fresh { &mut self.fresh_samples_spent } else { &mut self.samples_spent } += 1.0;
    }

    pub fn checkpoint(&mut self, checkpoint: &Checkpoint, looping: bool) {
        self.checkpoints += 1;
        let has_holders = |pool: Pool| !matches!(pool.space(), Space::Arenas | Space::LibrarySegments);
        let counts =
            |row: &&Row| row.floor > 0 && has_holders(row.account.pool) && !stack::is_import(row.account.stack);
        for row in checkpoint.rows.iter().filter(counts) {
            let climb = self.accounts.entry(row.account).or_default();
            // A few samples in a row happen by chance.
            climb.chance = (row.balance.variance as f64 * VARIANCE_UNIT).sqrt() as Bytes;
            let least_bytes = climb.chance * 3;
            if climb.falls_to_higher_bottom(row.floor) {
                self.urge = Urge::First;
            }
            if climb.observe(row.floor, checkpoint.time) {
                climb.checkpoints =
                    (if climb.rises == 1 { self.checkpoints } else { climb.checkpoints.0 }, self.checkpoints);
                climb.looped_rises += u32::from(!checkpoint.turns.is_empty() || checkpoint.steps > 0);
                if climb.at_census.0 >= 3 * LEAST_RISES {
                    self.largest_known = self.largest_known.max(climb.grown());
                }
                let most = if climb.grown() < self.largest_known / CRUMB { Urge::Again } else { Urge::First };
                // A look that found no owner, and did not go on to the libraries, was no good look.
                let is_sought = !climb.was_owned
                    && climb.searched_at == 0
                    && climb.grown() >= WIDE_SEARCH_BYTES.max(self.largest_known / 2);
                let urge = climb.wants_census(LEAST_RISES, least_bytes.max(2 << 10));
                self.urge = self.urge.max(if is_sought && urge == Urge::Again { Urge::First } else { urge.min(most) });
            }
        }
        // Growth spread thinly over many stacks shows only in their sum.
        if let Some((_, level)) = checkpoint.levels.iter().find(|(space, _)| *space == Space::Heap && looping)
            && self.heap.observe(level.floor, checkpoint.time)
        {
            self.heap_rose = (self.heap.rises >= 8).then_some(checkpoint.time);
            self.urge = self.urge.max(self.heap.wants_census(32, 256 << 10).min(Urge::Again));
        }
    }

    /// A peak that climbs lifts no floor, but a census may find the container that grows behind it.
    pub fn crests(&mut self, crests: &[Crest], time: Nanos, looping: bool) {
        let is_transient =
            |crest: &&Crest| self.accounts.get(&crest.account).is_none_or(|climb| climb.latest < crest.bytes / 2);
        let highest = crests.iter().filter(is_transient).map(|crest| crest.bytes).max().filter(|_| looping);
        if highest.is_some_and(|bytes| self.crest.observe(bytes, time)) {
            self.urge = self.urge.max(self.crest.wants_census(LEAST_RISES, CLIMBING_PEAK));
        }
    }

    pub fn accounts_once_owned(&self) -> FxHashSet<Account> {
        self.accounts.iter().filter(|(_, climb)| climb.was_owned).map(|(&account, _)| account).collect()
    }

    pub fn gain_since_census(&self, account: &Account) -> Bytes {
        self.accounts.get(account).map_or(0, |climb| climb.grown() - climb.at_census.1)
    }

    /// Whether any of these has kept rising since the last census, still is, and has grown by `least`.
    pub fn any_climbs(&self, accounts: &[Account], least: Bytes) -> bool {
        let climbs = |climb: &Climb| {
            !climb.has_stopped(self.checkpoints)
                && climb.rises >= climb.at_census.0 + LEAST_RISES / 2
                && climb.rises >= LEAST_RISES
                && climb.grown() >= least
        };
        accounts.iter().filter_map(|account| self.accounts.get(account)).any(climbs)
    }

    /// Whether any of these has grown enough for a search of everything, which it gets again each
    /// time it has grown fourfold. Small objects come from many stacks, so the accounts `of_objects` count together.
    pub fn wants_wider_search(
        &mut self,
        unowned: &[Account],
        of_objects: &FxHashSet<Account>,
        end: Option<Nanos>,
    ) -> bool {
        let goes_on = |climb: &&Climb| end.is_some() || !climb.has_stopped(self.checkpoints);
        let is_due = |account: &Account| {
            let least = if account.pool.space() == Space::Heap { WIDE_SEARCH_BYTES } else { 16 << 10 };
            self.accounts.get(account).filter(goes_on).is_some_and(|climb| {
                climb.rises >= 2 * LEAST_RISES
                    && climb.persists(end)
                    && climb.grown() >= (least + 2 * climb.chance).max(climb.searched_at.saturating_mul(4))
            })
        };
        // The small blocks that an operator makes beside its result go with that, if it is known who holds it.
        let is_held = |account: &&Account| account.pool.is_tensor() && !unowned.contains(account);
        let line = |account: &Account| stack::table::stack(account.stack).python;
        let is_companion = |account: &Account| {
            let mut held = self.accounts.iter().filter(|(other, _)| is_held(other) && line(other) == line(account));
            account.pool == Pool::Heap && held.any(|(_, climb)| climb.rises >= 2 * LEAST_RISES)
        };
        let small = unowned
            .iter()
            .filter(|account| of_objects.contains(account))
            .filter_map(|account| self.accounts.get(account));
        let rising = small
            .filter(|climb| climb.looped_rises >= LEAST_RISES / 2 && !climb.was_owned && climb.latest > climb.first);
        let objects_grown: Bytes = rising.map(Climb::grown).sum();
        // Small objects may fill several free lists, which is no reason to hold a running program up.
        let least_of_objects = if end.is_some() { WIDE_SEARCH_BYTES } else { 2 * WIDE_SEARCH_BYTES };
        let wanted = objects_grown >= least_of_objects.max(self.objects_searched_at.saturating_mul(4))
            || unowned.iter().any(|account| is_due(account) && !is_companion(account));
        let unowned = FxHashSet::from_iter(unowned);
        for (account, climb) in &mut self.accounts {
            climb.was_owned |= climb.latest > climb.first && !unowned.contains(account);
            climb.searched_at = if wanted { climb.grown() } else { climb.searched_at };
        }
        self.objects_searched_at = if wanted { objects_grown } else { self.objects_searched_at };
        wanted
    }

    /// A search of everything that ran out of time would do so again once the same growth has gone on.
    pub fn wide_search_fell_short(&mut self) {
        let searched = self.accounts.values_mut().filter(|climb| climb.searched_at >= WIDE_SEARCH_BYTES);
        searched.for_each(|climb| climb.searched_at = Bytes::MAX);
    }

    pub fn census_taken(&mut self) {
        self.urge = Urge::None;
        self.accounts
            .values_mut()
            .chain([&mut self.heap, &mut self.crest])
            .for_each(|climb| climb.at_census = (climb.rises, climb.grown()));
    }

    pub fn notice_loops(&mut self, found: u64) {
        if std::mem::replace(&mut self.loops_seen, found) < found && found <= FRESH_STARTS {
            (self.samples_spent, self.fresh_samples_spent) = (0.0, 0.0);
        }
    }

    /// The interval follows how much of the allowance of samples is spent, and so finds its own level.
    pub fn adjust_sampling(&mut self, now: Nanos, live_samples: usize, squeezed: bool) {
        let seconds = now.saturating_sub(std::mem::replace(&mut self.adjusted, now)) as f64 / SECOND as f64;
        let growing = self.heap_rose.is_some_and(|then| now < then + 2 * SECOND);
        let refill = seconds * SAMPLE_RATE * if growing { CLOSER_LOOK } else { 1.0 };
        let interval = |spent: &mut f64| {
            *spent = (*spent - refill).clamp(0.0, SAMPLE_BURST);
            let steps = (*spent / SAMPLE_BURST * f64::from(COARSEST - FINEST)).round() as usize;
            // Exact mode samples only Python's objects, and must not miss their leak to save time.
            let (finest, steps) = if config::get().exact { (FINEST - 1, 0) } else { (FINEST, steps) };
            let coarser = if squeezed { usize::MAX } else { steps.max(live_samples / LIVE_SAMPLES) };
            finest + coarser.min((COARSEST - finest).into()) as u8
        };
        let (usual, fresh) = (interval(&mut self.samples_spent), interval(&mut self.fresh_samples_spent));
        INTERVAL.store(usual, Relaxed);
        FINER_IF_FRESH.store(usual.saturating_sub(fresh).min(MOST_FINER), Relaxed);
    }
}
