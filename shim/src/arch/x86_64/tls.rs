//! Initial-exec thread-local storage. `thread_local!` in a shared library can call `malloc`.

/// Defines `fn $name() -> *const u8`, the address of this thread's own `$size` bytes, which start as
/// zeros and are aligned to 8.
macro_rules! thread_block {
    ($name:ident, $size:expr) => {
        std::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            ".balign 8",
            concat!(".globl ", stringify!($name)),
            concat!(".hidden ", stringify!($name)),
            concat!(stringify!($name), ": .zero {size}"),
            ".popsection",
            size = const $size,
        );

        #[inline(always)]
        fn $name() -> *const u8 {
            let address;
            // SAFETY: this is the initial-exec access sequence, which only reads the thread pointer and an offset.
            unsafe {
                std::arch::asm!("mov {0}, fs:0", concat!("add {0}, [rip + ", stringify!($name), "@GOTTPOFF]"),
                    out(reg) address, options(pure, nomem, nostack));
            }
            address
        }
    };
}
pub(crate) use thread_block;
