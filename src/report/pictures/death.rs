//! The processes that did not end of their own accord.

use super::seconds;
use crate::replay::Trace;
use crate::replay::survey::Process;
use crate::report::model::{ProcessReport, Report};
use leakline_trace::{Ending, Nanos};

/// Signals that ask a process to stop: Ctrl-C, a launcher ending its workers, a closed terminal or pipe.
const REQUESTS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGPIPE];

pub(crate) struct Death {
    /// In `Report::processes`.
    pub process: usize,
    /// Since that process started.
    pub seconds: f64,
    pub fate: Fate,
}

pub(crate) enum Fate {
    OutOfMemory,
    Signal(i32),
    Exception(String),
    /// Its records just stop.
    Unknown,
}

pub(super) fn all(trace: &Trace, report: &Report) -> Vec<Death> {
    let processes = trace.processes.iter().zip(&report.processes).enumerate();
    let mut deaths: Vec<_> = processes.filter_map(|(index, (process, summary))| of(index, process, summary)).collect();
    // One worker's death raises exceptions in the others.
    deaths.sort_by_key(|death| {
        let process = &trace.processes[death.process];
        let gravity = match death.fate {
            Fate::OutOfMemory => 0,
            Fate::Signal(_) => 1,
            Fate::Unknown => 2,
            Fate::Exception(_) => 3,
        };
        (gravity, process.header.started.saturating_add(process.last.time))
    });
    deaths
}

fn of(index: usize, process: &Process, summary: &ProcessReport) -> Option<Death> {
    let fate = match process.ended() {
        _ if summary.oom.is_some() => Fate::OutOfMemory,
        Some(Ending::Signal(signal)) if !REQUESTS.contains(&signal) => Fate::Signal(signal),
        Some(Ending::Exit(code)) if code != 0 => Fate::Exception(process.uncaught.clone()?),
        None if summary.ended != "running" && process.damage.is_none() => Fate::Unknown,
        _ => return None,
    };
    let was_refused = summary.oom.as_ref().is_some_and(|oom| oom.requested_bytes.is_some());
    let refusal = process.failure.as_ref().filter(|_| was_refused).map(|(failure, _)| failure.time);
    Some(Death { process: index, seconds: seconds(refusal.unwrap_or(Nanos::MAX).min(process.last.time)), fate })
}
