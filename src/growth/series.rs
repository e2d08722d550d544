//! The second pass: cuts each phase into windows and takes every site's floor in each.

use super::history::HolderHistory;
use super::phases::{Clock, Phase};
use crate::replay::sites::{SiteId, Sites};
use crate::replay::state::State;
use crate::replay::survey::Process;
use crate::thresholds::{LEAST_SECONDS, WINDOWS};
use leakline_trace::{
    Account, Balance, Bytes, Checkpoint, Level, MappedFiles, Nanos, Reason, Record, Space, StackId, VARIANCE_UNIT,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const LEAST_ARENA: Bytes = 256 << 10;

pub(crate) type SiteKey = (Space, SiteId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Site(Space, SiteId),
    /// RSS without mapped files and the recorder.
    Resident,
    /// All host memory that the hooks know of.
    Tracked,
    MallocFree,
    MallocInUse,
    /// Pages that a forked process has had to copy.
    Copied,
    /// What NVML shows beyond all that the hooks know of.
    Remainder(u8),
}

/// What is followed besides the subjects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Total {
    /// The floor of all its sites together, which is more than the sum of their floors.
    Space(Space),
    /// Their number.
    Threads,
    /// The bytes of the files or shared memory that a stack has mapped.
    Mapped(StackId),
}

/// What a site's floors leave out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Edges {
    /// The fewest blocks in the first window and in the last.
    pub first_count: u64,
    pub last_count: u64,
    /// The blocks that are no samples, as the first window opened and at most as any did.
    pub first_exact_count: u64,
    pub most_exact_count: u64,
    /// The most bytes at a checkpoint: from the last window to just past the phase, and ever.
    pub closing: f64,
    pub highest: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// On the phase's clock, where the window begins.
    pub x: f64,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub floor: f64,
    /// In square bytes.
    pub variance: f64,
    /// The part of the floor that no sample contributes to.
    pub exact: f64,
}

impl Point {
    pub fn exactly(floor: f64) -> Point {
        Point { floor, variance: 0.0, exact: floor }
    }
}

pub struct PhaseSeries {
    pub phase: Phase,
    pub windows: Vec<Window>,
    /// As long as `windows`. A subject that is missing never had a floor above 0.
    pub floors: BTreeMap<Subject, Vec<Point>>,
    /// The coarsest sampling during the phase.
    pub sample_bytes: Bytes,
    /// Whether it did enough work to be judged without steps.
    pub is_sustained: bool,
    pub(crate) totals: BTreeMap<Total, Vec<Point>>,
    pub(crate) edges: FxHashMap<SiteKey, Edges>,
    /// Where it begins and ends on its clock.
    pub(crate) span: (f64, f64),
    /// How often RSS was read, and the most by which the host's blocks moved between two checkpoints.
    pub(crate) readings: usize,
    pub(crate) swing: Bytes,
    /// The least so far in the last window.
    open: FxHashMap<Subject, Point>,
    open_totals: FxHashMap<Total, Point>,
    window: Option<u64>,
    previous: Window,
}

/// What is known of a site apart from its floors.
#[derive(Default)]
pub struct SiteFacts {
    pub last: Balance,
    /// Its bytes at the last refused allocation.
    pub at_refusal: Option<Bytes>,
    floor: Bytes,
    exact_floor: Bytes,
    exact_count: u64,
    /// The account whose floor has risen most, and by how much.
    pub main: Option<(Account, Bytes)>,
    /// The stack whose floor rose last.
    pub latest: StackId,
    /// The highest floor's worth of blocks.
    pub count: u64,
    pub import: bool,
    pub(crate) last_rise: u64,
    /// Its main account holds Python's arenas.
    pub(crate) is_arenas: bool,
}

#[derive(Default)]
struct Climb {
    highest: Bytes,
    rises: u64,
    /// The checkpoint of the last rise.
    last: u64,
    sampled: bool,
}

pub struct Growth {
    pub phases: Vec<PhaseSeries>,
    pub sites: FxHashMap<(Space, SiteId), SiteFacts>,
    pub holders: HolderHistory,
    /// At the end.
    pub state: State,
    /// Each with its latest bytes and its highest count.
    pub(crate) mapped: BTreeMap<StackId, MappedFiles>,
    threads: u32,
    first_inherited: Option<Bytes>,
    /// The time and bytes of the latest reading of RSS, and its floor with the one before.
    resident: Option<(Nanos, Bytes, Bytes)>,
    climbs: FxHashMap<Account, Climb>,
}

pub fn collect(process: &Process, phases: Vec<Phase>, sites: &mut Sites) -> Growth {
    let spans = spans(process, &phases);
    let series = |(phase, span)| PhaseSeries {
        phase,
        span,
        readings: 0,
        swing: 0,
        totals: BTreeMap::new(),
        edges: FxHashMap::default(),
        open_totals: FxHashMap::default(),
        windows: Vec::new(),
        floors: BTreeMap::new(),
        sample_bytes: 0,
        is_sustained: false,
        open: FxHashMap::default(),
        window: None,
        previous: Window::default(),
    };
    let mut growth = Growth {
        phases: phases.into_iter().zip(spans).map(series).collect(),
        sites: FxHashMap::default(),
        holders: HolderHistory::default(),
        state: State::default(),
        mapped: BTreeMap::new(),
        threads: 0,
        first_inherited: None,
        resident: None,
        climbs: FxHashMap::default(),
    };
    process.file.read(|record| match &record {
        Record::Checkpoint(checkpoint) => {
            let changed = growth.update_sites(checkpoint, process, sites);
            growth.state.apply(&record);
            growth.update_phases(process, &changed, checkpoint.sample_bytes);
        }
        Record::Census(census) => growth.holders.add(census, &growth.state, process, sites),
        Record::Vitals(vitals) => growth.threads = vitals.threads,
        Record::MappedFiles(files) => {
            let most = growth.mapped.get(&files.stack).map_or(0, |known| known.count).max(files.count);
            growth.mapped.insert(files.stack, MappedFiles { count: most, ..files.clone() });
        }
        _ => growth.state.apply(&record),
    });
    for series in &mut growth.phases {
        series.close_window();
        series.is_sustained =
            process.busy_between(series.phase.start.checkpoint, series.phase.end.checkpoint) >= LEAST_SECONDS;
    }
    growth
}

fn place(process: &Process, phase: &Phase, state: &State) -> f64 {
    match phase.clock {
        Clock::Work => process.busy_between(0, state.checkpoints),
        _ => phase.position(state) as f64,
    }
}

/// A phase that was narrowed needs a pass of its own, to find the steps at its ends.
fn spans(process: &Process, phases: &[Phase]) -> Vec<(f64, f64)> {
    let whole = |phase: &Phase| match &phase.clock {
        Clock::Explicit(steps) => (process.steps.start, process.steps.end, *steps),
        Clock::Loop(found) => (found.activity.start, found.activity.end, found.count),
        Clock::Work => (phase.start, phase.end, 0),
    };
    let (mut spans, mut cuts) = (Vec::new(), Vec::new());
    for (index, phase) in phases.iter().enumerate() {
        let (start, end, steps) = whole(phase);
        let busy = [start, end].map(|at| process.busy_between(0, at.checkpoint));
        spans.push(if phase.steps().is_some() { [0.0, steps as f64] } else { busy });
        let ends = [(0, phase.start, start), (1, phase.end, end)].into_iter();
        cuts.extend(ends.filter(|end| end.1.checkpoint != end.2.checkpoint).map(|(side, at, _)| (index, side, at)));
    }
    if !cuts.is_empty() {
        let mut state = State::default();
        process.file.read(|record| {
            state.apply(&record);
            for &(index, side, _) in cuts.iter().filter(|cut| cut.2.checkpoint == state.checkpoints) {
                spans[index][side] = place(process, &phases[index], &state);
            }
        });
    }
    spans.into_iter().map(Into::into).collect()
}

impl Growth {
    /// Whether an account was still rising in the later part of its site's growth. One that is sampled
    /// rises too seldom to tell.
    pub fn kept_rising(&self, account: Account, site: &SiteFacts, phase: &Phase) -> bool {
        let midway = phase.start.checkpoint.midpoint(site.last_rise.min(phase.end.checkpoint));
        self.climbs.get(&account).is_some_and(|climb| climb.sampled || climb.last >= midway)
    }

    fn update_sites(&mut self, checkpoint: &Checkpoint, process: &Process, sites: &mut Sites) -> Vec<(Space, SiteId)> {
        let mut changed = Vec::new();
        let mut applied = FxHashMap::default();
        for row in &checkpoint.rows {
            let Some(space) = process.space_of(row.account.pool) else { continue };
            let key = (space, sites.of(row.account.stack));
            let stored = || self.state.accounts.get(&row.account).copied().unwrap_or_default();
            let (balance, floor) = applied.insert(row.account, (row.balance, row.floor)).unwrap_or_else(stored);
            let facts = self.sites.entry(key).or_default();
            facts.last.subtract(balance);
            facts.last.add(row.balance);
            facts.floor = facts.floor.saturating_sub(floor).saturating_add(row.floor);
            let exact = |balance: Balance, floor| if balance.variance == 0 { floor } else { 0 };
            facts.exact_floor =
                facts.exact_floor.saturating_sub(exact(balance, floor)).saturating_add(exact(row.balance, row.floor));
            let exact_count = |balance: Balance| exact(balance, balance.count);
            facts.exact_count =
                facts.exact_count.saturating_sub(exact_count(balance)).saturating_add(exact_count(row.balance));
            let climb = self.climbs.entry(row.account).or_default();
            if row.floor > climb.highest {
                let (last, sampled) = (self.state.checkpoints, row.balance.variance > 0);
                *climb = Climb { highest: row.floor, rises: climb.rises + 1, last, sampled };
                (facts.last_rise, facts.latest) = (last, row.account.stack);
                // One big early block must not be shown in place of the stack that keeps growing.
                let score = row.floor.saturating_mul(climb.rises.min(16).pow(2));
                if facts.main.is_none_or(|(_, best)| score > best) {
                    facts.main = Some((row.account, score));
                    // Nothing else is both uncertain and too large to have been sampled.
                    facts.is_arenas = sampled && row.balance.bytes / row.balance.count.max(1) >= LEAST_ARENA;
                    facts.import = sites.catalog.is_import(row.account.stack);
                }
                facts.count = facts.count.max(facts.last.count);
            }
            changed.push(key);
        }
        if matches!(&checkpoint.reason, Reason::Mark(name) if name == "oom") {
            self.sites.values_mut().for_each(|facts| facts.at_refusal = Some(facts.last.bytes));
        }
        changed
    }

    fn on_host(&self, measure: fn(&Level) -> Bytes) -> Bytes {
        let levels = self.state.levels.iter().filter(|(space, _)| !space.is_device() && **space != Space::Handles);
        levels.fold(0, |sum, (_, level)| measure(level).saturating_add(sum))
    }

    /// A reading may have caught a block that lived for a moment, so it counts once the next confirms it.
    /// Returns whether there was a new one.
    fn take_reading(&mut self) -> bool {
        let Some(host) = self.state.host.filter(|host| self.resident.is_none_or(|(time, ..)| time != host.time)) else {
            return false;
        };
        let bytes = host.rss.saturating_sub(host.file_backed).saturating_sub(host.recorder);
        self.resident = Some((host.time, bytes, self.resident.map_or(bytes, |(_, last, _)| bytes.min(last))));
        true
    }

    fn gauges(&mut self) -> Vec<(Subject, Bytes)> {
        let state = &self.state;
        let mut gauges = vec![(Subject::Tracked, self.on_host(|level| level.floor))];
        if let Some(host) = state.host {
            gauges.extend(self.resident.map(|(.., floor)| (Subject::Resident, floor)));
            gauges.extend(host.malloc_free.map(|bytes| (Subject::MallocFree, bytes)));
            gauges.extend(host.malloc_in_use.map(|bytes| (Subject::MallocInUse, bytes)));
            self.first_inherited = self.first_inherited.max(host.inherited);
            gauges.extend(self.first_inherited.zip(host.inherited).map(|(most, now)| (Subject::Copied, most - now)));
        }
        let remainder = |gauge: &leakline_trace::DeviceGauge| {
            Some((Subject::Remainder(gauge.device), gauge.process?.saturating_sub(gauge.known)))
        };
        gauges.extend(state.devices.values().filter_map(remainder));
        gauges
    }

    /// The floors of whole spaces, which change within a window, and the readings, which do not.
    fn totals(&self, process: &Process) -> BTreeMap<Total, Bytes> {
        let mut totals =
            BTreeMap::from_iter(self.mapped.values().map(|files| (Total::Mapped(files.stack), files.bytes)));
        totals.insert(Total::Threads, self.threads.into());
        for (&space, level) in &self.state.levels {
            if let Some(total) = process.shown_as(space).map(|space| totals.entry(Total::Space(space)).or_default()) {
                *total = total.saturating_add(level.floor);
            }
        }
        totals
    }

    fn update_phases(&mut self, process: &Process, changed: &[SiteKey], sample_bytes: Bytes) {
        let is_new_reading = self.take_reading();
        let swing = self.on_host(|level| level.ceiling.saturating_sub(level.floor));
        let (gauges, totals, now) = (self.gauges(), self.totals(process), self.state.checkpoints);
        for series in &mut self.phases {
            let (start, end) = (series.phase.start.checkpoint, series.phase.end.checkpoint);
            let here = Window { x: place(process, &series.phase, &self.state), seconds: self.state.time as f64 / 1e9 };
            let begun = std::mem::replace(&mut series.previous, here);
            let has_begun = now > start && (begun.x > 0.0 || series.phase.steps().is_none());
            if has_begun && now <= end {
                series.sample_bytes = series.sample_bytes.max(sample_bytes);
                series.readings += usize::from(is_new_reading);
                series.swing = series.swing.max(swing);
                if series.opens_window(begun) {
                    series.open.extend(gauges.iter().map(|&(subject, bytes)| (subject, Point::exactly(bytes as f64))));
                    series
                        .open_totals
                        .extend(totals.iter().map(|(&total, &bytes)| (total, Point::exactly(bytes as f64))));
                    self.sites.iter().for_each(|(&key, facts)| series.open_site(key, facts));
                }
                changed.iter().for_each(|key| series.lower_site(*key, &self.sites[key]));
                for (total, least) in &mut series.open_totals {
                    *least = Point::exactly(least.floor.min(totals[total] as f64));
                }
            }
            if has_begun && now <= end + 1 {
                for key in changed {
                    let (edges, bytes) = (series.edges.entry(*key).or_default(), self.sites[key].last.bytes as f64);
                    (edges.closing, edges.highest) = (edges.closing.max(bytes), edges.highest.max(bytes));
                }
            }
        }
    }
}

impl SiteFacts {
    fn point(&self) -> Point {
        let variance = self.last.variance as f64 * VARIANCE_UNIT;
        Point { floor: self.floor as f64, variance, exact: self.exact_floor as f64 }
    }
}

impl PhaseSeries {
    /// Without steps, only the seconds that it was busy.
    pub fn seconds(&self) -> f64 {
        let ends = self.windows.first().zip(self.windows.last());
        self.steps().map_or(self.length(), |_| ends.map_or(0.0, |(first, last)| last.seconds - first.seconds))
    }

    /// On its clock.
    pub(crate) fn length(&self) -> f64 {
        (self.span.1 - self.span.0).max(0.0)
    }

    /// Those within `--from` and `--to`.
    pub(crate) fn steps(&self) -> Option<u64> {
        self.phase.steps().map(|_| self.length() as u64)
    }

    fn opens_window(&mut self, begun: Window) -> bool {
        let share = (begun.x - self.span.0) / self.length().max(f64::MIN_POSITIVE);
        let window = Some((share.clamp(0.0, 1.0) * WINDOWS as f64) as u64);
        let is_new = window > self.window;
        if is_new {
            self.close_window();
            self.window = window;
            self.windows.push(begun);
        }
        is_new
    }

    fn open_site(&mut self, key: SiteKey, facts: &SiteFacts) {
        if facts.floor > 0 {
            self.open.insert(Subject::Site(key.0, key.1), facts.point());
            self.edges.entry(key).or_default();
        }
        if let Some(edges) = self.edges.get_mut(&key) {
            let bytes = facts.last.bytes as f64;
            *edges =
                Edges { last_count: facts.last.count, closing: bytes, highest: edges.highest.max(bytes), ..*edges };
            edges.most_exact_count = edges.most_exact_count.max(facts.exact_count);
            if self.windows.len() == 1 {
                (edges.first_count, edges.first_exact_count) = (facts.last.count, facts.exact_count);
            }
        }
    }

    fn lower_site(&mut self, key: SiteKey, facts: &SiteFacts) {
        let Some((least, edges)) = self.open.get_mut(&Subject::Site(key.0, key.1)).zip(self.edges.get_mut(&key)) else {
            return;
        };
        let now = facts.point();
        *least = Point {
            floor: least.floor.min(now.floor),
            variance: least.variance.min(now.variance),
            exact: least.exact.min(now.exact),
        };
        edges.last_count = edges.last_count.min(facts.last.count);
        edges.first_count = if self.windows.len() == 1 { edges.last_count } else { edges.first_count };
    }

    fn close_window(&mut self) {
        let count = self.windows.len();
        close(&mut self.open, &mut self.floors, count, |subject| matches!(subject, Subject::Site(..)));
        close(&mut self.open_totals, &mut self.totals, count, |total| total != Total::Threads);
    }
}

/// A gauge that starts late has not risen from nothing, as allocations have.
fn close<Key: Ord + Copy>(
    open: &mut FxHashMap<Key, Point>,
    floors: &mut BTreeMap<Key, Vec<Point>>,
    count: usize,
    starts_empty: fn(Key) -> bool,
) {
    for (key, point) in open.drain().filter(|(_, point)| point.floor > 0.0) {
        let before = if starts_empty(key) { Point::default() } else { point };
        floors.entry(key).or_insert_with(|| vec![before; count - 1]).push(point);
    }
    floors.values_mut().for_each(|points| points.resize(count, Point::default()));
}
