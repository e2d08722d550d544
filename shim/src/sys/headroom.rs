//! Whether the process is near a limit on its address space, so that optional work should be left out.

use super::{allocator, page_size};

/// Enough for a thread's stack and for work that is under way to end.
const MARGIN: u64 = 24 << 20;

/// A growing table asks for twice its size at once, so the shim wants that much of all that it has.
pub fn is_tight() -> bool {
    allocator::was_refused_lately() || left().is_some_and(|left| left < MARGIN + 2 * allocator::mapped_bytes())
}

/// The bytes that `ulimit -v` and `ulimit -d` leave. `None` if neither is set.
fn left() -> Option<u64> {
    const TOTAL: usize = 0;
    const DATA: usize = 5;
    let under = |(resource, column)| {
        let limit = super::soft_limit(resource)?;
        let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
        Some(limit.saturating_sub(sizes.split(' ').nth(column)?.parse::<u64>().ok()? * page_size() as u64))
    };
    [(libc::RLIMIT_AS, TOTAL), (libc::RLIMIT_DATA, DATA)].into_iter().filter_map(under).min()
}
