//! A kept tensor brings small heap blocks with it: its Python object, its metadata and its allocator's entry. No holder
//! claims them all, and they are spread over many lines. While a bounded buffer fills, they share its fate.

use super::{Audit, Case};
use crate::growth::blame::floor_by;
use crate::growth::judge::{Course, Doubt};
use crate::growth::series::{SiteKey, Window};
use crate::report::model::{Finding, Holder, Kind};
use crate::thresholds::{FAR, HEAP_PER_TENSOR, SAMPLES_TO_SHOW};
use leakline_trace::Space;

/// The tensors gained by sites that have a cap, or have stopped or paused.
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
            (Course::LevelledOff { at } | Course::Unclear { doubt: Doubt::Paused, at, .. }, _) => {
                (windows.iter().find(|window| window.x > at), 1.0)
            }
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
        let chance = audit.resolution() / SAMPLES_TO_SHOW * FAR;
        let is_unclaimed =
            |finding: &&mut Finding| finding.is_leak && finding.space == "heap" && !is_claimed(finding, chance);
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
            finding.holders.retain(has_cap);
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

/// Heap that nothing holds, from the very line of a bounded finding, needs no count of tensors to be its.
pub fn explain_by_neighbours(findings: &mut [Finding]) {
    let bounded = findings.iter().filter(|finding| finding.kind == Kind::Bounded);
    let bounded =
        Vec::from_iter(bounded.map(|finding| (finding.site.clone(), finding.live_bytes, finding.limit_bytes)));
    let is_unclaimed =
        |finding: &&mut Finding| finding.is_leak && finding.space == "heap" && finding.holders.is_empty();
    for finding in findings.iter_mut().filter(is_unclaimed) {
        if let Some((_, live, Some(limit))) = bounded.iter().find(|(site, ..)| *site == finding.site) {
            finding.limit_bytes = Some((finding.live_bytes as f64 * *limit as f64 / (*live).max(1) as f64) as u64);
            (finding.kind, finding.is_leak) = (Kind::Bounded, false);
        }
    }
}

fn has_cap(holder: &Holder) -> bool {
    holder.container.as_ref().is_some_and(|container| container.capacity.is_some())
}

/// Whether something without a cap keeps the growth. Holding a few of the line's blocks, as the step under way does,
/// is not that, and a few samples of those can weigh up to `chance`.
fn is_claimed(finding: &Finding, chance: f64) -> bool {
    let keeps = |holder: &Holder| {
        let counted = holder.counted_at.as_ref().map_or(f64::INFINITY, |at| at.seconds);
        holder.items_per_step.is_some() || holder.bytes as f64 >= chance.max(floor_by(&finding.floor, counted) / 2.0)
    };
    finding.holders.iter().any(|holder| !has_cap(holder) && keeps(holder))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::growth::holders::Holding;
    use crate::report::model::CountedAt;

    /// The line gains 1,000 bytes a second for 100 seconds.
    fn is_claimed_by(bytes: u64, seconds: f64, items_per_step: Option<f64>) -> bool {
        let counted_at = Some(CountedAt { seconds, step: None });
        let holder = Holder { items_per_step, counted_at, ..Holding { bytes, ..Holding::default() }.into() };
        let floor = (0..=100).map(|second| (second as f64, second * 1000)).collect();
        is_claimed(&Finding { floor, holders: vec![holder], ..Finding::default() }, 10_000.0)
    }

    #[test]
    fn a_name_claims_a_line_by_holding_most_of_it_at_its_census_or_by_gaining_items() {
        assert!(!is_claimed_by(15_000, 90.0, None));
        assert!(is_claimed_by(15_000, 20.0, None));
        assert!(!is_claimed_by(4_000, 5.0, None), "one sample can be all of a line early on");
        assert!(is_claimed_by(15_000, 90.0, Some(1.0)));
    }
}
