//! x86-64, with the System V calling convention.

pub mod calls;
pub mod counter;
pub mod prefetch;
pub mod tls;
pub mod unwind;

/// The bits of an address in user space.
pub const ADDRESS_BITS: u32 = 47;
