//! Functions of the program's libraries, found by name in the objects loaded after the shim.

use super::elf;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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

    #[inline(always)]
    pub fn is_found(&self) -> bool {
        self.address.load(Relaxed) != 0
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
