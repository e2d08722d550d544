//! Hints that a cache line will be needed soon. Any address will do.

#[inline(always)]
pub fn for_reading(address: usize) {
    // SAFETY: a prefetch cannot fault.
    unsafe { std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) }
}

#[inline(always)]
pub fn for_writing(address: usize) {
    // SAFETY: a prefetch cannot fault.
    unsafe { std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) }
}
