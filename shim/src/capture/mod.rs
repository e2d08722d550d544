//! From a call to an event: whether it is recorded, and under which stack.

pub mod cycle;
pub mod handovers;
mod installed;
pub mod progress;
pub mod random;
pub mod sampler;
pub mod stack;
pub mod starters;
pub mod stores;
pub mod tracked;
