//! Hints that a cache line will be needed soon. Any address will do.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

#[inline(always)]
pub fn for_reading(address: usize) {
    // SAFETY: a prefetch cannot fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) }
}

#[inline(always)]
pub fn for_writing(address: usize) {
    // SAFETY: a prefetch cannot fault.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) }
}
