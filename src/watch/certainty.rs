//! When an attached recording has gone on for long enough.

use super::analyst::{self, Analyst, Task};
use super::warning::{Sighting, certain, sightings};
use crate::report::model::{Report, Verdict};
use crossbeam_channel::Receiver;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

/// A leak that comes once an epoch can hide for a while, so a verdict of none must have stood for this long.
const CLEAR_FOR: Duration = Duration::from_secs(30);
/// An idle process is never decided.
const LONGEST: Duration = Duration::from_secs(600);

pub(crate) struct Certainty {
    started: Instant,
    reports: Receiver<Report>,
    _analyst: Option<Analyst>,
    latest: Option<Report>,
    first_sightings: Vec<Sighting>,
    clear_since: Option<Instant>,
}

impl Certainty {
    pub fn start(folder: &Path, run: &str) -> Certainty {
        let (sender, reports) = crossbeam_channel::unbounded();
        let wait = |elapsed: Duration| (elapsed / 4).max(Duration::from_secs(2));
        let task = Task { paths: vec![folder.to_owned()], run: Some(run.to_owned()), user_code: Vec::new(), wait };
        let analyst = analyst::start(task, move |report| {
            sender.send(report).map_or(ControlFlow::Break(()), ControlFlow::Continue)
        });
        Certainty {
            started: Instant::now(),
            reports,
            _analyst: analyst,
            latest: None,
            first_sightings: Vec::new(),
            clear_since: None,
        }
    }

    pub fn latest(&self) -> Option<&Report> {
        self.latest.as_ref()
    }

    pub fn is_reached(&mut self) -> bool {
        let Some(report) = self.reports.try_iter().last() else { return self.started.elapsed() > LONGEST };
        self.clear_since = (report.verdict == Verdict::NoLeak).then(|| self.clear_since.unwrap_or_else(Instant::now));
        let is_leak = certain(&mut self.first_sightings, &sightings(&report)).is_some();
        self.latest = Some(report);
        is_leak || self.clear_since.is_some_and(|since| since.elapsed() >= CLEAR_FOR)
    }
}
