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

/// Why state starts over.
#[derive(Clone, Copy)]
pub enum Afresh<'a> {
    InChild(#[allow(dead_code)] &'a ForkChild),
    /// The process is attached to again, and its other threads run on.
    BetweenRecordings,
}

/// A thread that has not been interrupted inside `malloc`, and so can wait for malloc's locks.
/// The code that runs on `_exit` and `exec` has none, as a signal handler may have made that call.
pub struct OutsideMalloc(PhantomData<*const ()>);

impl OutsideMalloc {
    /// # Safety
    /// Only for the shim's own threads, which take no signals, and for calls that no signal handler may make.
    pub unsafe fn new() -> Self {
        OutsideMalloc(PhantomData)
    }
}
