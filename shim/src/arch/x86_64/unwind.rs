//! The registers that unwinding follows.

use gimli::{Register, X86_64};

pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;
/// How far below the caller's stack pointer a call leaves its return address.
pub const RETURN_ADDRESS_DEPTH: usize = 8;

/// The instruction, stack and frame pointers of the function that this is inlined into.
#[inline(always)]
pub fn registers() -> (usize, usize, usize) {
    let (address, sp, bp);
    // SAFETY: only reads registers.
    unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") address, out("rcx") sp, out("rdx") bp,
            options(nomem, nostack, preserves_flags));
    }
    (address, sp, bp)
}
