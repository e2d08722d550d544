//! Judges each site's growth: its shape, its size, and who holds it.

use super::model::{Cause, Finding, Holder, Kind, Source};
use super::oom::Death;
use super::{Rate, blamed};
use crate::growth::phases::{Clock, LEAST_STEPS};
use crate::growth::series::{Growth, PhaseSeries, Point, Subject};
use crate::growth::shape::{Shape, Steady, Trend, classify};
use crate::replay::catalog::PythonFrame;
use crate::replay::sites::{SiteId, Sites};
use crate::replay::space_name;
use crate::replay::survey::Process;
use leakline_trace::origin::Origin;
use leakline_trace::{Hold, NodeId, Space, StackId};
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const MIB: f64 = (1 << 20) as f64;
/// Steady growth is a leak from either of these.
const LEAK_PER_STEP: f64 = 1024.0;
pub const LEAK_IN_ALL: f64 = 16.0 * MIB;
/// Without steps: a rate that reaches `LEAK_IN_ALL` in an hour, once this much has come.
const LEAK_BY_TIME: f64 = 64.0 * 1024.0;
/// Python's own bounded caches and free lists can take this much, slowly, before they are full.
const INTERPRETER_CACHES: f64 = 384.0 * 1024.0;
/// A call that is in no loop must grow for this long to be a server rather than a load.
const ONE_CALL_SECONDS: f64 = 10.0;
/// Beside a leak, scattered growth below this share of it is its wrappers and the free lists that it drains.
const SIDE_EFFECT: f64 = 0.02;
const LEAST_WINDOWS: usize = 8;
const MAX_HARMLESS: usize = 20;
const MAX_LEAKS: usize = 100;

pub struct Judge<'a> {
    pub process: &'a Process,
    pub growth: &'a Growth,
    pub sites: &'a Sites<'a>,
    pub max_growth: Option<Rate>,
    /// If it ran out of memory, even a few steps of growth matter.
    pub death: Option<Death<'a>>,
}

/// A site's trend in the phase that says most about it.
#[derive(Clone, Copy)]
struct Case<'a> {
    series: &'a PhaseSeries,
    trend: Trend,
    is_leak: bool,
}

impl Judge<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let mut cases = BTreeMap::<(Space, SiteId), Case>::new();
        for series in self.growth.phases.iter().filter(|series| self.is_long_enough(series)) {
            for (key, case) in self.cases(series) {
                if !lasts(series, LEAST_STEPS, LEAST_WINDOWS) && self.was_freed_before_death(key, &case.trend) {
                    continue;
                }
                let is_main = std::ptr::eq(series, &self.growth.phases[0]);
                if cases.get(&key).map_or(is_main || case.is_leak, |known| {
                    case.is_leak && !known.is_leak && !matches!(known.trend.shape, Shape::Sawtooth { .. })
                }) {
                    cases.insert(key, case);
                }
            }
        }
        let mut findings: Vec<_> =
            cases.into_iter().filter_map(|((space, site), case)| self.finding(space, site, case)).collect();
        explain_by_neighbours(&mut findings);
        findings.sort_by_key(|(finding, _)| Reverse((finding.is_leak, finding.grown_bytes)));
        findings.truncate(findings.iter().filter(|(finding, _)| finding.is_leak).count().min(MAX_LEAKS) + MAX_HARMLESS);
        findings.into_iter().map(|(finding, stack)| Finding { stack: self.sites.stack(stack), ..finding }).collect()
    }

    pub fn is_long_enough(&self, series: &PhaseSeries) -> bool {
        lasts(series, LEAST_STEPS, LEAST_WINDOWS) || self.death.is_some() && lasts(series, 4, 3)
    }

    fn was_freed_before_death(&self, key: (Space, SiteId), trend: &Trend) -> bool {
        let held = self.growth.sites.get(&key).and_then(|facts| match self.death? {
            Death::Refused(_) => facts.at_refusal,
            Death::Killed => Some(facts.last.bytes),
        });
        held.is_some_and(|bytes| (bytes as f64) < trend.growth / 2.0)
    }

    /// Sites that are each too small or too thinly sampled to tell are also judged together.
    fn cases<'a>(&self, series: &'a PhaseSeries) -> BTreeMap<(Space, SiteId), Case<'a>> {
        let (mut cases, mut pools) = (BTreeMap::new(), BTreeMap::<Space, (Vec<Point>, Vec<SiteId>)>::new());
        for (&subject, points) in &series.floors {
            let Subject::Site(space, site) = subject else { continue };
            let mut trend = classify(&series.windows, points);
            // One chance sample can outweigh a small leak that was recorded exactly.
            if trend.estimated {
                let exact = classify(
                    &series.windows,
                    &points.iter().map(|point| Point::exactly(point.exact)).collect::<Vec<_>>(),
                );
                let is_steady = |trend: &Trend| matches!(trend.shape, Shape::Steady(_));
                trend = if is_steady(&exact) && (!is_steady(&trend) || exact.growth > trend.growth * 0.7) {
                    exact
                } else {
                    trend
                };
            }
            if matches!(trend.shape, Shape::Steady(_)) && !self.can_recur(series, space, site) {
                trend.shape = Shape::OneTime { at: trend.until };
            }
            let is_leak = self.exceeds(series, space, &trend);
            let is_small = matches!(trend.shape, Shape::Steady(_) | Shape::Faint)
                || trend.estimated && trend.growth < MIB && trend.growth > 0.0;
            if !is_leak && is_small && self.can_recur(series, space, site) {
                let (sum, members) =
                    pools.entry(space).or_insert_with(|| (vec![Point::default(); points.len()], Vec::new()));
                for (sum, point) in sum.iter_mut().zip(points) {
                    *sum =
                        Point { floor: sum.floor + point.floor, variance: sum.variance + point.variance, exact: 0.0 };
                }
                members.push(site);
            }
            cases.insert((space, site), Case { series, trend, is_leak });
        }
        let rate = |case: &Case| if let Shape::Steady(steady) = case.trend.shape { steady.rate } else { 0.0 };
        let fastest = cases.values().filter(|case| case.is_leak).map(rate).fold(0.0, f64::max);
        for (space, (sum, members)) in pools {
            let together = classify(&series.windows, &sum);
            let Shape::Steady(steady) = together.shape else { continue };
            if steady.rate < fastest * SIDE_EFFECT {
                continue;
            }
            let late_growth = |site: SiteId| {
                let points = &series.floors[&Subject::Site(space, site)];
                let (early, late) = (points[points.len() / 4], points[points.len() * 11 / 12]);
                // Less what a few chance samples would explain.
                (late.floor - early.floor - 1.5 * (late.variance - early.variance).abs().sqrt()).max(0.0)
            };
            let shares: Vec<_> = members.iter().map(|&site| (site, late_growth(site))).collect();
            let largest = shares.iter().map(|share| share.1).fold(1.0, f64::max);
            let shares: Vec<_> = shares
                .into_iter()
                .filter(|share| share.1 >= largest / 5.0 && self.exceeds(series, space, &together))
                .collect();
            let total: f64 = shares.iter().map(|share| share.1).sum();
            for (site, growth) in shares {
                let part = Steady {
                    rate: steady.rate * growth / total,
                    per_second: steady.per_second * growth / total,
                    ..steady
                };
                cases
                    .entry((space, site))
                    .and_modify(|case| (case.trend.shape, case.is_leak) = (Shape::Steady(part), true));
            }
        }
        cases
    }

    /// Without steps, growth may be one long call that loads something. It can recur if the user's line
    /// stands in a loop or a deep recursion, or is called by a library as a request handler is.
    fn can_recur(&self, series: &PhaseSeries, space: Space, site: SiteId) -> bool {
        let Some(facts) = self.growth.sites.get(&(space, site)).filter(|_| matches!(series.phase.clock, Clock::Work))
        else {
            return true;
        };
        let catalog = &self.process.catalog;
        let frames: Vec<_> =
            catalog.python_frames(catalog.stack(facts.main.map(|main| main.0.stack).unwrap_or_default()).0).collect();
        let Some(own) = frames.iter().position(|frame| frame.code.origin == Origin::User) else {
            return !facts.import && (catalog.python.is_none() || series.is_sustained);
        };
        let repeats = frames[own..].iter().any(|frame| match catalog.source(&frame.code.file, frame.line) {
            Some(source) => source.in_loop,
            None => !frame.code.file.contains("runpy") && !frame.code.file.starts_with("<import>"),
        });
        let serves = frames[..own]
            .iter()
            .any(|frame| ["/asyncio/", "/socketserver.py"].iter().any(|part| frame.code.file.contains(part)));
        let latest = catalog.python_frames(catalog.stack(facts.latest).0);
        let callers: Vec<_> = latest
            .filter(|frame| frame.code.origin == Origin::User)
            .map(|frame| (&frame.code.file, frame.line))
            .collect();
        let depth = |place| callers.iter().filter(|&other| other == place).count() as u64;
        let recurses = callers.iter().any(|place| depth(place) >= LEAST_STEPS);
        let loops = repeats && !self.is_one_forward_pass(space, site, &frames);
        !facts.import && (loops || recurses || serves || series.seconds() >= ONE_CALL_SECONDS)
    }

    /// A deep model's activations grow through a single call, and hang on one graph. The loop around it may never turn.
    fn is_one_forward_pass(&self, space: Space, site: SiteId, frames: &[PythonFrame]) -> bool {
        let tracks = self.growth.holders.tracks(space, site);
        let stands_in_loop = |frame: &PythonFrame| {
            self.process.catalog.source(&frame.code.file, frame.line).is_some_and(|source| source.in_loop)
        };
        frames.iter().any(|frame| frame.code.is_in_torch("nn/"))
            && frames.iter().any(stands_in_loop)
            && tracks.iter().any(|track| track.holding.hold == Hold::Graph)
            && tracks.iter().all(|track| track.holding.length().is_none_or(|length| length < LEAST_STEPS))
    }

    /// A loop that takes turns with the step, such as validation, has its growth spread over the steps.
    pub fn per_step(&self, series: &PhaseSeries, steady: Steady) -> Option<f64> {
        let (main, own) = (&self.growth.phases[0].phase, &series.phase);
        let overlaps = own.start.checkpoint < main.end.checkpoint && main.start.checkpoint < own.end.checkpoint;
        let steps = own.steps()? as f64;
        Some(steady.rate * main.steps().filter(|_| overlaps).map_or(1.0, |main| steps / main.max(1) as f64))
    }

    fn exceeds(&self, series: &PhaseSeries, space: Space, trend: &Trend) -> bool {
        let Shape::Steady(steady) = trend.shape else { return false };
        let (per_step, grown) = (self.per_step(series, steady), steady.rate * (trend.until - steady.since));
        let may_be_caches = space == Space::Heap
            && trend.estimated
            && self.process.catalog.python.is_some()
            && grown < INTERPRETER_CACHES;
        match (self.max_growth, per_step) {
            (Some(Rate::PerStep(budget)), Some(rate)) => rate > budget,
            (Some(Rate::PerSecond(budget)), _) => steady.per_second > budget,
            _ if grown >= LEAK_IN_ALL => true,
            _ if may_be_caches => false,
            (_, Some(rate)) => rate.round() >= LEAK_PER_STEP,
            (_, None) => grown >= LEAK_BY_TIME && steady.per_second * 3600.0 >= LEAK_IN_ALL,
        }
    }

    /// The parts of a finding that follow from its trend alone.
    pub fn outline(&self, series: &PhaseSeries, subject: Subject, trend: &Trend) -> Option<Finding> {
        let (kind, at, grown, steady) = match trend.shape {
            Shape::Steady(steady) => (Kind::Minor, Some(steady.since), trend.growth, Some(steady)),
            Shape::LevelsOff { at } => (Kind::LevelsOff, Some(at), trend.reached, None),
            Shape::OneTime { at } => (Kind::OneTime, Some(at), trend.growth, None),
            Shape::Sawtooth { height } => (Kind::Sawtooth, None, height, None),
            Shape::Flat | Shape::Faint => return None,
        };
        let at = at.and_then(|at| series.windows.iter().find(|window| window.x >= at));
        let from_start =
            steady.is_some_and(|steady| series.windows.first().is_some_and(|first| steady.since <= first.x));
        let points = series.floors.get(&subject).into_iter().flatten();
        Some(Finding {
            kind,
            live_bytes: trend.reached.max(grown) as u64,
            grown_bytes: grown as u64,
            bytes_per_step: steady.and_then(|steady| self.per_step(series, steady)).map(|rate| rate.round() as u64),
            bytes_per_second: steady.map(|steady| steady.per_second.round() as u64),
            estimated: trend.estimated,
            at_step: series
                .phase
                .steps()
                .and(at)
                .map(|window| if from_start { 1 } else { (window.x as u64).saturating_sub(1).max(1) }),
            at_seconds: at.map(|window| window.seconds),
            floor: series
                .windows
                .iter()
                .zip(points)
                .map(|(window, point)| (window.seconds, point.floor as u64))
                .collect(),
            ..Finding::default()
        })
    }

    fn finding(
        &self,
        space: Space,
        site: SiteId,
        Case { series, mut trend, is_leak }: Case,
    ) -> Option<(Finding, StackId)> {
        let facts = self.growth.sites.get(&(space, site))?;
        let stack = facts.main?.0.stack;
        let catalog = &self.process.catalog;
        // What the first steps made is there before the first window: optimizer state, workspaces.
        let in_loop =
            matches!(&series.phase.clock, Clock::Loop(found) if found.contains(catalog, catalog.stack(stack).0));
        let from_first_step = in_loop && trend.shape == Shape::Flat;
        if from_first_step {
            (trend.shape, trend.growth) = (Shape::OneTime { at: 0.0 }, trend.reached);
        }
        let mut finding = self.outline(series, Subject::Site(space, site), &trend)?;
        finding.at_step = if from_first_step { Some(1) } else { finding.at_step };
        let grows = finding.kind == Kind::Minor;
        let is_interpreters =
            catalog.python.is_some() && space == Space::Heap && catalog.stack(stack).0 == NodeId::NONE;
        if (facts.import || is_interpreters && !grows && trend.growth < LEAK_IN_ALL) && !is_leak
            || (finding.grown_bytes as f64) < if grows { 1024.0 } else { MIB } && !is_leak
        {
            return None;
        }
        if let Shape::Steady(steady) = trend.shape {
            // The last windows end before the loop does. What the end shows is the truth, unless it was let go.
            let end = series.phase.steps().map_or(series.phase.end.work, |steps| steps.saturating_add(1)) as f64;
            let expected = trend.reached + steady.rate * (end - trend.until).max(0.0);
            let last = facts.last.bytes as f64;
            finding.live_bytes =
                if (trend.reached..=expected * 1.25).contains(&last) { last } else { expected }.round() as u64;
            // What the line held before the growth began is no part of it.
            let elapsed = series.windows.first().map_or(0.0, |first| first.x + 1.0);
            let before = trend.reached - trend.growth;
            if before > 2.0 * steady.rate * elapsed && before > finding.live_bytes as f64 / 10.0 {
                finding.live_bytes = finding.live_bytes.saturating_sub((before - steady.rate * elapsed) as u64);
            }
            finding.grown_bytes = finding.live_bytes;
        }
        finding.holders = blamed::holders(self.growth, series, (space, site), &finding, grows);
        finding.site = self.sites.frame(site);
        finding.source = Source::of(self.process, &finding.site);
        finding.space = space_name(space)?;
        finding.count = Some(facts.count.max(facts.last.count)).filter(|_| grows);
        finding.limit_bytes = limit(&finding, grows);
        let awaits_collector = self.growth.holders.collecting
            && space == Space::Heap
            && trend.growth < LEAK_IN_ALL
            && self.max_growth.is_none()
            && finding.holders.first().is_some_and(|holder| holder.cause == Cause::Garbage);
        if finding.limit_bytes.is_some() && (is_leak || finding.kind == Kind::LevelsOff) {
            finding.kind = Kind::Bounded;
        } else if is_leak && !awaits_collector {
            (finding.kind, finding.is_leak) = (Kind::Leak, true);
        }
        Some((finding, stack))
    }
}

fn lasts(series: &PhaseSeries, least_steps: u64, least_windows: usize) -> bool {
    series.phase.steps().is_none_or(|steps| steps >= least_steps) && series.windows.len() >= least_windows
}

/// What the site will reach, if all its sizeable holders are containers with a cap. One that is full and
/// still grows has items that grow.
fn limit(finding: &Finding, grows: bool) -> Option<u64> {
    let largest = finding.holders.first()?;
    let when_full = |holder: &Holder| {
        let container = holder.container.as_ref()?;
        let capacity = container.capacity.filter(|&capacity| {
            capacity > container.length
                || !grows
                || holder.bytes >= finding.live_bytes / 10 * 9 && holder.count >= capacity
        })?;
        Some((holder.bytes as f64 * capacity as f64 / container.length.max(1) as f64) as u64)
    };
    let sizeable = finding.holders.iter().filter(|holder| holder.bytes >= largest.bytes / 2);
    let limit = sizeable.map(when_full).collect::<Option<Vec<_>>>()?.into_iter().max()?;
    (limit >= finding.live_bytes / 10 * 7).then(|| limit.max(finding.live_bytes))
}

/// A kept tensor brings small heap blocks with it that no holder may claim. They share its fate.
fn explain_by_neighbours(findings: &mut [(Finding, StackId)]) {
    let bounded: Vec<_> = findings
        .iter()
        .filter(|(finding, _)| finding.kind == Kind::Bounded)
        .map(|(finding, _)| (finding.site.clone(), finding.live_bytes, finding.limit_bytes))
        .collect();
    for (finding, _) in findings
        .iter_mut()
        .filter(|(finding, _)| finding.is_leak && finding.space == "heap" && finding.holders.is_empty())
    {
        if let Some((_, live, Some(limit))) = bounded.iter().find(|(site, ..)| *site == finding.site) {
            finding.limit_bytes = Some((finding.live_bytes as f64 * *limit as f64 / (*live).max(1) as f64) as u64);
            (finding.kind, finding.is_leak) = (Kind::Bounded, false);
        }
    }
}
