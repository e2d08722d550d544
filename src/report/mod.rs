//! From a trace to a diagnosis.

mod advice;
mod blamed;
mod findings;
mod groups;
mod holder;
pub mod live;
pub mod model;
mod oom;
mod overheads;
mod ranks;
pub(crate) mod status;

use crate::growth::phases::{self, Clock, LEAST_STEPS, Phase};
use crate::growth::series::{self, Growth};
use crate::reconcile;
use crate::replay::moment::Moment;
use crate::replay::sites::{Frame, Sites};
use crate::replay::survey::{Position, Process};
use crate::replay::{Trace, snapshot, space_name};
use anyhow::{Result, bail};
use leakline_trace::{Ending, Space};
use model::*;
use rayon::prelude::*;
use std::cmp::Reverse;

/// The growth that is allowed, in place of the usual noise floor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    PerStep(f64),
    PerSecond(f64),
}

#[derive(Clone, Default)]
pub struct Options {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    pub user_code: Vec<String>,
    pub max_growth: Option<Rate>,
}

/// How many samples it takes to show steady growth.
const SAMPLES_TO_SHOW: u64 = 20;
const LEAST_WINDOWS: usize = 12;

pub fn build(trace: &Trace, options: &Options) -> Result<Report> {
    for moment in options.from.iter().chain(&options.to) {
        if !trace.processes.iter().any(|process| snapshot::locate(trace, process, moment).is_some()) {
            bail!(snapshot::absent(trace, moment));
        }
    }
    let progress =
        crate::replay::progress::bar("analysing", trace.processes.iter().map(|process| process.file.size()).sum());
    let analyse = |(index, process): (usize, &Process)| {
        let analysis = analyse(trace, index, options);
        progress.inc(process.file.size());
        analysis
    };
    let analyses: Vec<_> = trace.processes.par_iter().enumerate().map(analyse).collect();
    let (mut processes, mut findings, mut warnings) = (Vec::new(), Vec::new(), trace.unreadable.clone());
    for analysis in analyses {
        processes.push(analysis.process);
        findings.extend(analysis.findings);
        warnings.extend(analysis.warnings);
    }
    let mut seen = std::collections::BTreeSet::new();
    warnings.retain(|warning| seen.insert(warning.clone()));
    findings.sort_by_key(|finding| {
        Reverse((finding.is_leak, if finding.is_leak { finding.live_bytes } else { finding.grown_bytes }))
    });
    let damaged = !trace.unreadable.is_empty() || trace.processes.iter().any(|process| process.damage.is_some());
    let partial = damaged || trace.processes.iter().any(|process| process.ending.is_none());
    let traces = trace.paths.iter().map(|path| path.display().to_string()).collect();
    let jobs = ranks::Jobs::new(&processes);
    let grouper = groups::Grouper { processes: &processes, findings: &findings, jobs: &jobs };
    Ok(Report {
        groups: grouper.leaks(),
        not_leaks: grouper.not_leaks(),
        odd_ranks: ranks::odd_peaks(&processes, &jobs),
        schema: SCHEMA,
        verdict: overall_verdict(&processes),
        partial,
        damaged,
        traces,
        warnings,
        processes,
        findings,
    })
}

/// A shell or a launcher that ran for long says nothing about the short job that it started.
fn overall_verdict(processes: &[ProcessReport]) -> Verdict {
    let largest = processes.iter().map(ProcessReport::peak_bytes).max().unwrap_or(0);
    let speaks = |process: &&ProcessReport| {
        process.steps.is_some() && process.peak_bytes() >= largest / 20 || process.peak_bytes() >= largest / 2
    };
    if processes.iter().any(|process| process.verdict == Verdict::Leak) {
        Verdict::Leak
    } else if processes.iter().filter(speaks).any(|process| process.verdict == Verdict::NoLeak) {
        Verdict::NoLeak
    } else {
        Verdict::TooShort
    }
}

impl ProcessReport {
    /// Of all spaces together.
    pub fn peak_bytes(&self) -> u64 {
        self.spaces.iter().fold(0, |sum, space| space.peak_bytes.saturating_add(sum))
    }
}

struct Analysis {
    process: ProcessReport,
    findings: Vec<Finding>,
    warnings: Vec<String>,
}

fn phases_within(trace: &Trace, process: &Process, options: &Options) -> Vec<Phase> {
    let place = |moment: &Option<Moment>| Some(snapshot::locate(trace, process, moment.as_ref()?)?.0);
    let (from, to) = (place(&options.from).unwrap_or_default(), place(&options.to).unwrap_or(process.last));
    let clip = |phase: Phase| {
        let by_checkpoint = |at: &Position| at.checkpoint;
        let (start, end) = (
            std::cmp::max_by_key(phase.start, from, by_checkpoint),
            std::cmp::min_by_key(phase.end, to, by_checkpoint),
        );
        Phase { start, end, ..phase }
    };
    let mut phases: Vec<_> = phases::of(process).into_iter().map(clip).collect();
    if options.from.is_some() || options.to.is_some() {
        phases.retain(|phase| phase.start.checkpoint < phase.end.checkpoint);
    }
    if phases.is_empty() {
        phases.push(clip(Phase { clock: Clock::Work, start: process.first, end: process.last }));
    }
    phases
}

fn analyse(trace: &Trace, index: usize, options: &Options) -> Analysis {
    let process = &trace.processes[index];
    let mut sites = Sites::new(&process.catalog, &trace.symbols, &options.user_code);
    let growth = series::collect(process, phases_within(trace, process, options), &mut sites);
    let death = oom::death(process);
    let has_devices = !process.devices.is_empty() || process.spaces.keys().any(|space| space.device().is_some());
    let end =
        has_devices.then(|| snapshot::of_process(trace, process, &Moment::End, reconcile::cached_pools)).flatten();
    let devices = end.map(|end| reconcile::device::sums(process, &end, &mut sites)).unwrap_or_default();

    let judge = findings::Judge { process, growth: &growth, sites: &sites, max_growth: options.max_growth, death };
    let mut findings = judge.findings();
    findings.extend(overheads::of(&judge, &findings, &devices));
    if is_tool(trace, process) {
        findings.retain(|finding| {
            finding.site.user && !finding.site.file.as_ref().is_some_and(|file| file.starts_with('<'))
        });
    }
    for finding in &mut findings {
        (finding.pid, finding.process) = (process.header.pid, index);
        finding.advice = finding.advice.take().or_else(|| advice::for_finding(finding, &growth.holders));
    }
    let main = &growth.phases[0];
    let verdict = match findings.iter().any(|finding| finding.is_leak) {
        true => Verdict::Leak,
        false if growth.phases.iter().any(|series| can_clear(process, series)) => Verdict::NoLeak,
        false => Verdict::TooShort,
    };
    let statement = if let Clock::Loop(found) = &main.phase.clock { Some(found) } else { None };
    let report = ProcessReport {
        identity: Identity::of(process),
        verdict,
        ended: match process.ended() {
            Some(Ending::Exit(code)) => format!("exit {code}"),
            Some(Ending::Signal(signal)) => format!("signal {signal}"),
            Some(Ending::Exec) => "exec".to_owned(),
            None => if process.is_running() { "running" } else { "unknown" }.to_owned(),
        },
        seconds: process.last.time as f64 / 1e9,
        exact: process.header.exact,
        steps: main.phase.steps(),
        step_site: statement.map(|found| Frame {
            line: found.statement.as_ref().map(|own| own.first_line).or(sites.frame_at(found.owner).line),
            ..sites.frame_at(found.owner)
        }),
        step_source: statement.and_then(|found| Some(found.statement.as_ref()?.text.clone())),
        judged_seconds: main.seconds(),
        resolution_bytes: if process.header.exact { 0 } else { main.sample_bytes.saturating_mul(SAMPLES_TO_SHOW) },
        lost_events: process.lost,
        survived_ooms: process.failure.as_ref().map_or(0, |(failure, _)| {
            failure.number.saturating_sub(matches!(death, Some(oom::Death::Refused(_))).into())
        }),
        oom: death.map(|death| oom::explain(trace, process, death, &findings, &mut sites)),
        marks: process.marks.clone(),
        spaces: spaces(process, &growth, &findings),
        devices,
        host: reconcile::host::sum(&growth.state),
    };
    Analysis { warnings: warnings(process, &growth, &report), process: report, findings }
}

/// A compiler or the like, which the program ran and outlived. It grows until it is done, and then
/// all of it is returned, so only the user's own code in it is judged.
fn is_tool(trace: &Trace, process: &Process) -> bool {
    let own = &process.header;
    let mut run = trace.processes.iter().filter(|other| other.header.run == own.run && other.header.host == own.host);
    let is_done = matches!(process.ending, Some(Ending::Exit(_) | Ending::Exec));
    let outlives = |other: &Process| {
        let end = |process: &Process| process.header.started.saturating_add(process.last.time);
        let is_much_longer = other.last.time / 2 > process.last.time;
        let is_its_python = other.catalog.python.is_some() && process.catalog.python.is_none();
        other.header.started < own.started
            && end(other) > end(process)
            && (is_much_longer && !other.loops.is_empty() || is_its_python)
    };
    is_done
        && !own.forked
        && process.devices.is_empty()
        && !process.spaces.contains_key(&Space::Cpu)
        && run.any(outlives)
}

/// Whether a phase without a leak is long enough to show that there is none.
fn can_clear(process: &Process, series: &series::PhaseSeries) -> bool {
    let (first, last) =
        (series.windows.first().map_or(0.0, |window| window.x), series.windows.last().map_or(0.0, |window| window.x));
    match series.phase.steps() {
        Some(steps) => steps >= LEAST_STEPS && last - first >= LEAST_STEPS as f64 / 2.0,
        None if process.catalog.python.is_some() => series.windows.len() >= 2 * LEAST_WINDOWS && series.is_sustained,
        None => series.windows.len() >= LEAST_WINDOWS && last - first >= 200.0,
    }
}

fn spaces(process: &Process, growth: &Growth, findings: &[Finding]) -> Vec<SpaceReport> {
    let total = |name: Option<&str>, rate: fn(&Finding) -> Option<u64>| {
        let here = |finding: &&Finding| name.map_or(!finding.is_on_device(), |name| finding.space == name);
        findings.iter().filter(|finding| finding.is_leak).filter(here).filter_map(rate).reduce(u64::saturating_add)
    };
    let describe = |(space, summary): (Space, crate::replay::survey::SpaceSummary)| {
        let name = space_name(space)?;
        let per_second = total(Some(&name), |finding| finding.bytes_per_second);
        // The host's spaces all fill the same memory.
        let filling = per_second.and(total(space.device().map(|_| name.as_str()), |finding| finding.bytes_per_second));
        let room = overheads::room(process, growth, space).zip(filling.filter(|&rate| rate > 0));
        Some(SpaceReport {
            peak_bytes: summary.peak,
            final_bytes: summary.level.bytes,
            allocations: summary.level.allocations,
            leak_bytes_per_step: total(Some(&name), |finding| finding.bytes_per_step),
            leak_bytes_per_second: per_second,
            seconds_until_full: room.map(|((bytes, _), rate)| bytes as f64 / rate as f64),
            fills: room.map(|((_, what), _)| what),
            name,
        })
    };
    process.visible_spaces().into_iter().filter_map(describe).collect()
}

fn warnings(process: &Process, growth: &Growth, report: &ProcessReport) -> Vec<String> {
    let pid = process.header.pid;
    let mut warnings: Vec<String> = process.notes.iter().cloned().collect();
    warnings.extend(process.damage.as_ref().map(|damage| format!("{damage}; this report covers what came before")));
    if process.lost > 0 {
        warnings.push(format!(
            "process {pid} lost {} events, so its verdict is unsafe: a lost free looks like a leak",
            process.lost
        ));
    }
    if report.ended == "unknown" && process.damage.is_none() {
        warnings.push(format!("the trace of process {pid} has no ending: it was killed, or its recording stopped"));
    }
    if growth.holders.partial && report.verdict == Verdict::Leak {
        warnings.push("the heap was too large to search in one pause, so the holders are partial".to_owned());
    }
    if process
        .spaces
        .keys()
        .any(|space| matches!(space, Space::Segments(device) if !process.tensor_devices.contains(device)))
    {
        warnings.push("PyTorch reported no CUDA tensors (caching is off, or this version does not), so figures are at segment level".to_owned());
    }
    warnings
}
