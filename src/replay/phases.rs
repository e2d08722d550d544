//! The stretches of a run over which growth is judged, each with its own idea of progress.

use super::catalog::Catalog;
use super::loops::{self, Loop, Role};
use super::state::State;
use super::survey::{Position, Process};

/// A loop with this many turns is the step, unless it says that it counts epochs.
const STEP_TURNS: u64 = 40;
/// Fewer steps than this cannot tell a leak from a warm-up.
pub const LEAST_STEPS: u64 = 20;
const MAX_PHASES: usize = 6;

#[derive(Clone)]
pub enum Clock {
    /// Calls of `leakline.step()`, and how many there were.
    Explicit(u64),
    Loop(Box<Loop>),
    /// Allocations: time with the idle spells taken out.
    Work,
}

#[derive(Clone)]
pub struct Phase {
    pub clock: Clock,
    pub start: Position,
    pub end: Position,
}

impl Phase {
    pub fn steps(&self) -> Option<u64> {
        match &self.clock {
            Clock::Explicit(steps) => Some(*steps),
            Clock::Loop(found) => Some(found.count),
            Clock::Work => None,
        }
    }

    /// The step that has begun, or the work done.
    pub fn position(&self, state: &State) -> u64 {
        match &self.clock {
            Clock::Explicit(_) => state.steps,
            Clock::Loop(found) => {
                state.turns.get(&found.head).map_or(0, |&turns| loops::count(turns, found.counts_repeats))
            }
            Clock::Work => state.work,
        }
    }

    pub fn seconds(&self) -> f64 {
        self.end.time.saturating_sub(self.start.time) as f64 / 1e9
    }

    fn of_loop(found: &Loop) -> Phase {
        Phase { start: found.activity.start, end: found.activity.end, clock: Clock::Loop(Box::new(found.clone())) }
    }
}

/// The mean of its shares of the run's time and of its work.
fn share(process: &Process, start: Position, end: Position) -> f64 {
    let part = |clock: fn(Position) -> u64| {
        clock(end).saturating_sub(clock(start)) as f64
            / clock(process.last).saturating_sub(clock(process.first)).max(1) as f64
    };
    (part(|at| at.time) + part(|at| at.work)) / 2.0
}

fn weight(process: &Process, found: &Loop) -> f64 {
    let factor = |applies: bool, factor: f64| if applies { factor } else { 1.0 };
    share(process, found.activity.start, found.activity.end)
        * factor(found.calls_model, 4.0)
        * factor(found.calls_backward, 4.0)
        * factor(found.role == Role::Implicit, 0.25)
}

/// The loops that none of the others encloses.
fn outermost<'a>(catalog: &Catalog, loops: &[&'a Loop]) -> Vec<&'a Loop> {
    loops.iter().filter(|inner| !loops.iter().any(|outer| outer.encloses(catalog, inner))).copied().collect()
}

/// Goes inwards from `outer` to the loop that a user would call the step, and collects the loops that
/// take turns with it, such as validation.
fn descend<'a>(catalog: &Catalog, all: &[&'a Loop], outer: &'a Loop, beside: &mut Vec<&'a Loop>) -> &'a Loop {
    let counts_epochs = outer.statement.as_ref().is_some_and(|statement| {
        statement.text.split(" in ").next().is_some_and(|target| target.to_lowercase().contains("epoch"))
    });
    let inside: Vec<_> = all.iter().copied().filter(|inner| outer.encloses(catalog, inner)).collect();
    let mut candidates = outermost(catalog, &inside);
    let least_ratio = if outer.count < LEAST_STEPS || counts_epochs { 1 } else { 5 };
    candidates.retain(|inner| inner.count / outer.count >= least_ratio);
    candidates.sort_by_key(|inner| (inner.calls_backward, inner.calls_model, inner.count));
    let does_the_work =
        |inner: &Loop| inner.calls_backward >= outer.calls_backward && inner.calls_model >= outer.calls_model;
    match candidates.pop() {
        Some(inner) if (outer.count < STEP_TURNS || counts_epochs) && does_the_work(inner) => {
            beside.extend(candidates.into_iter().rev().filter(|other| other.calls_model && other.count >= LEAST_STEPS));
            descend(catalog, all, inner, beside)
        }
        _ => outer,
    }
}

/// The main phase first. What earlier loops build up is set-up, unless they train.
pub fn of(process: &Process) -> Vec<Phase> {
    let (catalog, explicit) = (&process.catalog, process.steps);
    if explicit.turns.visits > 0 {
        return vec![Phase { clock: Clock::Explicit(explicit.turns.visits), start: explicit.start, end: explicit.end }];
    }
    let loops = loops::of(process);
    let all: Vec<_> = loops
        .iter()
        .filter(|found| found.role == Role::Ordinary || found.role == Role::Implicit && found.calls_model)
        .collect();
    let mut nests: Vec<_> = outermost(catalog, &all)
        .into_iter()
        .map(|outer| {
            let mut beside = Vec::new();
            (descend(catalog, &all, outer, &mut beside), beside, weight(process, outer))
        })
        .collect();
    nests.sort_by_key(|(step, ..)| (step.activity.start.checkpoint, step.head));
    // An earlier loop must clearly outweigh a later one, and a loop too short to judge by must outweigh any other.
    let main = nests.iter().enumerate().reduce(|best, next| {
        let score = |(step, _, weight): &(&Loop, _, f64)| weight * if step.count < LEAST_STEPS { 0.25 } else { 1.0 };
        let follows = next.1.0.activity.start.checkpoint >= best.1.0.activity.end.checkpoint;
        if score(next.1) * if follows { 2.0 } else { 1.0 } > score(best.1) { next } else { best }
    });
    let by_work = |start| Phase { clock: Clock::Work, start, end: process.last };
    let Some((main, &(step, _, main_weight))) = main else { return vec![by_work(process.first)] };

    let mut phases = vec![Phase::of_loop(step)];
    for (index, (other, beside, weight)) in nests.iter().enumerate() {
        let reaches_past = other.activity.end.checkpoint > step.activity.end.checkpoint;
        let counts =
            other.count >= STEP_TURNS && (other.calls_backward || reaches_past && *weight >= main_weight / 10.0);
        phases.extend((index != main && counts).then(|| Phase::of_loop(other)));
        phases.extend(beside.iter().filter(|_| index == main || counts).map(|other| Phase::of_loop(other)));
    }
    // Most of the run may come after its last loop, as when a server starts up.
    let end = phases.iter().map(|phase| phase.end).max_by_key(|end| end.checkpoint).unwrap_or_default();
    let (rest, work_left) = (share(process, end, process.last), process.last.work.saturating_sub(end.work));
    if rest > 2.0 * share(process, step.activity.start, end)
        && work_left > end.work.saturating_sub(step.activity.start.work)
    {
        let trains = |phase: &Phase| matches!(&phase.clock, Clock::Loop(found) if found.calls_model && found.count >= LEAST_STEPS);
        phases.retain(|phase| {
            trains(phase) || rest < 0.9 && phase.steps() >= Some(STEP_TURNS) && by_work(end).seconds() < 1.0
        });
        phases.push(by_work(end));
    }
    phases.truncate(MAX_PHASES);
    phases
}
