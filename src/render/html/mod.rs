//! The report as one HTML file. The data goes in as JSON, and the scripts put it on the page as text.

mod diagnosis;
mod pictures;

use super::summary;
use crate::replay::Trace;
use crate::report::model::Report;
use rayon::prelude::*;
use serde_json::json;
use std::cmp::Reverse;

/// With the scripts and styles, the file stays under 5 MB.
const MAX_DATA_BYTES: usize = 4 << 20;
const STYLES: [&str; 2] = [include_str!("uplot/uPlot.min.css"), include_str!("page.css")];
const SCRIPTS: [&str; 9] = [
    concat!("/* uPlot\n", include_str!("uplot/LICENSE"), "*/"),
    include_str!("uplot/uPlot.iife.min.js"),
    include_str!("common.js"),
    include_str!("diagnosis.js"),
    include_str!("timeline.js"),
    include_str!("sums.js"),
    include_str!("flame.js"),
    include_str!("sites.js"),
    include_str!("page.js"),
];

/// How much of each kind a page shows.
#[derive(Clone, Copy)]
struct Detail {
    processes: usize,
    findings: usize,
    moments: usize,
    sites: usize,
    stacks: usize,
}

impl Detail {
    const FULL: Detail = Detail { processes: 16, findings: 24, moments: 500, sites: 100, stacks: 400 };

    fn halved(self, times: u32) -> Detail {
        let half = |count: usize, times: u32| (count >> times).max(1);
        Detail {
            processes: half(self.processes, times / 2),
            findings: half(self.findings, times / 2),
            moments: half(self.moments, times),
            sites: half(self.sites, times),
            stacks: half(self.stacks, times),
        }
    }
}

/// The process of the verdict, those of the other leaks and deaths, and then the largest.
fn order(report: &Report) -> Vec<usize> {
    let (mut order, subject) = (Vec::from_iter(0..report.processes.len()), summary::subject(report));
    order.retain(|&index| index == subject || !report.processes[index].spaces.is_empty());
    order.sort_by_cached_key(|&index| {
        let process = &report.processes[index];
        let leads = report.groups.iter().any(|group| group.processes[0] == index);
        Reverse((index == subject, process.oom.is_some(), leads, process.peak_bytes()))
    });
    order
}

/// `text` is the text report, for pasting.
pub fn page(trace: &Trace, report: &Report, user_code: &[String], text: &str) -> String {
    let order = order(report);
    let data = |detail: Detail| {
        let shown = &order[..order.len().min(detail.processes)];
        let draw = |&index| pictures::of_process(trace, report, index, user_code, detail);
        let data = json!({
            "diagnosis": diagnosis::of(report, detail.findings),
            "processes": shown.par_iter().map(draw).collect::<Vec<_>>(),
            "omitted": order.len() - shown.len(),
            "text": super::words::shorten(text, 20_000),
        });
        // No name from the program can then end the script element.
        data.to_string().replace('<', "\\u003c")
    };
    let fitting = (0..10).map(|times| data(Detail::FULL.halved(times))).find(|data| data.len() <= MAX_DATA_BYTES);
    let data = fitting.unwrap_or_else(|| data(Detail::FULL.halved(10)));
    format!(include_str!("page.html"), styles = STYLES.join("\n"), data = data, scripts = SCRIPTS.join("\n;\n"))
}
