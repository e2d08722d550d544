//! The second pass: cuts each phase into windows and takes every site's floor in each.

use super::history::HolderHistory;
use super::loops;
use super::phases::{Clock, Phase};
use crate::replay::sites::{SiteId, Sites};
use crate::replay::state::State;
use crate::replay::survey::Process;
use leakline_trace::{Account, Balance, Bytes, Checkpoint, Reason, Record, Space, StackId, VARIANCE_UNIT};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const WINDOWS: u64 = 120;
/// Without steps, Python must work for this long, or serve this many calls of a model, to be judged.
const LEAST_SECONDS: f64 = 1.0;
const LEAST_REQUESTS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Site(Space, SiteId),
    /// RSS without mapped files and the recorder.
    Resident,
    /// All host memory that the hooks know of.
    Tracked,
    MallocFree,
    /// Pages that a forked process has had to copy.
    Copied,
    /// What NVML shows beyond all that the hooks know of.
    Remainder(u8),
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
    /// The least so far in the last window.
    open: FxHashMap<Subject, Point>,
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
    /// The account whose floor has risen most, and by how much.
    pub main: Option<(Account, Bytes)>,
    /// The stack whose floor rose last.
    pub latest: StackId,
    /// The highest floor's worth of blocks.
    pub count: u64,
    pub import: bool,
    last_rise: u64,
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
    first_inherited: Option<Bytes>,
    climbs: FxHashMap<Account, Climb>,
}

pub fn collect(process: &Process, phases: Vec<Phase>, sites: &mut Sites) -> Growth {
    let series = |phase| PhaseSeries {
        phase,
        windows: Vec::new(),
        floors: BTreeMap::new(),
        sample_bytes: 0,
        is_sustained: false,
        open: FxHashMap::default(),
        window: None,
        previous: Window::default(),
    };
    let mut growth = Growth {
        phases: phases.into_iter().map(series).collect(),
        sites: FxHashMap::default(),
        holders: HolderHistory::default(),
        state: State::default(),
        first_inherited: None,
        climbs: FxHashMap::default(),
    };
    process.file.read(|record| match &record {
        Record::Checkpoint(checkpoint) => {
            let changed = growth.update_sites(checkpoint, process, sites);
            growth.state.apply(&record);
            growth.update_phases(&changed, checkpoint.sample_bytes);
        }
        Record::Census(census) => growth.holders.add(census, &growth.state, process, sites),
        _ => growth.state.apply(&record),
    });
    for series in &mut growth.phases {
        series.close_window();
        let phase = &series.phase;
        series.is_sustained = series.seconds() >= LEAST_SECONDS
            || phase.steps().is_none() && loops::requests(process, phase.start, phase.end) >= LEAST_REQUESTS;
    }
    growth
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
            let climb = self.climbs.entry(row.account).or_default();
            if row.floor > climb.highest {
                let (last, sampled) = (self.state.checkpoints, row.balance.variance > 0);
                *climb = Climb { highest: row.floor, rises: climb.rises + 1, last, sampled };
                (facts.last_rise, facts.latest) = (last, row.account.stack);
                // One big early block must not be shown in place of the stack that keeps growing.
                let score = row.floor.saturating_mul(climb.rises.min(16).pow(2));
                if facts.main.is_none_or(|(_, best)| score > best) {
                    facts.main = Some((row.account, score));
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

    fn gauges(&mut self) -> Vec<(Subject, Bytes)> {
        let state = &self.state;
        let on_host = state.levels.iter().filter(|(space, _)| space.device().is_none());
        let mut gauges = vec![(Subject::Tracked, on_host.fold(0, |sum, (_, level)| level.floor.saturating_add(sum)))];
        if let Some(host) = state.host {
            gauges.push((Subject::Resident, host.rss.saturating_sub(host.file_backed).saturating_sub(host.recorder)));
            gauges.extend(host.malloc_free.map(|bytes| (Subject::MallocFree, bytes)));
            self.first_inherited = self.first_inherited.max(host.inherited);
            gauges.extend(self.first_inherited.zip(host.inherited).map(|(most, now)| (Subject::Copied, most - now)));
        }
        let remainder = |gauge: &leakline_trace::DeviceGauge| {
            Some((Subject::Remainder(gauge.device), gauge.process?.saturating_sub(gauge.known)))
        };
        gauges.extend(state.devices.values().filter_map(remainder));
        gauges
    }

    fn update_phases(&mut self, changed: &[(Space, SiteId)], sample_bytes: Bytes) {
        let gauges = self.gauges();
        let point = |facts: &SiteFacts| Point {
            floor: facts.floor as f64,
            variance: facts.last.variance as f64 * VARIANCE_UNIT,
            exact: facts.exact_floor as f64,
        };
        for series in &mut self.phases {
            let phase = &series.phase;
            let here = Window { x: phase.position(&self.state) as f64, seconds: self.state.time as f64 / 1e9 };
            let begun = std::mem::replace(&mut series.previous, here);
            if !(phase.start.checkpoint + 1..=phase.end.checkpoint).contains(&self.state.checkpoints) || begun.x == 0.0
            {
                continue;
            }
            let (from, to) = match phase.clock {
                Clock::Work => (phase.start.work as f64, phase.end.work as f64),
                _ => (0.0, phase.steps().unwrap_or(0) as f64),
            };
            let window = (((begun.x - from) / (to - from).max(1.0)).clamp(0.0, 1.0) * WINDOWS as f64) as u64;
            series.sample_bytes = series.sample_bytes.max(sample_bytes);
            if Some(window) > series.window {
                series.close_window();
                series.window = Some(window);
                series.windows.push(begun);
                let live = self.sites.iter().filter(|(_, facts)| facts.floor > 0);
                series.open.extend(live.map(|(&(space, site), facts)| (Subject::Site(space, site), point(facts))));
                series.open.extend(gauges.iter().map(|&(subject, bytes)| (subject, Point::exactly(bytes as f64))));
            }
            for &(space, site) in changed {
                if let Some(least) = series.open.get_mut(&Subject::Site(space, site)) {
                    let now = point(&self.sites[&(space, site)]);
                    *least = Point {
                        floor: least.floor.min(now.floor),
                        variance: least.variance.min(now.variance),
                        exact: least.exact.min(now.exact),
                    };
                }
            }
        }
    }
}

impl PhaseSeries {
    /// Without steps, the longest window is left out: it holds the imports.
    pub fn seconds(&self) -> f64 {
        let lengths = || self.windows.windows(2).map(|pair| pair[1].seconds - pair[0].seconds);
        lengths().sum::<f64>() - if self.phase.steps().is_none() { lengths().fold(0.0, f64::max) } else { 0.0 }
    }

    fn close_window(&mut self) {
        let count = self.windows.len();
        for (subject, point) in self.open.drain().filter(|(_, point)| point.floor > 0.0) {
            // A gauge that starts late has not risen from nothing.
            let before = if matches!(subject, Subject::Site(..)) { Point::default() } else { point };
            self.floors.entry(subject).or_insert_with(|| vec![before; count - 1]).push(point);
        }
        self.floors.values_mut().for_each(|points| points.resize(count, Point::default()));
    }
}
