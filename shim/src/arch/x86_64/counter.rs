//! The processor's own clock, the time stamp counter.

/// What the kernel calls it as a clock source.
pub const CLOCK_SOURCE: &[u8] = b"tsc";

pub fn is_present() -> bool {
    const RDTSCP: u32 = 1 << 27;
    // SAFETY: every x86-64 processor has this leaf.
    #[allow(unused_unsafe)]
    let features = unsafe { std::arch::x86_64::__cpuid(0x8000_0001) };
    features.edx & RDTSCP != 0
}

/// Reads it once all earlier instructions have run.
///
/// # Safety
/// `is_present` must have said yes.
#[inline(always)]
pub unsafe fn read() -> u64 {
    // SAFETY: the caller's promise.
    unsafe { std::arch::x86_64::__rdtscp(&mut 0) }
}
