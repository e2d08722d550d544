//! From a trace to a diagnosis.

mod advice;
mod apart;
mod attached;
pub(crate) mod baseline;
mod beyond_floors;
mod blamed;
mod callbacks;
mod circumstances;
mod driver;
mod findings;
pub(crate) mod fingerprint;
mod fixes;
pub(crate) mod forecast;
mod freeing;
mod gains;
pub(crate) mod gaps;
mod groups;
mod holder;
mod keeping;
mod known_causes;
pub mod live;
pub mod model;
mod neighbours;
mod objects;
mod oom;
mod opaque;
mod outline;
pub(crate) mod owners;
pub(crate) mod peak;
pub(crate) mod pictures;
mod piled;
mod process;
mod ranks;
mod refusal;
mod rescue;
mod resources;
mod statement;
pub(crate) mod status;
mod survivors;
#[cfg(test)]
mod synthetic;
#[cfg(test)]
mod tests;
mod undecided;
mod wrappers;

pub use crate::forecast::Until;
use crate::replay::moment::Moment;
use crate::replay::survey::Process;
use crate::replay::{Trace, snapshot};
use crate::units::size;
pub use crate::verdict::sizes::Rate;
use anyhow::{Result, bail};
use model::*;
use rayon::prelude::*;
use std::cmp::Reverse;

#[derive(Clone, Default)]
pub struct Options {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    pub user_code: Vec<String>,
    pub max_growth: Option<Rate>,
    /// Growth that is excused is listed however much else there is.
    pub lists_all_growth: bool,
    pub until: Option<Until>,
}

fn check_stretch(trace: &Trace, options: &Options) -> Result<()> {
    let place = |process, moment| Some(snapshot::locate(trace, process, moment)?.0.checkpoint);
    for moment in options.from.iter().chain(&options.to) {
        if !trace.processes.iter().any(|process| place(process, moment).is_some()) {
            bail!(snapshot::absent(trace, moment));
        }
    }
    if let Some((from, to)) = options.from.as_ref().zip(options.to.as_ref()) {
        let ends =
            Vec::from_iter(trace.processes.iter().filter_map(|process| place(process, from).zip(place(process, to))));
        let is_reversed = match (from, to) {
            (Moment::Time(from), Moment::Time(to)) | (Moment::Step(from), Moment::Step(to)) => from > to,
            _ => !ends.is_empty() && ends.iter().all(|(from, to)| from > to),
        };
        if is_reversed {
            bail!("--from {from} comes after --to {to}");
        }
    }
    Ok(())
}

pub fn build(trace: &Trace, options: &Options) -> Result<Report> {
    check_stretch(trace, options)?;
    let progress =
        crate::replay::progress::bar("analysing", trace.processes.iter().map(|process| process.file.size()).sum());
    let analyse = |(index, process): (usize, &Process)| {
        let analysis = process::analyse(trace, index, options, &[]);
        progress.inc(process.file.size());
        analysis
    };
    let mut analyses: Vec<_> = trace.processes.par_iter().enumerate().map(analyse).collect();
    forecast::judge_again(trace, options, &mut analyses);
    let forecast = forecast::conclude(trace, options, &mut analyses);
    let (mut processes, mut findings, mut warnings) = (Vec::new(), Vec::new(), trace.unreadable.clone());
    for analysis in analyses {
        processes.push(analysis.process);
        findings.extend(analysis.findings);
        warnings.extend(analysis.warnings);
    }
    warnings.extend(gaps::warnings(trace));
    warnings.extend(forecast::unmet(&forecast, options.until).map(str::to_owned));
    let mut seen = std::collections::BTreeSet::new();
    warnings.retain(|warning| seen.insert(warning.clone()));
    findings.sort_by_key(|finding| {
        let bytes = if finding.is_leak { finding.live_bytes } else { finding.grown_bytes };
        // A leak that has a line is the better lead.
        let is_explained_leak = finding.is_leak && finding.kind != Kind::Unexplained;
        Reverse((finding.is_leak, is_explained_leak, finding.undecided.is_some(), !finding.is_rest, bytes))
    });
    let damaged = !trace.unreadable.is_empty() || trace.processes.iter().any(|process| process.damage.is_some());
    let partial = damaged || trace.processes.iter().any(|process| process.ending.is_none());
    let traces = trace.paths.iter().map(|path| path.display().to_string()).collect();
    let jobs = ranks::Jobs::new(&processes);
    let grouper = groups::Grouper { processes: &processes, findings: &findings, jobs: &jobs };
    let (verdict, undecided) = overall_verdict(trace, &processes, &findings);
    Ok(Report {
        groups: grouper.leaks(),
        not_leaks: grouper.not_leaks(),
        odd_ranks: ranks::odd_peaks(&processes, &jobs),
        baseline: None,
        schema: SCHEMA,
        verdict,
        undecided,
        forecast,
        allowed_growth: options.max_growth.map(|rate| match rate {
            Rate::PerStep(bytes) => format!("{} per step", size(bytes as u64)),
            Rate::PerSecond(bytes) => format!("{} per hour", size((bytes * 3600.0) as u64)),
        }),
        partial,
        damaged,
        traces,
        warnings,
        processes,
        findings,
    })
}

/// The processes that are large enough to decide the verdict. A shell that ran for long says nothing about its short
/// job.
fn speakers(processes: &[ProcessReport]) -> impl Iterator<Item = &ProcessReport> + Clone {
    let largest = processes.iter().map(ProcessReport::peak_bytes).max().unwrap_or(0);
    processes
        .iter()
        .filter(move |process| process.peak_bytes() >= largest / if process.steps.is_some() { 20 } else { 2 })
}

/// A helper process that was too short to judge does not prevent NO LEAK. One with steps and growth in doubt does.
fn overall_verdict(trace: &Trace, processes: &[ProcessReport], findings: &[Finding]) -> (Verdict, Option<Undecided>) {
    if processes.iter().any(|process| process.verdict == Verdict::Leak) {
        return (Verdict::Leak, None);
    }
    if let Some(gap) = gaps::of_run(trace) {
        return (Verdict::TooShort, Some(gap));
    }
    let doubted =
        findings.iter().filter(|finding| finding.undecided.is_some()).map(|finding| &processes[finding.process]);
    let incomplete = processes.iter().filter(|process| process.is_incomplete);
    let is_cleared = speakers(processes).any(|process| process.verdict == Verdict::NoLeak);
    let largest = speakers(processes).max_by_key(|process| process.peak_bytes()).filter(|_| !is_cleared);
    match incomplete
        .chain(doubted.filter(|process| process.steps.is_some()))
        .chain(largest)
        .find_map(|process| process.undecided.clone())
    {
        Some(undecided) => (Verdict::TooShort, Some(undecided)),
        None => (Verdict::NoLeak, None),
    }
}

impl Report {
    /// The largest, unless a baseline has put a new one first.
    pub(crate) fn first_leak(&self) -> Option<&Finding> {
        self.groups.first().map(|group| &self.findings[group.findings[0]])
    }

    /// The process that ran out of memory or crashed, if one that matters did.
    pub(crate) fn casualty(&self) -> Option<&ProcessReport> {
        let crashed =
            || speakers(&self.processes).find(|process| process.crash.is_some() && process.ended != "unknown");
        let unfinished = || {
            self.processes.iter().max_by_key(|process| process.peak_bytes()).filter(|process| process.crash.is_some())
        };
        self.processes.iter().find(|process| process.oom.is_some()).or_else(crashed).or_else(unfinished)
    }
}

impl ProcessReport {
    /// Of all spaces together.
    pub fn peak_bytes(&self) -> u64 {
        self.spaces.iter().fold(0, |sum, space| space.peak_bytes.saturating_add(sum))
    }
}
