//! `ctypes` and `cffi` keep the addresses that they looked up before attaching, and call them through libffi.

use super::{Real, heap};

type Call = unsafe extern "C-unwind" fn(usize, usize, usize, usize);

static FFI_CALL: Real<Call> = Real::new("ffi_call");

/// It is not exported: under `LD_PRELOAD` the look-ups themselves give the hooks.
pub fn hook_named(name: &[u8]) -> Option<usize> {
    (name == b"ffi_call" && FFI_CALL.address() != 0).then_some(call as Call as usize)
}

unsafe extern "C-unwind" fn call(signature: usize, function: usize, result: usize, arguments: usize) {
    // SAFETY: the program's own call, to a function or to the hook that passes it on.
    unsafe { FFI_CALL.get()(signature, heap::hook_in_front_of(function).unwrap_or(function), result, arguments) }
}
