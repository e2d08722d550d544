//! Gathers for the verdict what censuses and stacks say of a case. It decides nothing.

use super::attached::Censuses;
use super::driver::Driver;
use super::known_causes;
use super::model::{Cause, Finding, Holder};
use super::outline::Outliner;
use super::resources;
use crate::forecast::parts::PartId;
use crate::holders::blame::floor_by;
use crate::replay::Trace;
use crate::replay::loops::Role;
use crate::replay::phases::LEAST_STEPS;
use crate::replay::recurrence::{self, Recurrence};
use crate::replay::roles::Kind;
use crate::replay::survey::Process;
use crate::verdict::case::{Case, What};
use crate::verdict::evidence::{Evidence, Gauge};
use crate::verdict::policy::{Circumstances, Judged};
use crate::verdict::sizes::LEAK_IN_ALL;
use leakline_trace::{Ending, Hold, Space};

/// A shorter container that gains no items is more likely a record whose fields grow.
const LONG_CONTAINER: u64 = 256;

pub(super) struct Inquirer<'a> {
    pub outliner: Outliner<'a>,

    pub attached: Option<&'a Censuses<'a>>,
    pub driver: &'a Driver<'a>,
    pub is_tool: bool,
    /// The process's cases for which the forecast has no room.
    pub exhausting: &'a [PartId],
}

impl Inquirer<'_> {
    pub fn of(&self, case: &Case, earlier: &[Judged]) -> Circumstances {
        let (Outliner { sizes, sites, censuses }, stack) = (self.outliner, case.subject.stack);
        let mut figures = self.outliner.figures(case);
        figures.holders = self.outliner.holders(case, &figures);
        let (cap, uncapped_share) = cap(&figures, case.growth.is_some()).unzip();
        let exhausts = self.exhausting.iter().any(|&part| part == PartId::of(part.process, case));
        let is_one_graph = || {
            let tracks = censuses.tracks(&case.subject.accounts, None);
            tracks.iter().any(|track| track.holding.hold == Hold::Graph)
                && tracks.iter().all(|track| track.holding.length().is_none_or(|length| length < LEAST_STEPS))
        };
        let is_lineless = matches!(case.subject.what, What::Gauge(_));
        let recurrence =
            (case.stretch.nest.is_none() && !is_lineless).then(|| match sizes.process.catalog.is_import(stack) {
                true => Recurrence::Never,
                false => recurrence::of(sizes.process, &sizes.clock.all_loops, stack),
            });
        // Reading a stack's symbols is slow, so it is left for growth that could be a leak.
        figures.stack = if sizes.matters(case) || exhausts { sites.stack(stack) } else { Vec::new() };
        Circumstances {
            cap,
            // Small growth that the user has allowed stays so.
            exhausts: exhausts && (sizes.budget.is_none() || sizes.matters(case)),
            uncapped_share: uncapped_share.unwrap_or(0.0),
            is_shared: cap.is_some() && uncapped_share > Some(0.0),
            claimed: claimed(&figures, sizes.resolution() / 5.0),
            is_collectable: censuses.collecting
                && figures.holders.first().is_some_and(|own| own.cause == Cause::Garbage),
            is_one_graph: recurrence == Some(Recurrence::InLayers) && is_one_graph(),
            holds_no_more: overwrites_a_container(case, &figures, sizes.evidence)
                || self
                    .attached
                    .is_some_and(|attached| attached.only_replaces(case, &figures, sizes.evidence, earlier)),
            known_limit: known_causes::limit(&figures).map(|bytes| bytes as f64),
            is_drivers: !figures.stack.is_empty() && self.driver.keeps_for_another(case, earlier)
                || matches!(case.subject.what, What::Gauge(Gauge::Remainder(_)))
                    && self.driver.pads_another(case, earlier)
                || resources::is_counted_elsewhere(case, &figures),
            is_foreign: self.is_foreign(case),
            is_optimizers_state: !is_lineless && recurrence != Some(Recurrence::Again) && self.is_first_step(case),
            recurrence,
        }
    }

    /// An optimizer makes its state parameter by parameter, which looks like steady growth for as long as that takes.
    fn is_first_step(&self, case: &Case) -> bool {
        let (catalog, stack) = (&self.outliner.sizes.process.catalog, case.subject.stack);
        let steps = || case.subject.by_birth.iter().filter_map(|cohort| case.stretch.step_at(cohort.born));
        let is_repeated = match steps().reduce(f64::min).zip(steps().reduce(f64::max)) {
            Some((first, last)) => last > first + 1.0,
            None => self
                .outliner
                .sizes
                .clock
                .all_loops
                .iter()
                .any(|own| own.role != Role::Internal && own.contains(catalog, catalog.leaf(stack))),
        };
        !is_repeated && catalog.python_frames(catalog.stack(stack).0).any(|frame| frame.code.is_in_torch("optim/"))
    }

    /// Someone else's program, such as `make` or a launcher's shell, keeps what it has read until it ends. In a tool
    /// that the job ran and outlived, only the user's own code is judged.
    fn is_foreign(&self, case: &Case) -> bool {
        let Outliner { sizes, sites, .. } = self.outliner;
        let site = case.subject.what.site();
        if self.is_tool {
            let frame = site.filter(|&site| sites.is_readable(site)).map(|site| sites.frame(site));
            return frame.is_none_or(|own| own.line.is_none() || own.file.is_some_and(|file| file.starts_with('<')));
        }
        let is_native = sizes.process.catalog.python.is_none() && case.subject.space == Space::Heap;
        let is_small = case.bytes() < LEAK_IN_ALL && sizes.budget.is_none();
        let is_readable = site.is_some_and(|site| sites.is_readable(site));
        is_native && (sizes.process.role.kind == Kind::Launcher || is_small && !is_readable)
    }
}

/// A compiler or the like, which the program ran and outlived. It grows until it is done, and then all of it is returned.
pub(super) fn is_tool(trace: &Trace, process: &Process) -> bool {
    let own = &process.header;
    let mut run = trace.processes.iter().filter(|other| other.header.run == own.run && other.header.host == own.host);
    let is_done = matches!(process.ending, Some(Ending::Exit(_) | Ending::Exec));
    let outlives = |other: &Process| {
        let end = |process: &Process| process.header.started.saturating_add(process.last.time);
        let is_much_longer = other.last.time / 2 > process.last.time;
        let is_its_python = other.catalog.python.is_some() && process.catalog.python.is_none();
        other.header.started < own.started
            && end(other) > end(process)
            && (is_much_longer && !other.loops.is_empty() || is_its_python)
    };
    is_done
        && !own.forked
        && process.devices.is_empty()
        && !process.spaces.contains_key(&Space::Cpu)
        && run.any(outlives)
}

/// Whether it goes into a long container that gains no items, while its space's total stands still. Then it takes the
/// place of what other lines had put there, as in a replay buffer that was filled first.
fn overwrites_a_container(case: &Case, figures: &Finding, evidence: &Evidence) -> bool {
    let is_level = |holder: &Holder| {
        !holder.gains && holder.container.as_ref().is_some_and(|container| container.length >= LONG_CONTAINER)
    };
    let total = |tick| evidence.totals.get(&(case.subject.space, tick)).map(|&bytes| bytes as f64);
    let lowest = |from, to| (from..=to).filter_map(total).reduce(f64::min);
    let rise = |since: usize| {
        let eighth = case.end.saturating_sub(since) / 8;
        Some(lowest(case.end - eighth, case.end)? - lowest(since + 1, since + 1 + eighth)?)
    };
    figures.holders.first().is_some_and(is_level)
        && case.growth.and_then(|growth| rise(growth.since)).is_some_and(|rise| rise.abs() < case.bytes() / 3.0)
}

pub(super) fn has_cap(holder: &Holder) -> bool {
    holder.container.as_ref().is_some_and(|container| container.capacity.is_some())
}

/// The size of the whole finding at the census that counted this holder.
fn whole_when_counted(figures: &Finding, holder: &Holder) -> f64 {
    let counted = holder.counted_at.as_ref().map_or(f64::INFINITY, |at| at.seconds);
    floor_by(&figures.floor, counted).min(figures.live_bytes as f64)
}

/// If containers with a cap hold the growth: its size when they are full, and the share that one without a cap also
/// holds. If a container is full and its memory still grows, its items are growing, and the cap does not count.
pub(super) fn cap(figures: &Finding, grows: bool) -> Option<(f64, f64)> {
    let when_full = |holder: &Holder| {
        let container = holder.container.as_ref()?;
        let capacity = container.capacity.filter(|&capacity| {
            capacity > container.length
                || !grows
                || holder.bytes >= figures.live_bytes / 10 * 9 && holder.count >= capacity
        })?;
        Some(holder.bytes as f64 * capacity as f64 / container.length.max(1) as f64)
    };
    let (largest, live) = (figures.holders.iter().map(|holder| holder.bytes).max()?, figures.live_bytes as f64);
    let sizeable = figures.holders.iter().filter(|holder| holder.bytes >= largest / 2);
    let most = sizeable.map(when_full).collect::<Option<Vec<_>>>()?.into_iter().fold(0.0, f64::max);
    // Containers add up if each has blocks of its own. Two that share them hold more between them than there is.
    let capped = figures.holders.iter().filter_map(|holder| Some((holder.bytes as f64, when_full(holder)?)));
    let (held, together) = capped.fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
    let limit = if held <= whole_when_counted(figures, &figures.holders[0]) * 1.1 { together } else { most };
    let gains = |holder: &&Holder| !has_cap(holder) && holder.items_per_step.is_some();
    let share = |holder: &Holder| holder.bytes as f64 / whole_when_counted(figures, holder).max(largest as f64);
    (limit >= live * 0.7)
        .then(|| (limit.max(live), figures.holders.iter().filter(gains).map(share).fold(0.0, f64::max)))
}

/// The largest share of the growth that one holder without a cap has. A variable of the step under way holds a few
/// blocks too, and sampling can inflate those to `chance` bytes. So a smaller holder counts only if it gains items.
fn claimed(figures: &Finding, chance: f64) -> f64 {
    let keeps =
        |holder: &&Holder| !has_cap(holder) && (holder.items_per_step.is_some() || holder.bytes as f64 >= chance);
    let share = |holder: &Holder| (holder.bytes as f64 / whole_when_counted(figures, holder).max(1.0)).min(1.0);
    figures.holders.iter().filter(keeps).map(share).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::holders::holding::Holding;
    use crate::report::model::CountedAt;

    /// The line gains 1,000 bytes a second for 100 seconds.
    fn claimed_by(bytes: u64, seconds: f64, items_per_step: Option<f64>) -> f64 {
        let counted_at = Some(CountedAt { seconds, step: None });
        let holder = Holder { items_per_step, counted_at, ..Holding { bytes, ..Holding::default() }.into() };
        let floor = (0..=100).map(|second| (second as f64, second * 1000)).collect();
        claimed(&Finding { floor, live_bytes: 100_000, holders: vec![holder], ..Finding::default() }, 10_000.0)
    }

    #[test]
    fn a_name_claims_the_share_that_it_had_at_its_census() {
        assert_eq!([claimed_by(18_000, 90.0, None), claimed_by(15_000, 20.0, None)], [0.2, 0.75]);
        assert_eq!(claimed_by(4_000, 5.0, None), 0.0, "one sample can be all of a line early on");
        assert_eq!(claimed_by(4_000, 5.0, Some(1.0)), 0.8, "but not of a container that gains items");
    }
}
