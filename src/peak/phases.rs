//! Which part of a step a stack belongs to.

use super::Phase;
use super::training::{Survey, Training};
use crate::replay::catalog::{Catalog, PythonFrame};
use crate::replay::survey::Process;
use leakline_trace::{Account, Bytes, NodeId, Space, StackId};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// What has been seen to lead to a `backward()`.
#[derive(Default)]
pub(super) struct Calls {
    /// The statements that call a model.
    trained: FxHashSet<NodeId>,
    has_backward: bool,
    has_optimizer: bool,
}

fn is_model_call(frame: &PythonFrame) -> bool {
    frame.code.is_in_torch("nn/modules/module.py") && frame.code.function.ends_with("_call_impl")
        || frame.code.is_in_torch("_dynamo/eval_frame.py")
}

/// The frame that calls the outermost module or compiled function.
pub(super) fn model_call(catalog: &Catalog, stack: StackId) -> Option<NodeId> {
    catalog.python_frames(catalog.stack(stack).0).filter(is_model_call).last().map(|frame| frame.parent)
}

impl Calls {
    pub fn of(process: &Process, surveys: &[Survey]) -> Calls {
        let before_backward = || surveys.iter().filter(|survey| survey.is_before_backward());
        let saving = before_backward().flat_map(|survey| &survey.model.shares).filter(|share| share.roles.saved > 0);
        Calls {
            trained: saving.filter_map(|share| model_call(&process.catalog, share.account.stack)).collect(),
            has_backward: before_backward().next().is_some(),
            has_optimizer: surveys.iter().any(|survey| !survey.model.optimizers.is_empty()),
        }
    }
}

impl Training<'_> {
    pub(crate) fn phase_of(&self, account: Account) -> Option<Phase> {
        let catalog = &self.process.catalog;
        let frames = catalog.python_frames(catalog.stack(account.stack).0);
        let passes =
            |folders: &[&str]| frames.clone().any(|frame| folders.iter().any(|folder| frame.code.is_in_torch(folder)));
        let saves = |survey: &Survey| survey.shares.get(&account).is_some_and(|share| share.roles.saved > 0);
        let call = model_call(catalog, account.stack);
        match () {
            _ if passes(&["autograd/graph.py", "autograd/__init__.py"]) => Some(Phase::Backward),
            _ if passes(&["optim/", "nn/utils/clip_grad.py", "amp/grad_scaler.py"]) => Some(Phase::Optimizer),
            _ if call.is_some_and(|call| self.calls.trained.contains(&call)) => Some(Phase::Forward),
            _ if self.surveys.iter().any(|survey| survey.is_before_backward() && saves(survey)) => Some(Phase::Forward),
            _ if call.is_none() && !passes(&["nn/functional.py"]) && !self.surveys.iter().any(saves) => None,
            _ if call.is_none() && self.shares_a_function_with_training(account) => Some(Phase::Forward),
            _ if self.calls.has_optimizer && !self.calls.has_backward => Some(Phase::Forward),
            _ => Some(Phase::Evaluation),
        }
    }

    /// A loss is worked out in the same call of the same function as the model that is trained.
    fn shares_a_function_with_training(&self, account: Account) -> bool {
        let catalog = &self.process.catalog;
        let function = |frame: PythonFrame| (frame.parent, frame.code_id);
        let own = catalog.python_frames(catalog.stack(account.stack).0).find(|frame| !frame.code.is_in_torch(""));
        self.calls.trained.iter().any(|&call| catalog.python_frames(call).next().map(function) == own.map(function))
    }

    pub(crate) fn phase_peaks(&self, space: Space) -> BTreeMap<Phase, Bytes> {
        let mut peaks = BTreeMap::<Phase, Bytes>::new();
        for (&account, &high) in self.highs.iter().filter(|(account, _)| account.pool.space() == space) {
            if let Some(peak) = self.phase_of(account).map(|phase| peaks.entry(phase).or_default()) {
                *peak = high.max(*peak);
            }
        }
        peaks
    }

    /// The phase whose allocation made the peak. A killed run may have set a slightly higher one since.
    pub(super) fn phase_of_peak(&self, space: Space, peak: Bytes) -> Option<Phase> {
        let highs = self.highs.iter().filter(|(account, _)| account.pool.space() == space);
        let (&account, _) =
            highs.max_by_key(|&(account, high)| (high, account)).filter(|(_, high)| **high >= peak - peak / 50)?;
        self.phase_of(account)
    }
}
