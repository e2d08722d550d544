//! Readings of what the system and the GPU say that the process uses.

pub mod device;
pub mod host;
mod nvml;
