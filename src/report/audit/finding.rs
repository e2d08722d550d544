//! From a judged site to its finding: the kind, the figures and the holders.

use super::{Audit, Case, Standing, caps};
use crate::growth::judge::{Course, Doubt, Pace};
use crate::growth::series::{Point, SiteKey};
use crate::replay::space_name;
use crate::report::keeping::Keeping;
use crate::report::model::{Cause, Finding, Kind, Source};
use crate::report::{blamed, undecided, wrappers};
use crate::thresholds::{AFTERMATH, KIB, LEAK_IN_ALL, MANY, MIB, SLOWED};
use leakline_trace::{NodeId, Space};

impl Audit<'_> {
    /// The parts of a finding that follow from its course alone. Growth is `Minor` until it is found to matter.
    pub fn outline(&self, case: &Case, points: &[Point]) -> Option<Finding> {
        let (series, judgement) = (case.stretch.series, case.judgement);
        let course = match judgement.course {
            // Its time is that of the last straggler, and not of a jump.
            Course::Unclear { doubt: Doubt::FewRises(2..), bytes, at }
                if case.standing == Standing::Excused && bytes < judgement.growth * SLOWED =>
            {
                Course::LevelledOff { at }
            }
            course => course,
        };
        let (kind, at, grown) = match course {
            Course::Rising(pace) => (Kind::Minor, Some(pace.since), judgement.growth),
            Course::LevelledOff { at } | Course::Unclear { doubt: Doubt::Paused, at, .. } => {
                (Kind::LevelsOff, Some(at), if self.is_cut.0 { judgement.growth } else { judgement.reached })
            }
            Course::FallsBack { height } | Course::Unclear { doubt: Doubt::NewHigh, bytes: height, .. } => {
                (Kind::Sawtooth, None, height)
            }
            Course::Jumped { at } | Course::Unclear { at, .. } => (Kind::OneTime, Some(at), judgement.growth),
            Course::Flat | Course::Faint => return None,
        };
        let (pace, index) =
            (judgement.pace(), at.and_then(|at| series.windows.iter().position(|window| window.x >= at)));
        let step = |index: usize| match index {
            0 => series.span.0.max(1.0) as u64,
            _ => (series.windows[index].x as u64).saturating_sub(1).max(1),
        };
        Some(Finding {
            kind,
            live_bytes: judgement.reached.max(grown) as u64,
            grown_bytes: grown as u64,
            growth_bytes: judgement.growth as u64,
            bytes_per_step: pace.and_then(|pace| self.per_step(case.stretch, pace)).map(|rate| rate.round() as u64),
            bytes_per_second: pace.map(|pace| pace.per_second.round() as u64),
            bursts: pace.map(|pace| pace.bursts as u64).filter(|&bursts| bursts < MANY as u64),
            estimated: judgement.estimated,
            at_step: series.steps().and(index).map(step),
            at_seconds: index.map(|index| series.windows[index].seconds),
            floor: series
                .windows
                .iter()
                .zip(points)
                .map(|(window, point)| (window.seconds, point.floor as u64))
                .collect(),
            undecided: (case.standing == Standing::Undecided).then(|| undecided::of_course(judgement.course)).flatten(),
            ..Finding::default()
        })
    }

    /// None for a site that is excused, and too small to list.
    pub(super) fn site_finding(&self, key: SiteKey, case: &Case) -> Option<Finding> {
        let (facts, catalog, mut case) = (&self.growth.sites[&key], &self.process.catalog, *case);
        let (stack, stretch) = (facts.main?.0.stack, case.stretch);
        // What the first steps made is there before the first window: optimizer state, workspaces.
        let in_step = stretch.nest.is_some_and(|nest| nest.step_contains(catalog, stack));
        if in_step && !self.is_cut.0 && case.judgement.course == Course::Flat {
            (case.judgement.course, case.judgement.growth) = (Course::Jumped { at: 0.0 }, case.judgement.reached);
        }
        let mut finding = self.outline(&case, stretch.points(key))?;
        let pace = case.judgement.pace();
        let is_interpreters =
            catalog.python.is_some() && key.0 == Space::Heap && catalog.stack(stack).0 == NodeId::NONE;
        let is_outside_steps = stretch.nest.is_none_or(|nest| nest.is_incidental) && !self.nests.is_empty();
        let least = match pace {
            _ if is_outside_steps || is_interpreters && pace.is_none() => LEAK_IN_ALL,
            Some(_) => KIB,
            None => MIB,
        };
        if case.standing == Standing::Excused && (finding.grown_bytes as f64) < least {
            return None;
        }
        finding.growth_bytes = self.risen(&case);
        if let Some(pace) = pace {
            self.complete_figures(&mut finding, key, &case, pace);
        }
        finding.is_arenas = facts.is_arenas;
        (finding.site, finding.main_stack) = (self.sites.frame(key.1), stack);
        let keeping = Keeping { process: self.process, sites: self.sites, space: key.0 };
        finding.holders = blamed::holders(keeping, self.growth, stretch.series, key, &finding, pace.is_some());
        finding.source = Source::of(self.process, &finding.site);
        if finding.holders.is_empty() && pace.is_some() && key.0 == Space::Heap {
            finding.holders.extend(wrappers::iterator(keeping, &finding, &self.growth.holders));
        }
        finding.space = space_name(key.0)?;
        finding.limit_bytes = caps::limit(&finding, pace.is_some());
        let awaits_collector = self.growth.holders.collecting
            && key.0 == Space::Heap
            && case.judgement.growth < LEAK_IN_ALL
            && self.max_growth.is_none()
            && finding.holders.first().is_some_and(|holder| holder.cause == Cause::Garbage);
        if finding.limit_bytes.is_some() && (case.standing != Standing::Excused || finding.kind == Kind::LevelsOff) {
            (finding.kind, finding.undecided) = (Kind::Bounded, None);
        } else if case.standing == Standing::Leak && !awaits_collector {
            (finding.kind, finding.is_leak) = (Kind::Leak, true);
        }
        Some(finding)
    }

    /// The last window begins before the growth ends, and the first after it has begun.
    fn complete_figures(&self, finding: &mut Finding, key: SiteKey, case: &Case, pace: Pace) {
        let (facts, series, edges) = (&self.growth.sites[&key], case.stretch.series, case.stretch.edges(key));
        let (reached, one_step) = (case.judgement.reached, f64::from(series.steps().is_some() && !self.is_cut.1));
        let expected = match finding.bursts {
            Some(_) => edges.closing.clamp(reached, 2.0 * reached),
            None => reached + pace.rate * (series.span.1 + one_step - case.judgement.until).max(0.0),
        };
        let unseen = series.windows.first().map_or(0.0, |first| pace.rate * (first.x + one_step - series.span.0));
        let is_older = case.initial > 2.0 * unseen && case.initial > expected * AFTERMATH && finding.bursts.is_none();
        let before = if self.is_cut.0 || is_older { (case.initial - unseen).max(0.0) } else { 0.0 };
        // What the end shows is the truth, unless it was let go or has the last step's leftovers.
        let last = facts.last.bytes as f64;
        let is_kept = !self.is_cut.1 && (reached..=expected + (expected - before) * 2.5 * AFTERMATH).contains(&last);
        let end = if is_kept { last } else { expected }.round();
        (finding.live_bytes, finding.grown_bytes) = ((end - before) as u64, (end - before) as u64);
        finding.growth_bytes = if self.is_cut.0 { finding.grown_bytes } else { end as u64 };
        finding.count = Some(match self.is_cut {
            (false, false) => facts.count.max(facts.last.count),
            (from, _) => edges.last_count.saturating_sub(if from { edges.first_count } else { 0 }),
        });
    }
}
