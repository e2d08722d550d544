//! Which `malloc` the program uses.

use super::elf;
use once_cell::race::OnceBool;
use std::ops::Range;
use std::sync::OnceLock;

/// Where jemalloc or the like lies, when it stands in for glibc's malloc.
static OTHER_ALLOCATOR: OnceLock<Range<usize>> = OnceLock::new();

pub fn note_replacement(allocator: elf::Object) {
    let _ = OTHER_ALLOCATOR.set(allocator.range());
}

pub fn is_glibcs() -> bool {
    static ANSWER: OnceBool = OnceBool::new();
    ANSWER.get_or_init(|| {
        let malloc =
            elf::search(|object| object.symbol(b"malloc").filter(|_| object.symbol(b"leakline_mark").is_none()));
        malloc == elf::first_symbol(b"__libc_malloc") && OTHER_ALLOCATOR.get().is_none()
    })
}

/// Whether `code` belongs to a replacement, whose mappings hold blocks that are counted already.
pub fn is_inside_allocator(code: usize) -> bool {
    OTHER_ALLOCATOR.get().is_some_and(|range| range.contains(&code))
}
