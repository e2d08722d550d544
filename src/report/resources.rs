//! Leaks of what is no allocation: threads, shared memory and mappings of files.

use super::audit::{Audit, Case, Stretch};
use super::model::{Finding, Kind, Source};
use crate::growth::series::{Point, Subject, Total};
use crate::thresholds::{LEAK_IN_ALL, LEAKED_THREADS};
use crate::units::{count, plural};
use leakline_trace::MappedFiles;

/// Their mappings are tensors or device memory, which are judged as such.
const COUNTED_ELSEWHERE: [&str; 4] = ["libtorch", "libc10", "libshm", "libcuda"];

pub fn of(audit: &Audit) -> Vec<Finding> {
    let threads = audit.stretches().find_map(|stretch| threads(audit, stretch));
    let mapped = |files| audit.stretches().find_map(|stretch| mappings(audit, stretch, files));
    threads.into_iter().chain(audit.growth.mapped.values().filter_map(mapped)).collect()
}

fn rising(audit: &Audit, stretch: Stretch, points: &[Point]) -> Option<Finding> {
    let case = Case::new(stretch, stretch.judge(points));
    let outline = audit.outline(&case, points).filter(|_| case.judgement.pace().is_some())?;
    Some(Finding { space: "heap".to_owned(), is_leak: true, ..outline })
}

/// Their cost is what RSS gained beyond the blocks.
fn threads(audit: &Audit, stretch: Stretch) -> Option<Finding> {
    let numbers = stretch.series.totals.get(&Total::Threads)?;
    let counted = rising(audit, stretch, numbers).filter(|found| found.grown_bytes as f64 >= LEAKED_THREADS)?;
    let rise = |subject| stretch.series.floors.get(&subject).map_or(0.0, |points| stretch.judge(points).growth);
    let bytes = (rise(Subject::Resident) - rise(Subject::Tracked)).max(0.0);
    let each = bytes / counted.grown_bytes as f64;
    Some(Finding {
        kind: Kind::Unexplained,
        what: Some(format!("threads that never end: {} more, each with its stack", count(counted.grown_bytes))),
        advice: Some("join each thread or shut its pool down, or make one pool and reuse it".to_owned()),
        live_bytes: bytes as u64,
        grown_bytes: bytes as u64,
        growth_bytes: bytes as u64,
        bytes_per_step: stretch.series.steps().map(|steps| bytes as u64 / steps.max(1)),
        bytes_per_second: counted.bytes_per_second.map(|threads| (threads as f64 * each) as u64),
        estimated: true,
        floor: counted.floor.iter().map(|&(seconds, threads)| (seconds, (threads as f64 * each) as u64)).collect(),
        ..counted
    })
}

/// A file's pages can be dropped at any time, so only the number of its mappings can run out.
fn mappings(audit: &Audit, stretch: Stretch, files: &MappedFiles) -> Option<Finding> {
    let found = rising(audit, stretch, stretch.series.totals.get(&Total::Mapped(files.stack))?)?;
    let is_memory = ["/dev/shm/", "/memfd:", "/SYSV"].iter().any(|start| files.example.starts_with(start));
    let matters = files.count as f64 >= LEAKED_THREADS || is_memory && found.grown_bytes as f64 >= LEAK_IN_ALL;
    let stack = audit.sites.stack(files.stack);
    let maker = stack.first().and_then(|frame| frame.module.as_ref());
    if !matters || maker.is_some_and(|name| COUNTED_ELSEWHERE.iter().any(|start| name.starts_with(start))) {
        return None;
    }
    let site = stack.iter().find(|frame| frame.user).or(stack.first()).cloned().unwrap_or_default();
    let (noun, advice) = match is_memory {
        true => ("shared memory", "close() each block when it is done with, and unlink() it"),
        false => ("files", "close each mapping when it is done with, or map the file once"),
    };
    Some(Finding {
        kind: Kind::Leak,
        what: Some(format!("{} of {noun}, such as {}", plural(files.count, "mapping"), files.example)),
        advice: Some(advice.to_owned()),
        source: Source::of(audit.process, &site),
        site,
        stack,
        ..found
    })
}
