//! A signal frame, like the one that the kernel leaves under a handler. A function that returns into it puts the
//! thread back as it was, whether or not leakline still lives.

use libc::user_regs_struct as Registers;
use std::arch::x86_64::__cpuid_count;

const RED_ZONE: u64 = 128;
/// In the `xsave` area: the bytes that describe it to `sigreturn`, and the mask of its parts in use.
const DESCRIPTION: usize = 464;
const PARTS_IN_USE: usize = 512;
const LEAST_STATE: usize = 576;
/// The return address, a `ucontext` and a `siginfo`.
const CONTEXT_BYTES: u64 = 448;

pub struct Frame {
    /// The stack pointer of a call that returns into it.
    pub start: u64,
    pub bytes: Vec<u8>,
    /// Where the caller's data lies.
    pub data: u64,
}

/// The kernel drops the upper halves of the vector registers unless the area is marked, and no larger than the thread's own.
fn marked(mut state: Vec<u8>) -> Vec<u8> {
    let parts = state[PARTS_IN_USE..].first_chunk().map_or(0, |mask| u64::from_le_bytes(*mask)) | 0b11;
    #[allow(unused_unsafe)]
    // SAFETY: the kernel has used `xsave`, so the processor has this leaf.
    let end_of = |part: u32| unsafe { __cpuid_count(0xd, part).eax + __cpuid_count(0xd, part).ebx } as usize;
    let size = (2..64).filter(|part| parts >> part & 1 != 0).map(end_of).fold(LEAST_STATE, usize::max);
    state.resize(size, 0);
    let description =
        [&b"SXPF"[..], &(size as u32 + 4).to_le_bytes(), &parts.to_le_bytes(), &(size as u32).to_le_bytes(), &[0; 28]];
    state[DESCRIPTION..PARTS_IN_USE].copy_from_slice(&description.concat());
    [&state[..], b"EXPF"].concat()
}

impl Frame {
    pub fn new(resumed: &Registers, mask: u64, extended_state: Vec<u8>, sigreturn: u64, data: &[u8]) -> Frame {
        const HAS_STATE_AND_SEGMENT: u64 = 0b111;
        // `sigreturn` passes over invalid flags, and so leaves the thread's alternate stack as it is.
        const INVALID_STACK: [u64; 3] = [0, 3, 0];
        let (state, data_at) = (marked(extended_state), (resumed.rsp - RED_ZONE - data.len() as u64) & !15);
        let state_at = (data_at - state.len() as u64) & !63;
        let start = state_at - CONTEXT_BYTES - 8;
        let Registers {
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rdi,
            rsi,
            rbp,
            rbx,
            rdx,
            rax,
            rcx,
            rsp,
            rip,
            eflags,
            cs,
            ss,
            ..
        } = *resumed;
        let words = [
            &[sigreturn, HAS_STATE_AND_SEGMENT, 0][..],
            &INVALID_STACK,
            &[r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, eflags, cs | ss << 48],
            &[0, 0, 0, 0, state_at],
            &[0; 8],
            &[mask],
        ];
        let mut bytes = Vec::from_iter(words.concat().into_iter().flat_map(u64::to_le_bytes));
        for (address, part) in [(state_at, &state[..]), (data_at, data)] {
            bytes.resize((address - start) as usize, 0);
            bytes.extend(part);
        }
        Frame { start, bytes, data: data_at }
    }
}
