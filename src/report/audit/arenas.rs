//! While Python's small objects go unsampled, their arenas count in their place. An arena is recorded under the line
//! that found the last one full, which is the busiest line and not the one whose objects stay.

use crate::report::model::Finding;
use crate::thresholds::LEAK_IN_ALL;

/// Gives leaks of arenas to the heap's largest leak that has a holder. Sampling resumes after a few arenas,
/// so many of them are a finding of their own.
pub fn give_to_held_leak(findings: &mut Vec<Finding>) {
    let is_held = |finding: &Finding| finding.is_leak && finding.space == "heap" && !finding.holders.is_empty();
    let is_stray = |finding: &mut Finding| {
        finding.is_leak && finding.is_arenas && finding.holders.is_empty() && (finding.grown_bytes as f64) < LEAK_IN_ALL
    };
    if !findings.iter().any(is_held) {
        return;
    }
    for arenas in Vec::from_iter(findings.extract_if(.., is_stray)) {
        let held = findings.iter_mut().filter(|finding| is_held(finding)).max_by_key(|finding| finding.live_bytes);
        held.into_iter().for_each(|held| absorb(held, &arenas));
    }
}

/// The holder's samples and the arenas may stand for the same objects, so the larger figure is taken, not their sum.
fn absorb(held: &mut Finding, arenas: &Finding) {
    held.growth_bytes += arenas.growth_bytes;
    if arenas.live_bytes > held.live_bytes {
        let factor = arenas.live_bytes as f64 / held.live_bytes.max(1) as f64;
        let scale = |rate: Option<u64>| rate.map(|rate| (rate as f64 * factor) as u64);
        (held.bytes_per_step, held.bytes_per_second) = (scale(held.bytes_per_step), scale(held.bytes_per_second));
        (held.live_bytes, held.grown_bytes, held.estimated) = (arenas.live_bytes, arenas.grown_bytes, true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::growth::holders::Holding;

    fn leak(bytes: u64) -> Finding {
        let sized = Finding { live_bytes: bytes, grown_bytes: bytes, growth_bytes: bytes, ..Finding::default() };
        Finding { space: "heap".to_owned(), is_leak: true, bytes_per_step: Some(bytes / 100), ..sized }
    }

    fn rates(arena_bytes: u64, holders: usize) -> Vec<(Option<u64>, u64)> {
        let list = Finding { holders: vec![Holding::default().into(); holders], ..leak(300_000) };
        let mut findings = vec![Finding { is_arenas: true, ..leak(arena_bytes) }, list];
        give_to_held_leak(&mut findings);
        Vec::from_iter(findings.iter().map(|finding| (finding.bytes_per_step, finding.growth_bytes)))
    }

    #[test]
    fn a_few_arenas_go_to_the_list_that_grows() {
        assert_eq!(rates(3_000_000, 1), [(Some(30_000), 3_300_000)]);
    }

    #[test]
    fn arenas_stay_a_leak_where_nothing_is_held_or_they_are_many() {
        assert_eq!((rates(3_000_000, 0).len(), rates(90_000_000, 1).len()), (2, 2));
    }
}
