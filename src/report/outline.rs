//! The figures and holders of a case, which are the same whatever the ruling on it.

use super::blamed;
use super::keeping::Keeping;
use super::model::{Finding, Holder, Kind};
use crate::holders::history::HolderHistory;
use crate::replay::clock::Tick;
use crate::replay::sites::Sites;
use crate::replay::space_name;
use crate::verdict::case::{Case, What};
use crate::verdict::cohorts::levels;
use crate::verdict::evidence::Gauge;
use crate::verdict::sizes::Sizes;
use crate::verdict::survivors::Series;
use crate::verdict::trend::LEAST_IN_A_TAIL;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub(super) struct Outliner<'a> {
    pub sizes: Sizes<'a>,
    pub sites: &'a Sites<'a>,
    pub censuses: &'a HolderHistory,
}

/// A label for a floor that does not keep rising. It decides nothing.
struct Shape {
    kind: Kind,
    bytes: f64,
    at: Option<Tick>,
    is_estimated: bool,
}

impl<'a> Outliner<'a> {
    pub fn keeping(self, case: &Case) -> Keeping<'a> {
        Keeping {
            process: self.sizes.process,
            sites: self.sites,
            space: case.subject.space,
            since: self.sizes.clock.times[case.stretch.start],
        }
    }

    /// Growth that continues has the kind `Minor` here. Neither its site nor its holders are filled in.
    pub fn figures(self, case: &Case) -> Finding {
        let (clock, stretch) = (self.sizes.clock, case.stretch);
        let floor = levels(&case.subject.by_floor, case.end.max(stretch.end));
        let shape = match case.growth {
            Some(growth) => Shape {
                kind: Kind::Minor,
                bytes: growth.kept.bytes,
                at: Some(growth.since),
                is_estimated: growth.is_estimated,
            },
            None => self.shape(case),
        };
        let at = shape.at.map(|tick| tick.max(stretch.start));
        // A loop's count is first read a few steps in, and what came by then is put down to its first.
        let step = |tick: Tick| {
            if tick <= stretch.start + 1 { stretch.step_at(stretch.start) } else { stretch.step_at(tick - 1) }
        };
        Finding {
            space: space_name(case.subject.space).unwrap_or_default(),
            pool: self.pool(case),
            kind: shape.kind,
            live_bytes: case.bytes().max(shape.bytes).round() as u64,
            grown_bytes: shape.bytes.round() as u64,
            count: case.growth.map(|growth| growth.kept.blocks.round() as u64).filter(|&blocks| blocks > 0),
            bytes_per_step: case.growth.and_then(|growth| growth.per_step).map(|rate| rate.round() as u64),
            bytes_per_second: case.growth.map(|growth| growth.per_second.round() as u64),
            bursts: case
                .growth
                .map(|growth| growth.bursts)
                .filter(|&bursts| bursts < LEAST_IN_A_TAIL)
                .map(|few| few as u64),
            steps_of_another_loop: case.stretch.steps.filter(|_| !case.stretch.overlaps(self.sizes.clock.main())),
            estimated: shape.is_estimated || matches!(case.subject.what, What::Gauge(Gauge::Residual | Gauge::Copied)),
            at_step: at.and_then(step).map(|step| step.max(1.0) as u64),
            at_seconds: at.map(|tick| clock.seconds(tick)),
            floor: (stretch.start..floor.len()).map(|tick| (clock.seconds(tick), floor[tick].round() as u64)).collect(),
            main_stack: case.subject.stack,
            ..Finding::default()
        }
    }

    /// The library's pool that has most of a case's bytes, if one has.
    fn pool(self, case: &Case) -> Option<&'static str> {
        let mut bytes = BTreeMap::<_, f64>::new();
        for account in &case.subject.accounts {
            let cohorts = self.sizes.evidence.accounts[account].by_birth.cohorts();
            let alive = cohorts.filter(|cohort| cohort.is_alive_at(case.end)).map(|cohort| cohort.amount.bytes);
            *bytes.entry(account.pool.library_pool()).or_default() += alive.sum::<f64>();
        }
        Some(bytes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?.0?.library().name())
    }

    fn shape(self, case: &Case) -> Shape {
        let (clock, cohorts) = (&self.sizes.clock.readings, &case.subject.by_floor[..]);
        let series =
            Series { clock, cohorts, start: case.stretch.start.min(case.end), end: case.end, has_births: false };
        let mut survivors = series.survivors();
        // A few long lives among crumbs make all else too young to prove a leak, but it is still there to be listed.
        if survivors.too_young.bytes > 8.0 * survivors.freed.iter().map(|cohort| cohort.amount.bytes).sum::<f64>() {
            let alive = Vec::from_iter(cohorts.iter().copied().filter(|cohort| cohort.is_alive_at(survivors.end)));
            survivors.births = Series { cohorts: &alive, end: survivors.end, ..series }.survivors().births;
        }
        // A gauge's first reading is no rise. Nor is what a line made before the loop, unless it lies in the loop.
        let is_in_loop =
            |nest: &crate::replay::nests::Nest| nest.step_contains(&self.sizes.process.catalog, case.subject.stack);
        let first = if case.stretch.nest.as_ref().is_none_or(is_in_loop) && !case.subject.accounts.is_empty() {
            0
        } else {
            case.stretch.start + 2
        };
        let births = &survivors.births[survivors.births.partition_point(|birth| birth.tick < first)..];
        let risen: crate::verdict::cohorts::Amount = births.iter().map(|birth| birth.amount).sum();
        // What each step makes anew, such as gradients, is no tooth.
        let teeth = Vec::from_iter(survivors.freed.iter().copied().filter(|cohort| cohort.died > cohort.born + 3));
        let tooth = levels(&teeth, survivors.end).into_iter().fold(0.0, f64::max);
        let is_estimated = risen.variance.sqrt() > risen.bytes / 200.0;
        let jump = births.iter().max_by(|a, b| a.amount.bytes.total_cmp(&b.amount.bytes));
        let mut left = risen.bytes * 0.98;
        let nearly_all = births.iter().find(|birth| {
            left -= birth.amount.bytes;
            left <= 0.0
        });
        let (kind, bytes, at) = match jump {
            _ if tooth > risen.bytes && teeth.len() >= LEAST_IN_A_TAIL => (Kind::Sawtooth, tooth, None),
            Some(jump) if births.len() <= 3 || jump.amount.bytes > risen.bytes / 2.0 => {
                (Kind::OneTime, risen.bytes, Some(jump))
            }
            _ => (Kind::LevelsOff, risen.bytes, nearly_all),
        };
        // A few samples show nothing.
        let bytes = if kind != Kind::Sawtooth && bytes < 3.0 * risen.variance.sqrt() { 0.0 } else { bytes };
        Shape { kind, bytes, at: at.map(|birth| birth.tick), is_estimated }
    }

    /// The one to act on comes first.
    pub fn holders(self, case: &Case, figures: &Finding) -> Vec<Holder> {
        blamed::holders(self.keeping(case), self.censuses, self.sizes.clock, case, figures)
    }
}
