//! The registers that unwinding follows, and where a frame keeps them.

use gimli::{Register, Vendor, X86_64};

pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;
pub const VENDOR: Vendor = Vendor::Default;

/// A frame's layout in 26 bits. Depths are in words below the caller's stack pointer, and 0 for a register that is unchanged.
#[derive(Clone, Copy)]
pub struct Layout(pub u32);

impl Layout {
    /// A call always leaves the return address on top.
    pub fn new(frame: u32, frame_pointer: u32, return_address: u32) -> Option<Layout> {
        (frame < 1 << 18 && frame_pointer < 1 << 8 && return_address == 1).then_some(Layout(frame << 8 | frame_pointer))
    }

    #[inline(always)]
    pub fn frame(self) -> u32 {
        self.0 >> 8
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> u32 {
        self.0 & 0xff
    }

    #[inline(always)]
    pub fn return_address(self) -> u32 {
        1
    }
}

/// The address in a saved return address.
#[inline(always)]
pub fn code_address(saved: usize) -> usize {
    saved
}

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
