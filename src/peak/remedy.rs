//! A change that would lower a peak.

use leakline_trace::Bytes;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Remedy {
    pub kind: RemedyKind,
    pub advice: String,
    pub predicted_peak_bytes: Option<Bytes>,
    pub fits: Option<bool>,
    /// Part of the step could not be foreseen, so the peak may be higher.
    pub at_least: bool,
    /// What the advice names, for scripts: a batch size or a number of devices, and a module or a holder.
    pub count: Option<u64>,
    pub target: Option<String>,
}

impl Remedy {
    pub(crate) fn new(kind: RemedyKind, advice: String, predicted_peak_bytes: Bytes) -> Remedy {
        let predicted_peak_bytes = Some(predicted_peak_bytes);
        Remedy { kind, advice, predicted_peak_bytes, fits: None, at_least: false, count: None, target: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RemedyKind {
    SmallerBatch,
    Checkpointing,
    SmallerOptimizer,
    FewerTrainable,
    LowerPrecision,
    Shard,
    NoGrad,
    FreeHolder,
    ExpandableSegments,
    RaiseLimit,
}
