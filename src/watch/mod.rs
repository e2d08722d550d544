//! Looking at a program while it runs.

pub mod analyst;
pub(crate) mod certainty;
pub mod follow;
pub mod screen;
pub mod status;
pub mod warning;
