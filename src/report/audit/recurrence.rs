//! Without steps, growth may be one long call that loads something. This asks whether its code runs again.

use super::Audit;
use crate::growth::judge::{Course, Doubt, Judgement};
use crate::growth::series::SiteKey;
use crate::replay::catalog::PythonFrame;
use crate::replay::loops::Role;
use crate::thresholds::{LEAST_STEPS, LOADING_SECONDS};
use leakline_trace::Hold;
use leakline_trace::origin::{IMPORT_FILE, Origin, SHORTENED_FILE};

impl Audit<'_> {
    /// The course of a site that was rising, or may have been, as the whole run ended.
    pub(super) fn unless_one_call(&self, key: SiteKey, judgement: &Judgement) -> Course {
        let has_lasted = judgement.pace().is_some_and(|pace| judgement.until - pace.since >= LOADING_SECONDS);
        // Building a model, or loading its data, is over once the model runs.
        let is_set_up =
            self.process.first_model_call.is_some_and(|first| self.growth.sites[&key].last_rise <= first + 1);
        match judgement.course {
            _ if is_set_up => Course::LevelledOff { at: judgement.until },
            course if has_lasted || self.can_recur(key) => course,
            Course::Rising(_) if self.nests.is_empty() => {
                Course::Unclear { doubt: Doubt::OneCall, bytes: judgement.growth, at: judgement.until }
            }
            Course::Unclear { at, .. } => Course::Jumped { at },
            _ => Course::Jumped { at: judgement.until },
        }
    }

    /// It can if the user's line stands in a loop or a deep recursion, or is called by a library as a handler is.
    pub(super) fn can_recur(&self, key: SiteKey) -> bool {
        let (facts, catalog) = (&self.growth.sites[&key], &self.process.catalog);
        let stacks = facts.main.map(|main| main.0.stack).into_iter().chain([facts.latest]);
        let recurs = |stack| {
            let frames = Vec::from_iter(catalog.python_frames(catalog.stack(stack).0));
            let Some(own) = frames.iter().position(|frame| frame.code.origin == Origin::User) else {
                return catalog.python.is_none() || self.whole_run().series.is_sustained;
            };
            let is_seen_turning = || {
                self.loops
                    .iter()
                    .any(|found| found.role != Role::Internal && found.contains(catalog, catalog.leaf(stack)))
            };
            let waits_for_requests = frames[..own]
                .iter()
                .any(|frame| ["/asyncio/", "/socketserver.py"].iter().any(|part| frame.code.file.contains(part)));
            let is_entered = frames
                .last()
                .is_some_and(|frame| frame.code.function != "<module>" && frame.code.origin == Origin::User);
            let is_mapped = frames[own + 1..].iter().any(|frame| frame.code.function == "<genexpr>");
            let is_called_again = is_entered
                || is_mapped
                || frames[own..].iter().any(|frame| self.may_repeat(frame))
                || is_seen_turning();
            waits_for_requests || recurses(&frames) || is_called_again && !self.is_one_step(key, &frames)
        };
        !facts.import && stacks.into_iter().any(recurs)
    }

    fn may_repeat(&self, frame: &PythonFrame) -> bool {
        let file = &frame.code.file;
        let is_start_up = file.contains("runpy") || file == IMPORT_FILE;
        file == SHORTENED_FILE
            || self.process.catalog.source(file, frame.line).map_or(!is_start_up, |source| source.in_loop)
    }

    /// A deep model's activations, gradients and optimizer state each grow through a single call, and the
    /// activations hang on one graph. The loop around it may never turn.
    fn is_one_step(&self, key: SiteKey, frames: &[PythonFrame]) -> bool {
        let is_inside = |folder| frames.iter().any(|frame| frame.code.is_in_torch(folder));
        if self.nests.is_empty() && (is_inside("optim/") || is_inside("autograd/graph.py")) {
            return true;
        }
        let tracks = self.growth.holders.tracks(key.0, key.1);
        is_inside("nn/")
            && tracks.iter().any(|track| track.holding.hold == Hold::Graph)
            && tracks.iter().all(|track| track.holding.length().is_none_or(|length| length < LEAST_STEPS))
    }
}

fn recurses(frames: &[PythonFrame]) -> bool {
    let own =
        || frames.iter().filter(|frame| frame.code.origin == Origin::User).map(|frame| (frame.code_id, frame.line));
    own().any(|place| own().filter(|&other| other == place).count() as u64 >= LEAST_STEPS)
}
