//! Growth that is excused because its container has a cap.

use crate::report::model::{Finding, Holder, Kind};

/// What the site will reach, if all its sizeable holders are containers with a cap. One that is full and
/// still grows has items that grow.
pub fn limit(finding: &Finding, grows: bool) -> Option<u64> {
    let largest = finding.holders.first()?;
    let when_full = |holder: &Holder| {
        let container = holder.container.as_ref()?;
        let capacity = container.capacity.filter(|&capacity| {
            capacity > container.length
                || !grows
                || holder.bytes >= finding.live_bytes / 10 * 9 && holder.count >= capacity
        })?;
        Some((holder.bytes as f64 * capacity as f64 / container.length.max(1) as f64) as u64)
    };
    let sizeable = finding.holders.iter().filter(|holder| holder.bytes >= largest.bytes / 2);
    let limit = sizeable.map(when_full).collect::<Option<Vec<_>>>()?.into_iter().max()?;
    (limit >= finding.live_bytes / 10 * 7).then(|| limit.max(finding.live_bytes))
}

/// A kept tensor brings small heap blocks with it that no holder may claim. They share its fate.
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
