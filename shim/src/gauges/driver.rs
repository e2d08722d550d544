//! Questions to the CUDA driver that the program has loaded. None of them creates a context.

use crate::sys::real::Real;

type Query = Real<unsafe extern "C" fn(usize, usize, usize) -> i32>;

static CURRENT_CONTEXT: Query = Real::new("cuCtxGetCurrent");
static CONTEXT_DEVICE: Query = Real::new("cuCtxGetDevice");
static PRIMARY_STATE: Query = Real::new("cuDevicePrimaryCtxGetState");
/// Under MIG only the second version names the instance; the first names its card.
static DEVICE_UUID: [Query; 2] = [Real::new("cuDeviceGetUuid_v2"), Real::new("cuDeviceGetUuid")];
static DEVICE_MEMORY: Query = Real::new("cuDeviceTotalMem_v2");
static DEFAULT_POOL: Query = Real::new("cuDeviceGetDefaultMemPool");
static CURRENT_POOL: Query = Real::new("cuDeviceGetMemPool");
static POOL_ATTRIBUTE: Query = Real::new("cuMemPoolGetAttribute");
static POINTER_ATTRIBUTE: Query = Real::new("cuPointerGetAttribute");
static CAPTURE_MODE: Query = Real::new("cuThreadExchangeStreamCaptureMode");

fn ask<T: Default>(query: &Query, arguments: impl FnOnce(usize) -> [usize; 3]) -> Option<T> {
    let mut answer = T::default();
    let [a, b, c] = arguments(&raw mut answer as usize);
    // SAFETY: each caller below passes the arguments that `cuda.h` gives, with room for the answer.
    (query.address() != 0 && unsafe { query.get()(a, b, c) } == 0).then_some(answer)
}

pub fn current_context() -> usize {
    ask(&CURRENT_CONTEXT, |out| [out, 0, 0]).unwrap_or(0)
}

pub fn current_device() -> u8 {
    ask::<i32>(&CONTEXT_DEVICE, |out| [out, 0, 0]).unwrap_or(0) as u8
}

/// A stream-ordered allocation lies on its stream's device, which need not be the current one.
pub fn device_of(address: usize) -> Option<u8> {
    const DEVICE_ORDINAL: usize = 9;
    ask::<i32>(&POINTER_ATTRIBUTE, |out| [out, DEVICE_ORDINAL, address]).and_then(|device| device.try_into().ok())
}

/// Whether a block from a stream-ordered pool lies in host memory.
pub fn is_on_host(address: usize) -> bool {
    const MEMORY_TYPE: usize = 2;
    const HOST: u32 = 1;
    ask(&POINTER_ATTRIBUTE, |out| [out, MEMORY_TYPE, address]) == Some(HOST)
}

fn primary_state(device: u8) -> Option<bool> {
    ask::<[i32; 2]>(&PRIMARY_STATE, |out| [device.into(), out, out + 4]).map(|[_flags, active]| active != 0)
}

pub fn primary_is_active(device: u8) -> bool {
    primary_state(device).unwrap_or(true)
}

/// Those with a primary context. There are none until the program has started the driver.
pub fn devices_in_use() -> impl Iterator<Item = u8> {
    (0..64)
        .map_while(|device| Some((device, primary_state(device)?)))
        .filter_map(|(device, is_active)| is_active.then_some(device))
}

/// As NVML writes it, but for the prefix.
pub fn uuid(device: u8) -> Option<String> {
    let bytes: [u8; 16] = DEVICE_UUID.iter().find_map(|query| ask(query, |out| [out, device.into(), 0]))?;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    Some(format!("{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]))
}

pub fn total_memory(device: u8) -> Option<u64> {
    ask(&DEVICE_MEMORY, |out| [out, device.into(), 0])
}

pub fn current_pool(device: u8) -> Option<usize> {
    ask(&CURRENT_POOL, |out| [out, device.into(), 0]).or_else(|| ask(&DEFAULT_POOL, |out| [out, device.into(), 0]))
}

pub fn pool_reserved(pool: usize) -> Option<u64> {
    const RESERVED_MEM_CURRENT: usize = 5;
    ask(&POOL_ATTRIBUTE, |out| [pool, RESERVED_MEM_CURRENT, out])
}

/// Keeps this thread's questions from invalidating a graph capture on another.
pub fn stay_out_of_captures() {
    const RELAXED: i32 = 2;
    let mut mode = RELAXED;
    ask::<i32>(&CAPTURE_MODE, |_| [&raw mut mode as usize, 0, 0]);
}
