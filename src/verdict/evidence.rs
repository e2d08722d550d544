//! One pass over a trace, which turns each account into cohorts and each gauge into levels. It has no thresholds.

use super::cohorts::{Amount, Cohort, NEVER, Stack};
use crate::replay::clock::{Clock, Tick};
use crate::replay::state::State;
use crate::replay::survey::Process;
use leakline_trace::libraries::{LibraryPool, Place};
use leakline_trace::outlook::Crest;
use leakline_trace::{
    Account, Balance, Bytes, Checkpoint, Death, Level, MappedFiles, Pool, Record, Space, StackId, VARIANCE_UNIT,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A quantity that is known only as a total, with no blocks or births.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gauge {
    /// RSS without mapped files and the recorder.
    Resident,
    /// `Resident` minus all recorded host blocks. It is negative where blocks were allocated but never touched.
    Residual,
    MallocFree,
    MallocInUse,
    /// What a library's pool on the host holds and has not handed out.
    KeptBy(LibraryPool),
    /// Python's arenas, whether or not their objects are sampled.
    Arenas,
    /// Pages that a forked process has had to copy.
    Copied,
    /// NVML's figure for the process on one device, minus all recorded memory there.
    Remainder(u8),
    /// The number of threads.
    Threads,
    /// The bytes of the files or shared memory that a stack has mapped.
    Mapped(StackId),
    /// A space's floor minus the sum of its accounts' floors. When two lines take turns to rebuild one growing value,
    /// each line's floor stays at 0, and the growth shows only here.
    PassedOn(Space),
    /// A space's highest total, minus its long-lived memory. It is read from `crests`.
    Peak(Space),
    /// The memory of the processes that it has started, while they live.
    Children,
}

impl Gauge {
    /// Whether it is tested as a subject of its own. `Residual` is too, but last, as it may be a side effect of any
    /// other.
    pub fn is_a_subject(self) -> bool {
        use Gauge::*;
        matches!(self, Arenas | Copied | Remainder(_) | Threads | Mapped(_) | Children | KeptBy(_))
    }
}

/// Two views of one account.
#[derive(Default)]
pub struct Lives {
    /// Its blocks, by their true births.
    pub by_birth: Stack,
    /// The least that it held. A value such as `x = cat([x, new])` is born anew each step, so its growth shows only
    /// here.
    pub by_floor: Stack,
}

#[derive(Default)]
pub struct Evidence {
    /// False for a trace of version 1 or 2, in which only floors can be judged.
    pub has_births: bool,
    pub accounts: FxHashMap<Account, Lives>,
    /// The least reading at each tick that has one.
    gauges: BTreeMap<Gauge, BTreeMap<Tick, f64>>,
    /// Each space's own total, at each tick.
    pub totals: BTreeMap<(Space, Tick), Bytes>,
    /// The coarsest sampling during the main stretch.
    pub sample_bytes: f64,
    /// The files that each stack has mapped, with the highest number that it had at once.
    pub mapped: BTreeMap<StackId, MappedFiles>,
    pub crests: BTreeMap<Account, BTreeMap<Tick, Crest>>,
    /// At the end.
    pub state: State,
    deaths: Vec<Death>,
    floors: BTreeMap<Space, f64>,
    unsampled_arenas: f64,
    most_inherited: Bytes,
}

fn amount(balance: Balance) -> Amount {
    let variance = balance.variance as f64 * VARIANCE_UNIT;
    Amount { bytes: balance.bytes as f64, blocks: balance.count as f64, variance }
}

impl Evidence {
    pub fn learn(&mut self, record: &Record, process: &Process, clock: &Clock) {
        let now = clock.tick_of(self.state.checkpoints + 1);
        let has_moved = self.deaths.iter().any(|death| death.is_unwatched);
        if let Record::Checkpoint(checkpoint) = record {
            self.enter_rows(checkpoint, process, clock);
        }
        self.state.apply(record);
        let resident =
            self.state.host.map_or(0.0, |host| host.rss as f64 - host.file_backed as f64 - host.recorder as f64);
        match record {
            Record::Deaths(deaths) => (self.has_births, self.deaths) = (true, deaths.clone()),
            Record::Checkpoint(checkpoint) => self.enter_levels(checkpoint, process, clock, has_moved),
            &Record::Tracked(bytes) => self.read(Gauge::Residual, now, resident - bytes as f64),
            Record::Host(host) => {
                self.read(Gauge::Resident, now, resident);
                self.most_inherited = self.most_inherited.max(host.inherited.unwrap_or(0));
                let copied = host.inherited.map(|bytes| self.most_inherited - bytes);
                let others = [(Gauge::MallocFree, host.malloc_free), (Gauge::MallocInUse, host.malloc_in_use)];
                for (gauge, bytes) in others.into_iter().chain([(Gauge::Copied, copied)]) {
                    bytes.inspect(|&bytes| self.read(gauge, now, bytes as f64));
                }
                // A trace before version 3 has no `Tracked` record, so the last checkpoint's total is subtracted
                // instead.
                if !self.has_births && self.state.checkpoints > 0 {
                    let on_host = [Space::Heap, Space::Arenas, Space::Cpu, Space::Pinned];
                    let tracked =
                        on_host.map(|space| self.state.levels.get(&space).map_or(0.0, |own| own.bytes as f64));
                    self.read(Gauge::Residual, now, resident - tracked.iter().sum::<f64>());
                }
            }
            Record::DeviceGauge(gauge) => {
                let remainder = gauge.process.map(|bytes| bytes.saturating_sub(gauge.known));
                remainder.inspect(|&bytes| self.read(Gauge::Remainder(gauge.device), now, bytes as f64));
            }
            Record::Crests(all) => {
                all.iter().for_each(|&own| _ = self.crests.entry(own.account).or_default().insert(now, own))
            }
            Record::Vitals(vitals) => self.read(Gauge::Threads, now, vitals.threads.into()),
            Record::MappedFiles(files) => {
                self.read(Gauge::Mapped(files.stack), now, files.bytes as f64);
                let most = self.mapped.get(&files.stack).map_or(0, |known| known.count).max(files.count);
                self.mapped.insert(files.stack, MappedFiles { count: most, ..files.clone() });
            }
            _ => {}
        }
    }

    pub fn read(&mut self, gauge: Gauge, tick: Tick, level: f64) {
        let least = self.gauges.entry(gauge).or_default().entry(tick).or_insert(level);
        *least = least.min(level);
    }

    fn enter_rows(&mut self, checkpoint: &Checkpoint, process: &Process, clock: &Clock) {
        let [before, now] = [0, 1].map(|later| clock.tick_of(self.state.checkpoints + later));
        for death in &self.deaths {
            let Some(lives) = self.accounts.get_mut(&death.account) else { continue };
            let born = clock.tick_after(checkpoint.time.saturating_sub(death.age));
            // Samples that are no longer followed have not died, and say nothing of how long objects live.
            lives.by_birth.free(amount(death.balance), born, Some(now).filter(|_| !death.is_unwatched));
            if death.is_unwatched {
                lives.by_floor.free(amount(death.balance), NEVER, None);
            }
        }
        // An account whose new blocks just make up for those that died has no row.
        let changed =
            FxHashSet::from_iter(checkpoint.rows.iter().filter(|_| !self.deaths.is_empty()).map(|row| row.account));
        for Death { account, .. } in std::mem::take(&mut self.deaths) {
            let both = self.accounts.get_mut(&account).zip(self.state.accounts.get(&account));
            both.filter(|_| !changed.contains(&account))
                .into_iter()
                .for_each(|(lives, &(balance, _))| lives.by_birth.set(amount(balance), now, now));
        }
        for row in &checkpoint.rows {
            let Some(space) = process.space_of(row.account.pool) else { continue };
            let (lives, balance) = (self.accounts.entry(row.account).or_default(), amount(row.balance));
            let floor = Amount { bytes: row.floor as f64, ..balance.times(row.floor as f64 / balance.bytes.max(1.0)) };
            lives.by_birth.set(balance, now, now);
            // A floor shows only what was there when the interval began.
            lives.by_floor.set(floor, before, now);
            let rise = floor.bytes - self.state.accounts.get(&row.account).map_or(0.0, |(_, floor)| *floor as f64);
            *self.floors.entry(space).or_default() += rise;
            self.unsampled_arenas += if row.account.pool == Pool::UnsampledArena { rise } else { 0.0 };
        }
    }

    /// `has_moved` says that bytes have gone over to other accounts, so that they are in the floor of neither.
    fn enter_levels(&mut self, checkpoint: &Checkpoint, process: &Process, clock: &Clock, has_moved: bool) {
        let now = clock.tick_of(self.state.checkpoints);
        if (clock.main().start + 1..=clock.main().end).contains(&now) {
            self.sample_bytes = self.sample_bytes.max(checkpoint.sample_bytes as f64);
        }
        for (space, floors) in self.floors.clone() {
            let levels = self.state.levels.iter().filter(|(own, _)| process.shown_as(**own) == Some(space));
            let sum = |figure: fn(&Level) -> Bytes| levels.clone().map(|(_, level)| figure(level) as f64).sum::<f64>();
            let (bytes, floor) = (sum(|level| level.bytes), sum(|level| level.floor));
            self.totals.insert((space, now), bytes as Bytes);
            if !has_moved {
                self.read(Gauge::PassedOn(space), now, floor - floors);
            }
        }
        for (pool, usage) in Vec::from_iter(self.state.libraries.at(Place::Host)) {
            self.read(Gauge::KeptBy(pool), now, usage.kept() as f64);
        }
        let sampled = self.state.levels.get(&Space::Arenas).map_or(0, |level| level.bytes);
        self.read(Gauge::Arenas, now, sampled as f64 + self.unsampled_arenas);
    }

    pub fn gauges(&self) -> impl Iterator<Item = Gauge> {
        self.gauges.keys().copied()
    }

    /// A gauge's readings after one tick, up to another.
    pub fn readings(&self, gauge: Gauge, start: Tick, end: Tick) -> impl Iterator<Item = (Tick, f64)> + Clone {
        let readings = self.gauges.get(&gauge).filter(|_| start < end).map(|all| all.range(start + 1..=end));
        readings.into_iter().flatten().map(|(&tick, &level)| (tick, level))
    }

    /// How far a gauge's highest reading between two ticks lies above the first.
    pub fn rise(&self, gauge: Gauge, start: Tick, end: Tick) -> f64 {
        let mut levels = self.readings(gauge, start, end).map(|reading| reading.1);
        levels.next().map_or(0.0, |first| levels.fold(first, f64::max) - first)
    }
}

/// Turns a gauge's levels into cohorts, leaving out what was there throughout. Each byte has this `variance`.
pub fn cohorts_of(readings: impl Iterator<Item = (Tick, f64)> + Clone, variance: f64) -> Vec<Cohort> {
    let lowest = readings.clone().map(|reading| reading.1).fold(f64::INFINITY, f64::min);
    let mut stack = Stack::default();
    for (tick, level) in readings {
        stack.set(Amount { bytes: level - lowest, blocks: 0.0, variance: (level - lowest) * variance }, tick, tick);
    }
    stack.cohorts().collect()
}
