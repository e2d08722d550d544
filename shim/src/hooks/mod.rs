//! The functions that the shim puts in front of the real ones, a file for each family.
//!
//! A free is recorded before the real call and an allocation after it, so that an address which
//! another thread reuses at once is never seen in the wrong order.

// Each hook has the contract of the function that it is named for.
#![allow(clippy::missing_safety_doc)]

use crate::sys::elf;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Exports hooks that need their caller's address or their arguments untouched. Each calls
/// `$prepare(arguments, caller, $extra)`, and jumps to the function that it returns.
macro_rules! trampolines {
    ($prepare:path; $($name:ident => $extra:expr),* $(,)?) => {$(
        #[unsafe(naked)]
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        pub unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 56", ".cfi_adjust_cfa_offset 56",
                "mov [rsp], rdi", "mov [rsp+8], rsi", "mov [rsp+16], rdx", "mov [rsp+24], rcx",
                "mov [rsp+32], r8", "mov [rsp+40], r9", "mov [rsp+48], rax",
                "mov rdi, rsp", "mov rsi, [rsp+56]", "mov edx, {extra}",
                "call {prepare}",
                "mov r11, rax",
                "mov rdi, [rsp]", "mov rsi, [rsp+8]", "mov rdx, [rsp+16]", "mov rcx, [rsp+24]",
                "mov r8, [rsp+32]", "mov r9, [rsp+40]", "mov rax, [rsp+48]",
                "add rsp, 56", ".cfi_adjust_cfa_offset -56",
                "jmp r11",
                ".cfi_endproc",
                extra = const $extra, prepare = sym $prepare,
            )
        }
    )*};
}

pub mod cuda;
mod cxx;
pub mod heap;
mod loader;
mod mmap;
pub mod process;
mod torch;

/// The six integer argument registers.
pub type Arguments = [usize; 6];

/// The function behind a hook, of type `F`, found on first use.
pub struct Real<F> {
    name: &'static str,
    address: AtomicUsize,
    signature: PhantomData<F>,
}

impl<F: Copy> Real<F> {
    pub const fn new(name: &'static str) -> Self {
        Real { name, address: AtomicUsize::new(0), signature: PhantomData }
    }

    /// 0 while no loaded object has it.
    #[inline(always)]
    pub fn address(&self) -> usize {
        match self.address.load(Relaxed) {
            0 => self.resolve(),
            address => address,
        }
    }

    #[cold]
    #[inline(never)]
    fn resolve(&self) -> usize {
        let address = elf::next_symbol(self.name.as_bytes()).unwrap_or(0);
        self.address.store(address, Relaxed);
        address
    }

    /// # Safety
    /// `F` must be the function's type. It exists, or the program could not have been linked to the hook.
    #[inline(always)]
    pub unsafe fn get(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }
}
