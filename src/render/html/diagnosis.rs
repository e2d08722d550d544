//! The verdict and the findings, as cards for `diagnosis.js`.

use crate::render::page::clean;
use crate::render::summary;
use crate::render::words::{self, count, duration, plural, shorten, size};
use crate::replay::sites::Frame;
use crate::report::model::*;
use serde_json::{Value, json};

pub fn of(report: &Report, most: usize) -> Value {
    let (process, (_, word, text)) = (&report.processes[summary::subject(report)], summary::verdict(report));
    let step = process.step_site.as_ref().map(|site| {
        format!("{} · {}", words::location(site), shorten(process.step_source.as_deref().unwrap_or_default(), 72))
    });
    let facts = [
        ("Ran", Some(format!("{}, {}", duration(process.seconds), process.ended))),
        ("Steps", process.steps.map(count)),
        ("Loop", step),
        ("Processes", (report.processes.len() > 1).then(|| count(report.processes.len() as u64))),
    ];
    let peaks = process.spaces.iter().map(|space| (format!("Peak of {}", space.name), size(space.peak_bytes)));
    let facts: Vec<_> =
        facts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?))).chain(peaks).collect();
    let unshown =
        (report.groups.len() > most).then(|| format!("{} smaller leaks are in --json", report.groups.len() - most));
    let notes = report.warnings.iter().take(most).map(|warning| shorten(warning, 500)).chain(unshown);
    json!({
        "verdict": report.verdict,
        "word": word,
        "headline": text,
        "command": clean(&words::command(&process.identity)),
        "facts": facts,
        "notes": notes.collect::<Vec<_>>(),
        "deaths": report.processes.iter().filter_map(death).take(2).collect::<Vec<_>>(),
        "leaks": report.groups.iter().take(most).map(|group| leak(report, group)).collect::<Vec<_>>(),
        "harmless": report.not_leaks.iter().take(most).map(|group| harmless(report, group)).collect::<Vec<_>>(),
    })
}

fn code(site: &Frame, source: Option<&Source>) -> Value {
    let quoted = source.map(|source| Vec::from_iter(source.lines.iter().take(15).map(|line| shorten(line, 200))));
    let place = (*site != Frame::default()).then(|| shorten(&words::place(site), 200));
    json!({ "place": place, "line": site.line, "first": source.map(|source| source.first_line), "lines": quoted })
}

fn death(process: &ProcessReport) -> Option<Value> {
    let oom = process.oom.as_ref()?;
    let largest = oom.largest.iter().take(5).map(|site| {
        let holder = site.holders.first().map(words::holder).unwrap_or_default();
        format!("{}  {}  {holder}", size(site.bytes), words::location(&site.site))
    });
    Some(json!({
        "title": format!("Out of memory: {}", summary::out_of_memory(oom)),
        "scope": words::process(&process.identity),
        "code": code(&oom.site, oom.source.as_ref()),
        "fields": [("Then", Vec::from_iter(oom.device.as_ref().map(words::device_sum))), ("Largest", Vec::from_iter(largest))],
        "advice": oom.advice,
    }))
}

fn leak(report: &Report, group: &Group) -> Value {
    let findings: Vec<_> = group.findings.iter().map(|&index| &report.findings[index]).collect();
    let first = findings[0];
    let at = first.stack.iter().position(|frame| *frame == first.site).unwrap_or(0);
    let callers = first.stack.iter().skip(at + 1).filter(|frame| frame.user).take(3).map(words::place);
    let others = findings[1..].iter().filter(|other| other.space == group.space).take(5);
    let others = others.map(|other| format!("{} ({})", words::location(&other.site), size(other.live_bytes)));
    let differs = group.faster.iter().map(|faster| {
        let (own, usual) = (size(faster.bytes_per_step), size(faster.usual_bytes_per_step));
        let who = words::process(&report.processes[faster.process].identity);
        format!("{who}: +{own} per step, against {usual} in the others")
    });
    let joined = |parts: Vec<String>| Vec::from_iter((!parts.is_empty()).then(|| parts.join(", ")));
    let fields: [(&str, Vec<String>); 6] = [
        ("What", Vec::from_iter((first.site == Frame::default()).then(|| summary::origin(first)))),
        ("Held by", group.holders.iter().take(4).map(words::holder).collect()),
        ("Shapes", Vec::from_iter(first.holders.first().and_then(words::shapes))),
        ("Called from", joined(callers.collect())),
        ("Also at", joined(others.collect())),
        ("Differs", differs.collect()),
    ];
    let has_shapes = first.holders.first().is_some_and(|holder| !holder.shapes.is_empty());
    let noun = if first.space == "cpu" || has_shapes && first.space != "heap" { "tensor" } else { "block" };
    let blocks = group.count.map(|blocks| format!(" in {}", plural(blocks, noun))).unwrap_or_default();
    let about = if first.estimated { "About " } else { "" };
    json!({
        "title": format!("{about}{} of {}{blocks}", size(group.live_bytes), group.space),
        "rate": format!("+{}", summary::rate(group.bytes_per_step, group.bytes_per_second)),
        "scope": group.scope,
        "code": code(&first.site, first.source.as_ref()),
        "fields": fields,
        "advice": first.advice,
        "stack": first.stack.iter().take(100).map(|frame| (shorten(&words::place(frame), 200), frame.user)).collect::<Vec<_>>(),
        "floor": first.floor,
        "process": first.process,
    })
}

fn harmless(report: &Report, group: &Group) -> Value {
    let finding = &report.findings[group.findings[0]];
    let (kind, figure) = summary::harmless(finding);
    let holder = finding.holders.first().map(words::holder);
    json!({
        "kind": kind,
        "space": finding.space,
        "figure": figure,
        "origin": shorten(&summary::origin(finding), 300),
        "about": finding.advice.clone().or(holder),
        "floor": finding.floor,
        "process": finding.process,
    })
}
