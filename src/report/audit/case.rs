//! Judges one site, over the stretch of the run that says most about it.

use super::{Audit, Stretch};
use crate::growth::judge::{Course, Doubt, Floors, Judgement, Pace, judge, judge_by_parts};
use crate::growth::series::{Edges, Point, SiteKey, Subject};
use crate::replay::phases::Clock;
use crate::report::oom::Death;
use crate::thresholds::{ALIKE, FAR, FEW, LEAK_IN_ALL, LEAST_SECONDS, LEAST_STEPS, MANY, SLOWED, WINDOWS};
use leakline_trace::StackId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Excused,
    Undecided,
    Leak,
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub stretch: Stretch<'a>,
    pub judgement: Judgement,
    pub standing: Standing,
    /// The lasting floor in the stretch's first window.
    pub initial: f64,
}

impl<'a> Case<'a> {
    pub fn new(stretch: Stretch<'a>, judgement: Judgement) -> Case<'a> {
        Case { stretch, judgement, standing: Standing::Excused, initial: judgement.reached - judgement.growth }
    }

    /// Whether a clock that shows so many rises could settle it. Not if this one has seen them too, and doubts only
    /// the last stragglers.
    fn leaves_open(&self, key: SiteKey, rises: usize) -> bool {
        let Course::Unclear { bytes, .. } = self.judgement.course else { return false };
        let seen = self.stretch.points(key).windows(2).filter(|pair| pair[1].floor > pair[0].floor).count();
        bytes >= self.judgement.growth * SLOWED || seen as f64 * ALIKE < rises as f64
    }

    /// A count of a cache's misses rises with the cache, so by it the cache never slows. Time shows that it did.
    fn is_steady_only_by_its_own_count(&self, key: SiteKey) -> bool {
        let (series, points) = (self.stretch.series, self.stretch.points(key));
        let counts_branch = matches!(&series.phase.clock, Clock::Loop(step) if step.counts_branch);
        let Some((first, last)) = series.windows.first().zip(series.windows.last()) else { return false };
        let middle = series.windows.partition_point(|window| window.seconds < (first.seconds + last.seconds) / 2.0);
        let late_growth = points.get(middle).map(|point| self.judgement.reached - point.floor);
        // A leak behind the cache is a small share of the bytes too, but its misses keep coming.
        let last_quarter = last.seconds - (last.seconds - first.seconds) / 4.0;
        let last_misses = series.windows.iter().filter(|window| window.seconds >= last_quarter).count();
        counts_branch
            && self.standing == Standing::Leak
            && last_misses < MANY
            && late_growth.is_some_and(|bytes| bytes < self.judgement.growth * SLOWED)
    }
}

impl Stretch<'_> {
    pub fn judge(&self, points: &[Point]) -> Judgement {
        judge(self.floors(points))
    }

    fn floors<'a>(&'a self, points: &'a [Point]) -> Floors<'a> {
        Floors {
            windows: &self.series.windows,
            points,
            sample_bytes: self.series.sample_bytes as f64,
            ..Floors::default()
        }
    }

    /// Its count was read too seldom for its steps.
    pub fn is_coarse(&self) -> bool {
        self.series.steps().is_some_and(|steps| self.series.windows.len() as f64 * FAR < steps.min(WINDOWS) as f64)
    }

    pub fn points(&self, key: SiteKey) -> &[Point] {
        self.series.floors.get(&Subject::Site(key.0, key.1)).map_or(&[], Vec::as_slice)
    }

    pub fn edges(&self, key: SiteKey) -> Edges {
        self.series.edges.get(&key).copied().unwrap_or_default()
    }
}

impl<'a> Audit<'a> {
    /// The nests that a site lies in judge it; the main one does if there is none. The whole run judges
    /// what came outside them. None for the start-up: what imports made, unless that keeps growing.
    pub(super) fn case(&self, key: SiteKey) -> Option<Case<'a>> {
        let (facts, catalog) = (&self.growth.sites[&key], &self.process.catalog);
        let stacks = [facts.main?.0.stack, facts.latest];
        // What was alive before attaching has no stack, and has not grown.
        if self.process.is_attached && stacks[0] == StackId::NONE {
            return None;
        }
        let lies_in = |stretch: &Stretch| {
            stretch.nest.is_some_and(|nest| stacks.iter().any(|&stack| nest.contains(catalog, stack)))
        };
        let mut stretches = Vec::from_iter(self.stretches().filter(lies_in));
        if stretches.is_empty() {
            stretches.push(self.main());
        }
        let mut cases = Vec::from_iter(stretches.iter().map(|&stretch| self.case_over(stretch, key)));
        let whole = self.case_over(self.whole_run(), key);
        if matches!(whole.judgement.course, Course::LevelledOff { .. } | Course::Unclear { .. }) {
            cases.iter_mut().filter(|case| case.is_steady_only_by_its_own_count(key)).for_each(|case| *case = whole);
        }
        let covers = |stretch: &Stretch| {
            stretch.nest.is_none_or(|nest| nest.step_contains(catalog, facts.latest))
                || stretch.edges(key).highest >= whole.judgement.reached
                    && stretch.edges(key).highest > 0.0
                    && facts.last_rise > stretch.series.phase.start.checkpoint + 1
        };
        // A clock that stalled, or is another loop's, makes a few rises of many. One that began late misses most.
        let missed_most = cases.iter().all(|case| {
            case.stretch.nest.is_some_and(|nest| nest.is_incidental)
                && case.judgement.growth < whole.judgement.growth / 2.0
        });
        let time_tells_more = whole.standing == Standing::Leak
            && whole.judgement.pace().is_some_and(|pace| {
                (missed_most || cases[0].leaves_open(key, pace.rises))
                    && pace.rises >= MANY
                    && pace.rate * (whole.judgement.until - pace.since) >= LEAK_IN_ALL
            });
        if !stretches.iter().any(|stretch| covers(stretch) && !stretch.is_coarse()) || time_tells_more {
            cases.push(whole);
        }
        // What falls back between epochs is not growing in one of them.
        if matches!(cases[0].judgement.course, Course::FallsBack { .. }) {
            cases.retain(|case| case.standing == Standing::Excused || case.stretch.nest.is_none());
        }
        let telling = |case: &Case| (case.standing, !matches!(case.judgement.course, Course::Flat | Course::Faint));
        cases.into_iter().rev().max_by_key(telling).filter(|case| !facts.import || case.standing == Standing::Leak)
    }

    fn case_over(&self, stretch: Stretch<'a>, key: SiteKey) -> Case<'a> {
        let mut case = Case::new(stretch, self.judge_site(stretch, key));
        let Judgement { course, growth, reached, until, .. } = case.judgement;
        let edges = stretch.edges(key);
        let accumulates = edges.last_count > edges.first_count;
        case.judgement.course = match course {
            // Ever larger models, each replacing the last, rise a few times too.
            Course::Rising(pace) if pace.rises <= FEW + 1 && !accumulates => {
                Course::Unclear { doubt: Doubt::FewRises(pace.rises), bytes: growth, at: until }
            }
            // Not if they are the last stragglers into a cache that has all but filled.
            Course::Unclear { doubt: Doubt::FewRises(rises @ FEW..), bytes, .. }
                if accumulates && bytes >= growth * SLOWED && self.fills_container(key) =>
            {
                let (length, seconds) = (stretch.series.length(), stretch.series.seconds());
                let (rate, per_second) = (reached / length.max(1e-9), reached / seconds.max(1e-9));
                Course::Rising(Pace { rate, per_second, since: stretch.series.span.0, rises, bursts: rises })
            }
            course => course,
        };
        if stretch.nest.is_none() && matches!(case.judgement.course, Course::Rising(_) | Course::Unclear { .. }) {
            case.judgement.course = self.unless_one_call(key, &case.judgement);
        }
        case.standing = self.standing(&case, key.0, Some(key));
        if stretch.series.steps().is_some_and(|steps| steps < LEAST_STEPS) && self.was_freed_before_death(key, reached)
        {
            case.standing = Standing::Excused;
        }
        case
    }

    fn judge_site(&self, stretch: Stretch, key: SiteKey) -> Judgement {
        let (facts, points) = (&self.growth.sites[&key], stretch.points(key));
        let starts_empty =
            !self.is_cut.0 && stretch.nest.is_some_and(|nest| nest.contains(&self.process.catalog, facts.latest));
        let exit =
            if self.nests.is_empty() && self.process.catalog.python.is_some() { LEAST_SECONDS / FAR } else { 0.0 };
        let closing = stretch.edges(key).closing;
        judge_by_parts(Floors { starts_empty, closing, exit, ..stretch.floors(points) })
    }

    /// A census outranks a curve: a container that has gained an item with each rise will go on doing so.
    fn fills_container(&self, key: SiteKey) -> bool {
        let tracks = self.growth.holders.tracks(key.0, key.1);
        tracks.iter().any(|track| track.lengths.is_some_and(|(first, latest)| latest > first && latest >= FEW as u64))
    }

    fn was_freed_before_death(&self, key: SiteKey, reached: f64) -> bool {
        let facts = &self.growth.sites[&key];
        let held = match self.death {
            Some(Death::Refused(_)) => facts.at_refusal,
            Some(Death::Killed) => Some(facts.last.bytes),
            None => None,
        };
        held.is_some_and(|held| (held as f64) < reached / 2.0)
    }

    /// How far a site's floor rose in all.
    pub(super) fn risen(&self, case: &Case) -> u64 {
        (case.judgement.reached - if self.is_cut.0 { case.initial } else { 0.0 }) as u64
    }
}
