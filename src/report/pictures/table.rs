//! A space's table of sites.

use super::Detail;
use super::frames::Frames;
use crate::replay::sites::{Frame, SiteId, Sites};
use crate::replay::survey::Process;
use crate::replay::timeline::Track;
use crate::report::live::LiveSpace;
use crate::report::model::{Finding, Source};
use leakline_trace::{Balance, Bytes, StackId};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const LONGEST_TEXT: usize = 160;

#[derive(Serialize)]
pub(crate) struct Row {
    pub frame: usize,
    pub source: Option<String>,
    pub holder: Option<String>,
    pub leak: bool,
    pub estimated: bool,
    pub peak: Bytes,
    pub end: Bytes,
    pub allocations: u64,
    /// Its live bytes over time: an entry of the timeline, and the bytes from then on.
    pub changes: Vec<(usize, Bytes)>,
    #[serde(skip)]
    pub id: SiteId,
}

/// All that is known of one space.
pub(super) struct Table<'a> {
    pub process: &'a Process,
    pub track: &'a Track,
    pub peak: Vec<(StackId, Balance)>,
    pub end: Vec<(StackId, Balance)>,
    pub allocated: Vec<(StackId, Balance)>,
    pub findings: Vec<&'a Finding>,
    /// Who holds what at the end.
    pub held: Option<&'a LiveSpace>,
}

impl Table<'_> {
    /// The sites that hold most at any time, and those of the first findings. Largest first.
    pub fn rows(&self, sites: &mut Sites, frames: &mut Frames, detail: Detail) -> Vec<Row> {
        let mut totals = BTreeMap::<SiteId, [Balance; 3]>::new();
        for (column, stacks) in [&self.peak, &self.end, &self.allocated].into_iter().enumerate() {
            for &(stack, balance) in stacks {
                totals.entry(sites.of(stack)).or_default()[column].add(balance);
            }
        }
        let mut totals = Vec::from_iter(totals);
        let most = |id: SiteId, peak: Balance| peak.bytes.max(self.track.highest(id));
        totals.sort_by_cached_key(|&(id, [peak, ..])| Reverse(most(id, peak)));
        let mut wanted: Vec<&Frame> = self.findings.iter().take(detail.findings).map(|found| &found.site).collect();
        let mut rows = Vec::new();
        for (place, (id, figures)) in totals.into_iter().enumerate() {
            // Naming a native site reads its library's symbols.
            if place >= detail.sites && (wanted.is_empty() || most(id, figures[0]) == 0) {
                break;
            }
            let site = sites.frame(id);
            if place < detail.sites || wanted.contains(&&site) {
                wanted.retain(|other| **other != site);
                rows.push(self.row(id, &site, frames.index(&site), figures));
            }
        }
        rows
    }

    fn row(&self, id: SiteId, site: &Frame, frame: usize, [peak, end, allocated]: [Balance; 3]) -> Row {
        let findings = || self.findings.iter().filter(|finding| finding.site == *site);
        let at_end = || self.held?.sites.iter().find(|live| live.site == *site)?.holders.first();
        let holder = findings().find_map(|finding| finding.holders.first()).or_else(at_end);
        let cut = |text: &str| text.chars().take(LONGEST_TEXT).collect();
        Row {
            frame,
            source: Source::of(self.process, site).map(|source| cut(&source.text)),
            holder: holder.map(|holder| cut(&holder.path)),
            leak: findings().any(|finding| finding.is_leak),
            estimated: end.variance > 0 || peak.variance > 0,
            peak: peak.bytes,
            end: end.bytes,
            allocations: allocated.count,
            changes: self.track.sites.get(&id).cloned().unwrap_or_default(),
            id,
        }
    }
}
