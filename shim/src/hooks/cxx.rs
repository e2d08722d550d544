//! C++ `new` and `delete`. The C++ library's own call `malloc`, so these are needed only beside
//! jemalloc and the like, whose own do not. A program may have replaced them, so `leakline` hides
//! these symbols from the loader unless such an allocator is preloaded.

use super::Real;
use super::heap::{free, malloc, memalign};

macro_rules! operators {
    (new $($plain:ident)*; aligned $($aligned:ident)*; delete $($delete:ident)*) => {
        $(operators!(@ $plain, |size, _| malloc(size));)*
        $(operators!(@ $aligned, |size, alignment| memalign(alignment, size));)*
        $(
            #[cfg_attr(not(test), unsafe(no_mangle))]
            #[allow(non_snake_case)]
            pub unsafe extern "C" fn $delete(block: usize) {
                // SAFETY: these allocators have one heap for `new` and `malloc`.
                unsafe { free(block) }
            }
        )*
    };
    (@ $name:ident, $allocate:expr) => {
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        pub unsafe extern "C-unwind" fn $name(size: usize, second: usize, third: usize) -> usize {
            static REAL: Real<unsafe extern "C-unwind" fn(usize, usize, usize) -> usize> = Real::new(stringify!($name));
            // SAFETY: the program's own arguments. On failure the real one runs the new-handler, or throws.
            unsafe { Some($allocate(size.max(1), second)).filter(|&block| block != 0).unwrap_or_else(|| REAL.get()(size, second, third)) }
        }
    };
}

operators! {
    new _Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t;
    aligned _ZnwmSt11align_val_t _ZnamSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t _ZnamSt11align_val_tRKSt9nothrow_t;
    delete _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZdlPvRKSt9nothrow_t _ZdaPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdaPvSt11align_val_t
        _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t _ZdaPvSt11align_val_tRKSt9nothrow_t
}
