//! One leak: where it comes from, who holds it, and what to try.

use crate::render::page::{Page, Tone};
use crate::render::summary::rate;
use crate::render::words::{self, plural, size};
use crate::replay::sites::Frame;
use crate::report::model::*;

pub fn entry(page: &mut Page, report: &Report, group: &Group, number: usize) {
    let first = &report.findings[group.findings[0]];
    let others = group.findings[1..].iter().map(|&index| &report.findings[index]);
    let noun = if first.space == "cpu"
        || first.holders.first().is_some_and(|holder| !holder.shapes.is_empty() && first.space != "heap")
    {
        "tensor"
    } else {
        "block"
    };
    let heading = format!(
        "{number}. {}{} of {}{}, +{}",
        if first.estimated { "about " } else { "" },
        size(group.live_bytes),
        words::memory(&group.space),
        group.count.map(|blocks| format!(" in {}", plural(blocks, first.objects.unwrap_or(noun)))).unwrap_or_default(),
        rate(group.bytes_per_step, group.bytes_per_second),
    );
    let whose = group.scope.as_ref().map(|scope| format!("  ({scope})")).unwrap_or_default();
    page.line(&[(Tone::Strong, &heading), (Tone::Plain, &whose)]);
    if let Some(faster) = &group.faster {
        let who = words::process(&report.processes[faster.process].identity);
        let (own, usual) = (size(faster.bytes_per_step), size(faster.usual_bytes_per_step));
        page.field("differs", &format!("{who}: +{own} per step, against {usual} in the others"));
    }
    if let Some(what) = &first.what {
        page.field("what", what);
    }
    match first.kind {
        Kind::Leak => group.holders.first().into_iter().for_each(|holder| storing(page, holder)),
        _ if first.what.is_some() => {}
        Kind::Fragmentation => page.field("what", "RSS grows while live bytes stay flat: malloc fragmentation"),
        _ if first.is_on_device() => page.field("what", "nvidia-smi's figure grows, and no allocation explains it"),
        _ => page.field("what", "RSS grows, and no allocation explains it"),
    }
    let label = if first.kind == Kind::Leak { "held by" } else { "growing" };
    for (index, holder) in group.holders.iter().take(3).enumerate() {
        page.field(if index == 0 { label } else { "" }, &words::holder(holder));
    }
    if let Some(earlier) = group.holders.first().and_then(|holder| holder.earlier_bytes) {
        let all = size(earlier.saturating_add(group.live_bytes));
        page.field("", &format!("{all}, of which {} since attaching", size(group.live_bytes)));
    }
    if group.holders.is_empty() && first.what.is_none() && first.stack.iter().any(|frame| frame.module.is_none()) {
        page.field("held by", "no owner found");
    }
    if first.kind == Kind::Leak {
        origin(page, first, others.filter(|other| other.space == group.space));
    }
    if let Some(shapes) = first.holders.first().and_then(words::shapes) {
        page.field("shapes", &shapes);
    }
    if let Some(padding) = first.padding_bytes {
        page.field("padding", &format!("the driver takes about {} more to hold these blocks", size(padding)));
    }
    if let Some(frees) = frees(group) {
        page.field("frees", &frees);
    }
    if let Some(cause) = &first.known_cause {
        page.field("known as", &format!("{}: {}", cause.name, cause.url));
    }
    if let Some(reason) = &first.accepted {
        page.field("accepted", reason);
    } else if let Some(advice) = &first.advice {
        page.field("try", advice);
    }
    page.gap();
}

fn storing(page: &mut Page, holder: &Holder) {
    let Some(statement) = words::kept_at(holder) else { return };
    page.field("kept at", &statement);
    if let Some(inside) = &holder.kept_inside {
        page.field("", &format!("through {}", words::place(inside)));
    }
    if !holder.kept_from.is_empty() {
        page.field("", &format!("from {}", Vec::from_iter(holder.kept_from.iter().map(words::place)).join(", ")));
    }
}

fn frees(group: &Group) -> Option<String> {
    let (holder, others) = group.holders.split_first()?;
    let (frees, name) = (holder.frees_bytes?, words::shorten(holder.kept_in(), 60));
    let verb = if holder.container.is_some() { "clearing" } else { "dropping" };
    let about = if holder.inferred_from.is_some() { "should free" } else { "frees" };
    let shares = others.iter().find(|other| other.frees_bytes.is_some_and(|own| own < other.bytes / 2));
    Some(match shares {
        _ if frees >= group.live_bytes / 10 * 9 => format!("{verb} {name} {about} all of it"),
        // Small objects that were not sampled have no holder, though the container may be theirs.
        _ if frees >= holder.bytes / 2 && group.space == "heap" => {
            format!("{verb} {name} {about} {} or more", size(frees))
        }
        _ if frees >= holder.bytes / 2 => format!("{verb} {name} {about} {}", size(frees)),
        Some(other) => format!("{name} and {} must both go: each keeps it alive", words::shorten(other.kept_in(), 60)),
        None if holder.cause == Cause::AutogradGraph => {
            format!("{verb} {name} is not enough while a result computed from it is alive: that keeps its graph too")
        }
        None => format!("{verb} {name} frees only {}: something else holds the rest too", size(frees)),
    })
}

fn origin<'a>(page: &mut Page, finding: &Finding, others: impl Iterator<Item = &'a Finding>) {
    page.field("allocated", &words::quoted(&finding.site, finding.source.as_ref()));
    let at = finding.stack.iter().position(|frame| *frame == finding.site).unwrap_or(0);
    let callers: Vec<_> =
        finding.stack.iter().skip(at + 1).filter(|frame| frame.user).take(2).map(words::place).collect();
    if !callers.is_empty() {
        page.field("", &format!("from {}", callers.join(", ")));
    }
    let others: Vec<_> =
        others.map(|other| format!("{} ({})", words::location(&other.site), size(other.live_bytes))).collect();
    if !others.is_empty() {
        page.field(
            "",
            &format!(
                "and at {}{}",
                others[..others.len().min(3)].join(", "),
                if others.len() > 3 { ", …" } else { "" }
            ),
        );
    }
    let explains = |holder: &Holder| {
        holder.cause != Cause::NativeReference
            && !holder.is_iterator()
            && (holder.inferred_from.is_some()
                || holder.bytes >= finding.live_bytes / 20
                || finding.space != "heap"
                || holder.cause == Cause::AutogradGraph)
    };
    if !finding.holders.first().is_some_and(explains)
        && let Some(calls) = native_calls(finding)
    {
        page.field("native", &calls);
    }
}

/// The innermost named native functions below the site.
pub fn native_calls(finding: &Finding) -> Option<String> {
    let below = finding.stack.iter().take_while(|frame| **frame != finding.site).filter(|frame| frame.module.is_some());
    let in_interpreter = |frame: &&Frame| {
        frame.module.as_ref().is_some_and(|name| name.starts_with("libpython") || name.starts_with("python"))
    };
    let below = below.filter(|frame| !in_interpreter(frame));
    let plumbing = ["std::", "__gnu_cxx", "operator new", "ffi_", "c10::impl"];
    let mut names: Vec<_> = below
        .filter_map(|frame| frame.function.as_deref())
        .filter(|name| !name.contains("+0x"))
        .map(words::function)
        .collect();
    names.retain(|name| !plumbing.iter().any(|start| name.starts_with(start)));
    names.dedup();
    names.truncate(5);
    (!names.is_empty()).then(|| names.join(" ← "))
}
