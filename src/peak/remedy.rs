//! A change that would lower a peak.

use leakline_trace::Bytes;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Remedy {
    pub kind: RemedyKind,
    pub advice: String,
    pub predicted_peak_bytes: Option<Bytes>,
    pub fits: Option<bool>,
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
