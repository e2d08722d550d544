//! Proofs of where code is running. A function that is safe only in some contexts asks for one.
//! `docs/architecture.md` lists what each context may call.

use std::marker::PhantomData;

/// The only thread of a newly forked child, before `fork` has returned to the program.
pub struct ForkChild(PhantomData<*const ()>);

impl ForkChild {
    /// # Safety
    /// Only for the child's `atfork` handler.
    pub unsafe fn new() -> Self {
        ForkChild(PhantomData)
    }
}
