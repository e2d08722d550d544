//! How to step from a frame to its caller, read from `.eh_frame` and packed into a word.

use crate::arch::unwind::{FRAME_POINTER, RETURN_ADDRESS, RETURN_ADDRESS_DEPTH, STACK_POINTER};
use crate::sys::elf;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection};

#[derive(Clone, Copy, PartialEq)]
pub struct Rule(pub u32);

impl Rule {
    pub const BITS: u32 = 28;
    /// The outermost frame, or one that only a DWARF expression describes. Nothing is guessed.
    pub const STOP: Rule = Rule(0);
    const FROM_BP: u32 = 1;
    const EVALUATES: u32 = 2;

    fn new(from_bp: bool, frame_bytes: i64, saved_bp: i64, evaluates: bool) -> Option<Rule> {
        let words = u32::try_from(frame_bytes / 8).ok().filter(|&words| words > 0 && words < 1 << 18)?;
        let saved = u32::from(u8::try_from(-saved_bp / 8).ok()?);
        Some(Rule(words << 10 | saved << 2 | u32::from(evaluates) << 1 | u32::from(from_bp)))
    }

    #[inline(always)]
    pub fn is_from_bp(self) -> bool {
        self.0 & Self::FROM_BP != 0
    }

    /// Whether this is Python's evaluation loop.
    #[inline(always)]
    pub fn evaluates(self) -> bool {
        self.0 & Self::EVALUATES != 0
    }

    /// From the stack or frame pointer up to the caller's stack pointer.
    #[inline(always)]
    pub fn frame_bytes(self) -> usize {
        (self.0 >> 10) as usize * 8
    }

    /// How far below the caller's stack pointer its frame pointer is saved; 0 if it is unchanged.
    #[inline(always)]
    pub fn saved_bp(self) -> usize {
        (self.0 >> 2 & 0xff) as usize * 8
    }
}

/// `address` must lie in code that this thread is running, so that its object cannot be unloaded.
pub fn find(address: usize) -> Option<Rule> {
    let object = elf::containing(address)?;
    let header = object.eh_frame_header()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.as_ptr() as u64);
    let header = EhFrameHdr::new(header, LittleEndian).parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let (frames, bases) = (EhFrame::new(object.bytes_from(start as usize)?, LittleEndian), bases.set_eh_frame(start));
    let entry = header.table()?.fde_for_address(&frames, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&frames, &bases, &mut context, address as u64).ok()?;
    let &CfaRule::RegisterAndOffset { register: base @ (STACK_POINTER | FRAME_POINTER), offset } = row.cfa() else {
        return None;
    };
    let saved_bp = if let RegisterRule::Offset(offset) = row.register(FRAME_POINTER) { offset } else { 0 };
    let evaluates = crate::cpython::evaluation_loop() == Some(entry.initial_address() as usize);
    (row.register(RETURN_ADDRESS) == RegisterRule::Offset(-(RETURN_ADDRESS_DEPTH as i64)))
        .then(|| Rule::new(base == FRAME_POINTER, offset, saved_bp, evaluates))
        .flatten()
}
