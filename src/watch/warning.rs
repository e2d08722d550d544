//! The one warning that `run` gives before the program ends.

use super::analyst::{self, Analyst, Task};
use crate::render;
use crate::replay::sites::Frame;
use crate::report::model::Report;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

const FIRST_LOOK: Duration = Duration::from_secs(3);
/// The start of a warm-up or of a buffer that fills is a leak as far as one analysis can tell. So the
/// growth must go on, at its pace, until it has lasted this many times as long as when first seen.
const LASTING: f64 = 2.0;
const SAME_PACE: f64 = 0.8;

/// A leak as it was when first seen.
#[derive(Clone)]
pub(super) struct Sighting {
    leak: (u32, String, Frame),
    /// How long it had been growing.
    seconds: f64,
    /// Per step, or else per second.
    rate: (bool, u64),
    bytes: u64,
}

impl Sighting {
    fn confirms(&self, first: &Sighting) -> bool {
        self.seconds >= first.seconds * LASTING && self.bytes > first.bytes
    }

    fn continues(&self, first: &Sighting) -> bool {
        self.leak == first.leak && self.rate.0 == first.rate.0 && self.rate.1 as f64 >= first.rate.1 as f64 * SAME_PACE
    }
}

/// One for each of the report's groups.
pub(super) fn sightings(report: &Report) -> Vec<Sighting> {
    let findings = report.groups.iter().map(|group| &report.findings[group.findings[0]]);
    findings
        .map(|finding| Sighting {
            leak: (finding.pid, finding.space.clone(), finding.site.clone()),
            seconds: finding.floor.last().map_or(0.0, |last| last.0) - finding.at_seconds.unwrap_or(0.0),
            rate: (finding.bytes_per_step.is_some(), finding.bytes_per_step.or(finding.bytes_per_second).unwrap_or(0)),
            bytes: finding.live_bytes,
        })
        .collect()
}

/// The index of a sighting that is certain. `first` is brought up to date.
pub(super) fn certain(first: &mut Vec<Sighting>, now: &[Sighting]) -> Option<usize> {
    *first = now.iter().map(|seen| first.iter().find(|first| seen.continues(first)).unwrap_or(seen).clone()).collect();
    now.iter().zip(first).position(|(seen, first)| seen.confirms(first))
}

pub fn start(folder: &Path, run: &str, say: fn(&str)) -> Option<Analyst> {
    let wait = |elapsed: Duration| if elapsed < FIRST_LOOK { FIRST_LOOK } else { elapsed / 3 };
    let task = Task { paths: vec![folder.to_owned()], run: Some(run.to_owned()), user_code: Vec::new(), wait };
    let mut first = Vec::new();
    analyst::start(task, move |report| match certain(&mut first, &sightings(&report)) {
        Some(index) => {
            say(&render::watch::warning(&report, &report.groups[index]));
            ControlFlow::Break(())
        }
        None => ControlFlow::Continue(()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first look at which a leak is certain. Each gives the seconds of growth and the rate, or sees no leak.
    fn warned_at(looks: &[Option<(u64, u64)>]) -> Option<usize> {
        let sighting = |(seconds, rate): (u64, u64)| Sighting {
            leak: Default::default(),
            seconds: seconds as f64,
            rate: (true, rate),
            bytes: seconds * rate,
        };
        let mut first = Vec::new();
        looks.iter().position(|look| certain(&mut first, &Vec::from_iter(look.map(sighting))).is_some())
    }

    #[test]
    fn growth_is_certain_once_it_has_lasted_twice_as_long() {
        assert_eq!(warned_at(&[None, Some((4, 100)), Some((6, 100)), Some((8, 98))]), Some(3));
    }

    #[test]
    fn growth_that_slows_or_stops_is_not() {
        assert_eq!(warned_at(&[Some((4, 100)), Some((6, 75)), Some((9, 55)), Some((13, 40))]), None);
        assert_eq!(warned_at(&[Some((4, 100)), None, Some((9, 100))]), None);
    }
}
