//! A kept tensor brings small heap blocks with it: its Python object, its metadata and its allocator's entry. No holder
//! claims them all, and they are spread over many lines. While a bounded buffer fills, they share its fate.

use super::{Audit, Case};
use crate::growth::judge::Course;
use crate::growth::series::{SiteKey, Window};
use crate::report::model::{Finding, Kind};
use crate::thresholds::{FAR, HEAP_PER_TENSOR};
use leakline_trace::Space;

/// The tensors gained by sites that have a cap, or have stopped.
#[derive(Default)]
pub struct Fills {
    tensors: u64,
    /// Those that they will have gained once they are full.
    when_full: f64,
    /// In seconds. Infinite while one is still filling.
    full_at: f64,
}

impl Fills {
    /// `finding` is None for a site that is too small to list.
    pub fn add(&mut self, key: SiteKey, case: &Case, finding: Option<&Finding>) {
        let (edges, windows) = (case.stretch.edges(key), &case.stretch.series.windows);
        let gained = edges.last_count.saturating_sub(edges.first_count);
        let cap = finding.and_then(|finding| Some(finding.limit_bytes? as f64 / finding.live_bytes.max(1) as f64));
        let (full_at, factor) = match (case.judgement.course, cap) {
            _ if key.0 == Space::Heap || gained == 0 => return,
            (Course::LevelledOff { at }, _) => (windows.iter().find(|window| window.x > at), 1.0),
            (_, Some(factor)) => (None, factor),
            _ => return,
        };
        self.tensors += gained;
        self.when_full += gained as f64 * factor;
        self.full_at = self.full_at.max(full_at.map_or(f64::INFINITY, |window| window.seconds));
    }

    /// The most heap that they can account for.
    fn heap_bytes(&self) -> f64 {
        self.tensors as f64 * HEAP_PER_TENSOR
    }

    /// The least steady growth of which `least` is left once they have accounted for what they can.
    pub fn least_leak(&self, least: f64, windows: &[Window]) -> f64 {
        let later = windows.iter().filter(|window| window.seconds > self.full_at).count();
        (least + self.heap_bytes()).min(least * windows.len() as f64 / later as f64)
    }

    /// Excuses the heap's leaks that no uncapped holder claims, unless what the tensors leave of them is a leak itself.
    pub fn excuse(&self, audit: &Audit, findings: &mut [Finding]) {
        let is_unclaimed = |finding: &&mut Finding| {
            let mut containers = finding.holders.iter().map(|holder| holder.container.as_ref());
            finding.is_leak
                && finding.space == "heap"
                && containers.all(|container| container.is_some_and(|container| container.capacity.is_some()))
        };
        let unclaimed = Vec::from_iter(findings.iter_mut().filter(is_unclaimed));
        let grown: f64 = unclaimed.iter().map(|finding| finding.grown_bytes as f64).sum();
        let while_filling: f64 = unclaimed.iter().map(|finding| self.grown_while_filling(finding)).sum();
        let explained = while_filling.min(self.heap_bytes());
        if explained * FAR <= grown || grown - explained >= audit.least_leak(Space::Heap) {
            return;
        }
        for finding in unclaimed {
            finding.limit_bytes = Some((finding.live_bytes as f64 * self.when_full / self.tensors as f64) as u64);
            (finding.kind, finding.is_leak, finding.advice) = (Kind::Bounded, false, None);
        }
    }

    fn grown_while_filling(&self, finding: &Finding) -> f64 {
        let highest = |until: f64| {
            let floors = finding.floor.iter().take_while(|(seconds, _)| *seconds <= until).map(|(_, bytes)| *bytes);
            floors.max().unwrap_or(0) as f64
        };
        let first = finding.floor.first().map_or(0.0, |(_, bytes)| *bytes as f64);
        let share = (highest(self.full_at) - first).max(0.0) / (highest(f64::INFINITY) - first).max(1.0);
        finding.grown_bytes as f64 * share
    }
}
