//! One process's timelines, flame graphs and table of sites, for the scripts to draw.

use super::Detail;
use crate::render::page::clean;
use crate::render::words::{self, shorten};
use crate::replay::moment::Moment;
use crate::replay::sites::{Frame, SiteId, Sites};
use crate::replay::survey::Process;
use crate::replay::timeline::{self, Track};
use crate::replay::usage::{self, Usage};
use crate::replay::{Trace, snapshot, space_name};
use crate::report::live::{self, LiveSpace};
use crate::report::model::{Finding, Report, Source};
use leakline_trace::{Bytes, Nanos, StackId};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_DEPTH: usize = 128;
/// A stack with less than this part of its flame graph would not show.
const VISIBLE_PART: u64 = 2000;

/// One space, and all that is known of it.
struct Subject<'a> {
    track: &'a Track,
    stacks: Vec<(StackId, Usage)>,
    findings: Vec<&'a Finding>,
    end: Option<&'a LiveSpace>,
}

struct Painter<'a> {
    process: &'a Process,
    sites: Sites<'a>,
    detail: Detail,
    /// Each frame's name and whether it is the user's. Stacks refer to them by index.
    frames: Vec<(String, bool)>,
    indices: FxHashMap<Frame, usize>,
}

fn seconds(time: Nanos) -> f64 {
    (time / 1000) as f64 / 1e6
}

pub fn of_process(trace: &Trace, report: &Report, index: usize, user_code: &[String], detail: Detail) -> Value {
    let (process, summary) = (&trace.processes[index], &report.processes[index]);
    let mut sites = Sites::new(&process.catalog, &trace.symbols, user_code);
    let (timeline, usages) = (timeline::of(process, &mut sites, detail.moments as u64), usage::of(process));
    let end = snapshot::of_process(trace, process, &Moment::End, |_| false).unwrap_or_default();
    let end = live::spaces(process, &end, &mut sites);
    let mut painter = Painter { process, sites, detail, frames: Vec::new(), indices: FxHashMap::default() };
    let mut spaces = Vec::new();
    for (&space, track) in &timeline.tracks {
        let Some(figures) = summary.spaces.iter().find(|found| Some(&found.name) == space_name(space).as_ref()) else {
            continue;
        };
        let accounts = usages.accounts.iter().filter(|(account, _)| process.space_of(account.pool) == Some(space));
        let is_here = |finding: &&Finding| finding.process == index && finding.space == figures.name;
        let subject = Subject {
            track,
            stacks: accounts.map(|(account, &usage)| (account.stack, usage)).collect(),
            findings: report.findings.iter().filter(is_here).collect(),
            end: end.iter().find(|live| live.name == figures.name),
        };
        let on_device = space.device().is_some();
        spaces.push(json!({
            "name": figures.name,
            "peak": figures.peak_bytes,
            "end": figures.final_bytes,
            "leak": figures.leak_bytes_per_second.unwrap_or(0),
            "bytes": track.bytes,
            "ceilings": track.ceilings,
            "reserved": on_device.then_some(&track.reserved),
            "nvml": on_device.then_some(&track.nvml),
            "sites": painter.table(&subject),
            "flames": {
                "peak": painter.flame(&subject, |usage| usage.peak.bytes),
                "growth": painter.flame(&subject, |usage| usage.grown),
            },
        }));
    }
    // Where there are too many marks to draw, the last still shows, which may be the fatal `oom`.
    let marks = timeline.marks.iter().rev().step_by(timeline.marks.len() / detail.moments + 1).rev();
    json!({
        "name": clean(&format!("{}: {}", words::process(&summary.identity), words::command(&summary.identity))),
        "index": index,
        "times": timeline.times.iter().copied().map(seconds).collect::<Vec<_>>(),
        "steps": timeline.steps,
        "rss": timeline.rss,
        "marks": marks.map(|(time, name)| (seconds(*time), clean(&shorten(name, 40)))).collect::<Vec<_>>(),
        "steady": usages.grown_over.map(|(from, to)| [seconds(from), seconds(to)]),
        "spaces": spaces,
        "frames": painter.frames,
        "devices": summary.devices,
        "host": summary.host,
    })
}

impl Painter<'_> {
    /// The sites that hold most at any time, and those that leak.
    fn table(&mut self, subject: &Subject) -> Vec<Value> {
        let mut totals = BTreeMap::<SiteId, Usage>::new();
        for (stack, usage) in &subject.stacks {
            let total = totals.entry(self.sites.of(*stack)).or_default();
            total.peak.add(usage.peak);
            total.end.add(usage.end);
            total.allocated.add(usage.allocated);
            total.grown = total.grown.saturating_add(usage.grown);
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_cached_key(|&(site, usage)| Reverse(usage.peak.bytes.max(subject.track.highest(site))));
        let mut rest = totals.split_off(totals.len().min(self.detail.sites));
        rest.retain(|(_, usage)| usage.grown > 0);
        rest.sort_by_key(|(_, usage)| Reverse(usage.grown));
        totals.extend(rest.into_iter().take(self.detail.sites / 4));
        totals.into_iter().map(|(site, usage)| self.row(subject, site, usage)).collect()
    }

    fn row(&self, subject: &Subject, id: SiteId, usage: Usage) -> Value {
        let site = self.sites.frame(id);
        let finding = subject.findings.iter().find(|finding| finding.site == site);
        let at_end = || subject.end?.sites.iter().find(|live| live.site == site)?.holders.first();
        let holder = finding.and_then(|finding| finding.holders.first()).or_else(at_end);
        json!({
            "place": clean(&shorten(&words::place(&site), 200)),
            "source": Source::of(self.process, &site).map(|source| shorten(&source.text, 100)),
            "holder": holder.map(|holder| clean(&shorten(&holder.path, 100))),
            "leak": finding.is_some_and(|finding| finding.is_leak),
            "estimated": usage.end.variance > 0 || usage.peak.variance > 0,
            "peak": usage.peak.bytes,
            "end": usage.end.bytes,
            "allocations": usage.allocated.count,
            "changes": subject.track.sites.get(&id).map_or(&[][..], Vec::as_slice),
            "floorChanges": subject.track.floors.get(&id).map_or(&[][..], Vec::as_slice),
        })
    }

    /// Stacks as bytes and frames, outermost first. The bytes of those left out come last, without frames.
    fn flame(&mut self, subject: &Subject, bytes: fn(&Usage) -> Bytes) -> Vec<(Bytes, Vec<usize>)> {
        let mut stacks: Vec<_> = subject.stacks.iter().map(|(stack, usage)| (bytes(usage), *stack)).collect();
        stacks.sort_by_key(|&stack| Reverse(stack));
        let sum = |stacks: &[(Bytes, StackId)]| stacks.iter().map(|stack| stack.0).fold(0, Bytes::saturating_add);
        let least = sum(&stacks) / VISIBLE_PART;
        let (shown, rest) = stacks.split_at(stacks.partition_point(|stack| stack.0 > least).min(self.detail.stacks));
        let mut flame: Vec<_> = shown.iter().map(|&(bytes, stack)| (bytes, self.stack(stack))).collect();
        flame.push((sum(rest), Vec::new()));
        flame
    }

    fn stack(&mut self, stack: StackId) -> Vec<usize> {
        let index = |frame| {
            *self.indices.entry(frame).or_insert_with_key(|frame| {
                self.frames.push((clean(&shorten(&words::place(frame), 200)), frame.user));
                self.frames.len() - 1
            })
        };
        self.sites.stack(stack).into_iter().take(MAX_DEPTH).rev().map(index).collect()
    }
}
