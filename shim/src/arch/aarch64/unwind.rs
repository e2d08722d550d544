//! The registers that unwinding follows, and where a frame keeps them.

use gimli::{AArch64, Register, Vendor};

pub const STACK_POINTER: Register = AArch64::SP;
pub const FRAME_POINTER: Register = AArch64::X29;
pub const RETURN_ADDRESS: Register = AArch64::X30;
pub const VENDOR: Vendor = Vendor::AArch64;

/// A frame's layout in 26 bits. Depths are in words below the caller's stack pointer, and 0 for a register that is unchanged.
#[derive(Clone, Copy)]
pub struct Layout(pub u32);

impl Layout {
    /// The return address may lie anywhere in the frame, and the frame pointer lies just below it. Frames come in pairs of words.
    pub fn new(frame: u32, frame_pointer: u32, return_address: u32) -> Option<Layout> {
        let fits = frame < 1 << 14 && frame.is_multiple_of(2) && (1..1 << 12).contains(&return_address);
        fits.then(|| Layout((frame / 2) << 13 | return_address << 1 | u32::from(frame_pointer == return_address + 1)))
    }

    #[inline(always)]
    pub fn frame(self) -> u32 {
        (self.0 >> 13) * 2
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> u32 {
        (self.0 & 1) * (self.return_address() + 1)
    }

    #[inline(always)]
    pub fn return_address(self) -> u32 {
        self.0 >> 1 & 0xfff
    }
}

/// The address in a saved return address, whose top bits may be a signature.
#[inline(always)]
pub fn code_address(saved: usize) -> usize {
    saved & ((1 << super::ADDRESS_BITS) - 1)
}

/// The instruction, stack and frame pointers of the function that this is inlined into.
#[inline(always)]
pub fn registers() -> (usize, usize, usize) {
    let (address, sp, fp);
    // SAFETY: only reads registers. Claiming the link register makes the function save it first.
    unsafe {
        std::arch::asm!("adr x9, 2f", "2: mov x10, sp", "mov x11, x29", out("x9") address, out("x10") sp, out("x11") fp,
            out("x30") _, options(nomem, nostack, preserves_flags));
    }
    (address, sp, fp)
}
