//! Which growth is large enough to matter, and the least that would have been noticed.

use super::{Audit, Case, Fills, Standing, Stretch};
use crate::growth::judge::{Course, Judgement, Pace};
use crate::growth::series::SiteKey;
use crate::report::Rate;
use crate::thresholds::*;
use leakline_trace::Space;

/// Unsampled Python objects show only as their arenas pile up, and sampling starts again at the second.
const UNSAMPLED_ARENAS: f64 = 3.0 * MIB;

impl Audit<'_> {
    /// `site` is None for growth that no one line has.
    pub fn standing(&self, case: &Case, space: Space, site: Option<SiteKey>) -> Standing {
        match case.judgement.course {
            Course::Rising(pace) if self.matters(case.stretch, &case.judgement, pace, space, site) => Standing::Leak,
            Course::Unclear { bytes, .. } if bytes >= self.allowance(case.stretch).unwrap_or(LEAK_IN_ALL) => {
                Standing::Undecided
            }
            _ => Standing::Excused,
        }
    }

    /// What `--max-growth` allows over a stretch, and no less than samples can show.
    fn allowance(&self, stretch: Stretch) -> Option<f64> {
        let allowed = match self.max_growth? {
            Rate::PerStep(bytes) => bytes * self.main().series.steps()? as f64,
            Rate::PerSecond(bytes) => bytes * stretch.series.seconds(),
        };
        Some(allowed.max(LEAK_IN_ALL))
    }

    /// A loop that takes turns with the step, such as validation, has its growth spread over the steps.
    pub fn per_step(&self, stretch: Stretch, pace: Pace) -> Option<f64> {
        let (main, own) = (self.main().series, stretch.series);
        let overlaps = own.phase.start.checkpoint < main.phase.end.checkpoint
            && main.phase.start.checkpoint < own.phase.end.checkpoint;
        let steps = own.steps()? as f64;
        Some(pace.rate * main.steps().filter(|_| overlaps).map_or(1.0, |main| steps / main.max(1) as f64))
    }

    /// Whether a stretch is long enough, and enough of the run, for a small rate in it to be believed.
    fn shows_rates(&self, stretch: Stretch) -> bool {
        let is_long = |steps| steps >= LEAST_STEPS || self.death.is_some();
        match stretch.nest {
            Some(nest) => !nest.is_incidental && stretch.series.steps().is_some_and(is_long),
            None => self.nests.is_empty() && (stretch.series.is_sustained || self.process.catalog.python.is_none()),
        }
    }

    fn matters(
        &self,
        stretch: Stretch,
        judgement: &Judgement,
        pace: Pace,
        space: Space,
        site: Option<SiteKey>,
    ) -> bool {
        let (per_step, grown) = (self.per_step(stretch, pace), pace.rate * (judgement.until - pace.since));
        let is_python = self.process.catalog.python.is_some();
        let may_be_caches = space == Space::Heap && judgement.estimated && is_python && grown < INTERPRETER_CACHES;
        // Someone else's program, such as `make`, keeps what it has read until it ends.
        let is_foreign = || !is_python && space == Space::Heap && site.is_none_or(|key| !self.sites.is_readable(key.1));
        // Little a step is excused as a history of numbers. Large blocks, each kept by one step of many, are not that.
        let keeps_large_blocks = || {
            site.is_some_and(|key| {
                let edges = stretch.edges(key);
                let exact = || stretch.points(key).iter().map(|point| point.exact);
                // What the line held from the start, such as a workspace, is not what it keeps.
                let bytes = exact().fold(0.0, f64::max) - exact().next().unwrap_or(0.0);
                let blocks = edges.most_exact_count - edges.first_exact_count;
                blocks >= MANY as u64 && bytes >= (blocks as f64 * LARGE_BLOCK).max(grown / 2.0)
            })
        };
        match (self.max_growth, per_step) {
            _ if !self.shows_rates(stretch) => grown.max(judgement.growth) >= LEAK_IN_ALL,
            (Some(Rate::PerStep(budget)), Some(rate)) => rate > budget,
            (Some(Rate::PerSecond(budget)), _) => pace.per_second > budget,
            _ if grown >= LEAK_IN_ALL => true,
            _ if may_be_caches || is_foreign() => false,
            (_, Some(rate)) if rate.round() >= LEAK_PER_STEP => true,
            (_, Some(_)) if !keeps_large_blocks() => false,
            _ => grown >= LEAK_BY_TIME && pace.per_second * 3600.0 >= LEAK_IN_ALL,
        }
    }

    /// Whether the run is long enough to show that nothing leaks.
    pub fn can_clear(&self) -> bool {
        let clears = |stretch: Stretch| {
            let (series, phase) = (stretch.series, &stretch.series.phase);
            let is_long = match series.steps() {
                Some(steps) => steps >= LEAST_STEPS,
                None if self.process.catalog.python.is_some() => series.is_sustained,
                None => phase.end.work.saturating_sub(phase.start.work) >= LEAST_ALLOCATIONS,
            };
            is_long && series.windows.len() > MANY && self.shows_rates(stretch)
        };
        self.stretches().any(clears)
    }

    /// The least growth over the main stretch that sampling would have shown.
    pub fn resolution(&self) -> f64 {
        if self.process.header.exact { 0.0 } else { self.main().series.sample_bytes as f64 * SAMPLES_TO_SHOW }
    }

    /// The least steady growth over the main stretch that is found.
    pub(super) fn least_leak(&self, space: Space) -> f64 {
        let series = self.main().series;
        let by_time = LEAK_BY_TIME.max(LEAK_IN_ALL * series.seconds() / 3600.0);
        let by_rate = series.steps().map_or(by_time, |steps| LEAK_PER_STEP * steps.max(1) as f64);
        let least = if self.shows_rates(self.main()) { by_rate.min(LEAK_IN_ALL) } else { LEAK_IN_ALL };
        if space != Space::Heap {
            return least;
        }
        let caches = self.process.catalog.python.as_ref().map_or(0.0, |_| INTERPRETER_CACHES);
        let arenas = if self.process.vitals.arenas_only { UNSAMPLED_ARENAS } else { 0.0 };
        least.max(caches).max(self.resolution() + arenas)
    }

    /// The slowest steady leak that would have been found, in bytes a step and bytes a second.
    pub fn power(&self, space: Space, fills: &Fills) -> (Option<f64>, f64) {
        let series = self.main().series;
        let least = self.least_leak(space);
        let least = if space == Space::Heap { fills.least_leak(least, &series.windows) } else { least };
        (series.steps().map(|steps| least / steps.max(1) as f64), least / series.seconds().max(1e-9))
    }
}
