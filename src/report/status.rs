//! A running program's newest figures and newest diagnosis, as `watch` shows them.

use super::model::{Identity, Report};
use leakline_trace::Bytes;

#[derive(Default)]
pub struct Status {
    pub trace: String,
    /// Those that run first, and among them by rank, or the largest first.
    pub processes: Vec<ProcessStatus>,
    /// A little older than the figures, until the program has ended.
    pub report: Option<Report>,
    pub problems: Vec<String>,
    pub ended: bool,
}

pub struct ProcessStatus {
    pub identity: Identity,
    pub running: bool,
    pub seconds: f64,
    pub step: Option<u64>,
    pub rss: Option<Bytes>,
    pub spaces: Vec<SpaceStatus>,
}

pub struct SpaceStatus {
    pub name: String,
    pub bytes: Bytes,
    pub peak: Bytes,
    pub reserved: Option<Bytes>,
    pub nvml: Option<Bytes>,
    /// Used by all processes, and in all.
    pub device: Option<(Bytes, Bytes)>,
    pub history: Vec<Bytes>,
}
