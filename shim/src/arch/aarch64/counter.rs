//! The processor's own clock, the generic timer's virtual count.

/// What the kernel calls it as a clock source.
pub const CLOCK_SOURCE: &[u8] = b"arch_sys_counter";

pub fn is_present() -> bool {
    true
}

/// Reads it once all earlier instructions have run, and before any later one does. Arm would otherwise let a
/// reader look at the rings before it has read the time up to which it empties them.
///
/// # Safety
/// `is_present` must have said yes.
#[inline(always)]
pub unsafe fn read() -> u64 {
    let count;
    // SAFETY: Linux lets programs read this register.
    unsafe { std::arch::asm!("isb", "mrs {}, cntvct_el0", "isb", out(reg) count, options(nostack, preserves_flags)) };
    count
}
