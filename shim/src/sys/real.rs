//! Functions of the program's libraries, found by name in the objects loaded after the shim.

use super::elf;
use once_cell::race::OnceNonZeroUsize;
use std::marker::PhantomData;
use std::num::NonZeroUsize;

/// A function of type `F`, found on first use. Threads that race both look it up, and neither waits.
pub struct Real<F> {
    name: &'static str,
    address: OnceNonZeroUsize,
    signature: PhantomData<F>,
}

impl<F: Copy> Real<F> {
    pub const fn new(name: &'static str) -> Self {
        Real { name, address: OnceNonZeroUsize::new(), signature: PhantomData }
    }

    /// 0 while no loaded object has it.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.address.get().map_or_else(|| self.resolve(), NonZeroUsize::get)
    }

    #[cold]
    #[inline(never)]
    fn resolve(&self) -> usize {
        let find = || elf::next_symbol(self.name.as_bytes()).and_then(NonZeroUsize::new).ok_or(());
        self.address.get_or_try_init(find).map_or(0, NonZeroUsize::get)
    }

    /// # Safety
    /// `F` must be the function's type. It exists, or the program could not have been linked to the hook.
    #[inline(always)]
    pub unsafe fn get(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }

    /// The function if it has been found already, for a path that must make no other call.
    ///
    /// # Safety
    /// `F` must be the function's type.
    #[inline(always)]
    pub unsafe fn if_found(&self) -> Option<F> {
        // SAFETY: the caller's promise.
        self.address.get().map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}
