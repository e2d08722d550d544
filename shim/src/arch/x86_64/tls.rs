//! One block of initial-exec thread-local storage. `thread_local!` in a shared library can call `malloc`.

/// Defines the block, zeroed and aligned to 16 bytes. To be used once.
macro_rules! define_block {
    ($size:expr) => {
        std::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            ".balign 16",
            ".globl leakline_thread",
            ".hidden leakline_thread",
            "leakline_thread: .zero {size}",
            ".popsection",
            size = const $size,
        );
    };
}
pub(crate) use define_block;

/// This thread's block.
#[inline(always)]
pub fn block() -> *const u8 {
    let address;
    // SAFETY: this is the initial-exec access sequence, which only reads the thread pointer and an offset.
    unsafe {
        std::arch::asm!("mov {0}, fs:0", "add {0}, [rip + leakline_thread@GOTTPOFF]", out(reg) address,
            options(pure, nomem, nostack));
    }
    address
}
