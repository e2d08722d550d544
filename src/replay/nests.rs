//! Which loops a user would call steps. They give a rate its unit, and let a training loop be judged
//! by its own end, whatever follows it. Growth outside them is judged by the end of the run.

use super::catalog::Catalog;
use super::loops::{self, FINER_BY, Loop, Role};
use super::phases::{LEAST_STEPS, Phase, Unit};
use super::survey::Process;
use leakline_trace::origin::Origin;
use leakline_trace::{NodeId, StackId};

/// It bounds the analyzer's memory.
const MAX_NESTS: usize = 8;
/// A loop with less than this share of another's weight is no real part of the run.
const NEGLIGIBLE: f64 = 0.1;
/// Each sign that a loop is the program's main one makes it weigh this many times as much.
const WEIGHT_OF_A_SIGN: f64 = 4.0;
/// A loop whose turns take this many times as long as another's is of a different kind: it serves, and the other loads.
const SLOWER_TURNS: f64 = 10.0;
/// What follows a loop for less than this is the program's exit. Freeing a dataset adds so much for each of its items.
const EXIT_SECONDS: f64 = 0.25;
const EXIT_SECONDS_PER_BLOCK: f64 = 1.5e-6;

/// Loops within one another, and the one of them that is the step.
#[derive(Clone)]
pub(crate) struct Nest {
    pub phase: Phase,
    /// None where the program counts its steps itself.
    outermost: Option<Loop>,
    /// It is so small a part of the run that its turns are no measure of what matters.
    pub is_incidental: bool,
}

impl Nest {
    /// Whether a stack lies anywhere in the nest.
    pub fn contains(&self, catalog: &Catalog, stack: StackId) -> bool {
        self.outermost.as_ref().is_some_and(|outer| outer.contains(catalog, catalog.leaf(stack)))
    }

    pub fn step_contains(&self, catalog: &Catalog, stack: StackId) -> bool {
        matches!(&self.phase.unit, Unit::Turn(step) if step.contains(catalog, catalog.leaf(stack)))
    }
}

struct Candidate<'a> {
    outer: &'a Loop,
    step: &'a Loop,
    /// The loops that take turns with the step, such as validation.
    beside: Vec<&'a Loop>,
    weight: f64,
}

/// The main one first. `loops` are all those of the process.
pub(crate) fn of(process: &Process, loops: &[Loop]) -> Vec<Nest> {
    let (catalog, explicit) = (&process.catalog, process.steps);
    if explicit.turns.visits > 0 {
        let phase = Phase { unit: Unit::Explicit(explicit.turns.visits), start: explicit.start, end: explicit.end };
        return vec![Nest { phase, outermost: None, is_incidental: false }];
    }

    let all = Vec::from_iter(loops.iter().filter(|found| may_be_step(catalog, found)));
    let candidate = |outer| {
        let mut beside = Vec::new();
        let step = descend(catalog, &all, outer, &mut beside);
        Candidate { outer, step, beside, weight: weight(process, outer, step) }
    };
    let candidates = outermost(catalog, &all).into_iter().map(candidate);
    let candidates = Vec::from_iter(candidates.filter(|each| is_counted_to_its_end(process, each.step)));
    let mut kept = Vec::from_iter(candidates.iter().filter(|each| !is_set_up(process, each, &candidates)));
    kept.retain(|each| !is_too_coarse(process, each.step));
    kept.sort_by(|a, b| b.weight.total_cmp(&a.weight).then(a.step.head.cmp(&b.step.head)));
    if let Some(&main) = kept.first() {
        kept.retain(|&each| std::ptr::eq(each, main) || !works_for(process, each.step, main.step));
    }
    let heaviest = kept.first().map_or(0.0, |main| main.weight);
    let nests = kept.iter().enumerate().flat_map(|(index, each)| {
        let steps = [each.step].into_iter().chain(each.beside.iter().copied());
        steps.filter(move |step| index == 0 || step.count > 3).map(move |step| Nest {
            phase: Phase::of_loop(step),
            outermost: Some(if step.head == each.step.head { each.outer } else { step }.clone()),
            is_incidental: each.weight < heaviest * NEGLIGIBLE && !step.calls_backward && !churns_most(process, step),
        })
    });
    nests.take(MAX_NESTS).collect()
}

/// Whether it is the loop of a thread pool or server that runs while the main one does. Its turns show only where its
/// tasks allocate, which may be a small part of the run. So their growth is judged over the main loop.
fn works_for(process: &Process, own: &Loop, main: &Loop) -> bool {
    let [(start, end), (main_start, main_end)] =
        [own, main].map(|each| (each.activity.start.checkpoint, each.activity.end.checkpoint));
    let shared = process.busy_between(start.max(main_start), end.min(main_end));
    own.role == Role::Server && !own.calls_model && shared > process.busy_between(start, end) / 2.0
}

/// Whether the loop allocates and frees most of the run's bytes. That makes it real work, however little time it took.
fn churns_most(process: &Process, step: &Loop) -> bool {
    let catalog = &process.catalog;
    let is_inside = |(stack, _): &(&StackId, _)| step.contains(catalog, catalog.leaf(**stack));
    let all: f64 = process.allocated.values().map(|&bytes| bytes as f64).sum();
    let inside: f64 = process.allocated.iter().filter(is_inside).map(|(_, &bytes)| bytes as f64).sum();
    let kept_at_most: f64 = process.spaces.values().map(|space| space.peak as f64).sum();
    inside - kept_at_most > all / 2.0
}

/// A count that was read only a few times gives too few windows to judge by. Time then gives more.
fn is_too_coarse(process: &Process, step: &Loop) -> bool {
    let readings = process.loop_readings.get(&step.head).map_or(0, Vec::len) as u64;
    let checkpoints = step.activity.end.checkpoint - step.activity.start.checkpoint;
    readings < LEAST_STEPS && step.count > readings * 4 && checkpoints as f64 > readings as f64 * FINER_BY
}

/// A count that stops while the loop goes on allocating would cut its growth short.
fn is_counted_to_its_end(process: &Process, step: &Loop) -> bool {
    let (catalog, start, end) = (&process.catalog, step.activity.start.checkpoint, step.activity.end.checkpoint);
    // A quarter of the loop, or three turns of a short one.
    let allowed = process.busy_between(start, end) * f64::max(0.25, 3.0 / step.count as f64);
    let is_late = |at: u64| process.busy_between(end + 1, at) > allowed;
    !process.last_active.iter().any(|(&stack, &at)| is_late(at) && step.contains(catalog, catalog.leaf(stack)))
}

fn is_users(catalog: &Catalog, node: NodeId) -> bool {
    catalog.python_frames(node).next().is_none_or(|frame| frame.code.origin == Origin::User)
}

fn may_be_step(catalog: &Catalog, found: &Loop) -> bool {
    match found.role {
        Role::Internal => false,
        // A handler is counted only where it allocates, so a low count may be that of its rare branch.
        Role::Server => {
            found.calls_model || found.count >= LEAST_STEPS && loops::handler(catalog, found.head).is_some()
        }
        Role::Ordinary | Role::Implicit => found.calls_model || found.count >= LEAST_STEPS || !found.counts_branch,
    }
}

/// A library's loop or a comprehension is more likely a part of some step, unless it calls a model.
fn is_likely_step(catalog: &Catalog, found: &Loop) -> bool {
    found.calls_model || found.role == Role::Ordinary && is_users(catalog, found.owner)
}

/// How much of the run it is, as a user would see it.
fn weight(process: &Process, outer: &Loop, step: &Loop) -> f64 {
    let signs =
        [outer.calls_model, outer.calls_backward, is_likely_step(&process.catalog, step), step.count >= LEAST_STEPS];
    let (start, end) = (step.activity.start.checkpoint, step.activity.end.checkpoint);
    process.busy_between(start, end) * WEIGHT_OF_A_SIGN.powi(signs.into_iter().filter(|&sign| sign).count() as i32)
}

/// Whether the run went on to other work, for which this loop may have been loading.
fn is_set_up(process: &Process, own: &Candidate, all: &[Candidate]) -> bool {
    let (start, end) = (own.outer.activity.start, own.step.activity.end);
    let later = || {
        all.iter()
            .filter(|other| other.step.activity.start.checkpoint >= end.checkpoint && other.step.head != own.step.head)
    };
    let during = process.busy_between(start.checkpoint, end.checkpoint);
    let after = process.busy_between(end.checkpoint, process.last.checkpoint);
    let is_outdone = process.last.work - end.work > end.work - start.work.min(end.work) && after > 4.0 * during;
    let follows_with_model = later().any(|other| other.outer.calls_model);
    let busy = |step: &Loop| process.busy_between(step.activity.start.checkpoint, step.activity.end.checkpoint);
    let is_more =
        |other: &Candidate| other.weight >= own.weight * NEGLIGIBLE || busy(other.step) >= during * NEGLIGIBLE;
    let goes_on = later().any(is_more);
    let turn = |step: &Loop| step.activity.end.time.saturating_sub(step.activity.start.time) as f64 / step.count as f64;
    let serves =
        later().any(|other| other.step.count >= LEAST_STEPS && turn(other.step) > turn(own.step) * SLOWER_TURNS);
    let lasts = after > (during / 2.0).max(EXIT_SECONDS + process.most_blocks as f64 * EXIT_SECONDS_PER_BLOCK);
    // The clock stops at such a death, however much the program had still meant to do.
    let catalog = &process.catalog;
    let dies_later = process
        .fatal_refusal()
        .is_some_and(|refusal| !own.outer.contains(catalog, catalog.leaf(refusal.account.stack)));
    let lasts = lasts || dies_later && own.step.count < LEAST_STEPS;
    match (own.outer.calls_backward, own.outer.calls_model) {
        (true, _) => false,
        (_, true) => goes_on && follows_with_model || is_outdone && own.step.count < LEAST_STEPS,
        _ => goes_on || serves || own.outer.precedes_model || lasts || is_outdone,
    }
}

/// The loops that none of the others encloses.
fn outermost<'a>(catalog: &Catalog, loops: &[&'a Loop]) -> Vec<&'a Loop> {
    loops.iter().filter(|inner| !loops.iter().any(|outer| outer.encloses(catalog, inner))).copied().collect()
}

/// Goes inwards from `outer` to the step: past a loop with few turns, and past epochs of training.
fn descend<'a>(catalog: &Catalog, all: &[&'a Loop], outer: &'a Loop, beside: &mut Vec<&'a Loop>) -> &'a Loop {
    let is_inside = |inner: &&Loop| outer.encloses(catalog, inner) && is_likely_step(catalog, inner);
    let mut candidates = outermost(catalog, &Vec::from_iter(all.iter().copied().filter(is_inside)));
    let is_short = outer.count < LEAST_STEPS;
    candidates.retain(|inner| inner.count >= outer.count && is_short || inner.count / outer.count > 4);
    candidates.sort_by_key(|inner| (inner.calls_backward, inner.calls_model, inner.count));
    let Some(inner) = candidates.pop() else { return outer };
    let does_the_work = inner.calls_backward >= outer.calls_backward && inner.calls_model >= outer.calls_model;
    let has_few_turns = is_short || outer.count < 2 * LEAST_STEPS && outer.role != Role::Server;
    if !does_the_work || !has_few_turns && (!inner.calls_backward || accumulates_gradients(catalog, outer, inner)) {
        return outer;
    }
    beside.extend(candidates.into_iter().rev().filter(|other| other.calls_model));
    descend(catalog, all, inner, beside)
}

/// Whether the optimizer steps in the outer loop alone.
fn accumulates_gradients(catalog: &Catalog, outer: &Loop, inner: &Loop) -> bool {
    let is_optimizer = |&node: &NodeId| {
        let frame = catalog.python_frames(node).next();
        frame.is_some_and(|frame| frame.code.is_in_torch("optim/") && !frame.code.is_in_torch("optim/lr_scheduler"))
    };
    let steps = Vec::from_iter(
        catalog.nodes.keys().copied().filter(is_optimizer).filter(|&node| outer.contains(catalog, node)),
    );
    !steps.is_empty() && !steps.iter().any(|&node| inner.contains(catalog, node))
}
