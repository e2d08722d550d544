//! The stretches of a run over which growth is judged, each with its own idea of progress.

use super::loops::{self, Loop};
use super::nests;
use super::state::State;
use super::survey::{Position, Process};
pub use crate::thresholds::LEAST_STEPS;

#[derive(Clone)]
pub enum Clock {
    /// Calls of `leakline.step()`, and how many there were.
    Explicit(u64),
    Loop(Box<Loop>),
    /// Time with the idle spells taken out.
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

    /// The step that has begun, or the allocations made.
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

    pub(crate) fn of_loop(found: &Loop) -> Phase {
        Phase { start: found.activity.start, end: found.activity.end, clock: Clock::Loop(Box::new(found.clone())) }
    }

    pub(crate) fn whole_run(process: &Process) -> Phase {
        Phase { clock: Clock::Work, start: process.first, end: process.last }
    }
}

/// The main phase first. A process without steps has one, its whole run.
pub fn of(process: &Process) -> Vec<Phase> {
    let phases = Vec::from_iter(nests::of(process).into_iter().map(|nest| nest.phase));
    if phases.is_empty() { vec![Phase::whole_run(process)] } else { phases }
}
