//! What a reader must know before trusting a verdict on a device.

use super::device::DeviceSum;
use crate::replay::{space_name, survey::Process};
use crate::units::size;
use leakline_trace::Space;

pub(crate) fn of(process: &Process, devices: &[DeviceSum]) -> Vec<String> {
    let opaque = devices.iter().flat_map(|device| {
        device.opaque_pools.iter().map(|pool| {
            let (name, bytes) = (&pool.name, size(pool.bytes));
            format!(
                "{name} holds {bytes} of {} as one pool, which hides any leak inside it: {}",
                device.name, pool.advice
            )
        })
    });
    let untried = process.spaces.keys().filter(|space| matches!(space, Space::Hip(_) | Space::Xpu(_)));
    let untried = untried.filter_map(|&space| space_name(space)).map(|name| {
        format!("{name} is untried: its tensors are recorded as PyTorch reports them, and its cache and driver are not")
    });
    opaque.chain(untried).collect()
}
