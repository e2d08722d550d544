//! Initial-exec thread-local storage. `thread_local!` in a shared library can call `malloc`.

/// Defines `fn $name() -> *const u8`, the address of this thread's own `$size` bytes, which start as
/// zeros and are aligned to 8.
macro_rules! thread_block {
    ($name:ident, $size:expr) => {
        std::arch::global_asm!(
            ".pushsection .tbss,\"awT\",%nobits",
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
                std::arch::asm!("mrs {0}, tpidr_el0", concat!("adrp {1}, :gottprel:", stringify!($name)),
                    concat!("ldr {1}, [{1}, #:gottprel_lo12:", stringify!($name), "]"), "add {0}, {0}, {1}",
                    out(reg) address, out(reg) _, options(pure, nomem, nostack));
            }
            address
        }
    };
}
pub(crate) use thread_block;
