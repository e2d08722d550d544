//! Growth that is excused because its container has a cap.

use crate::report::model::{Finding, Holder};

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
