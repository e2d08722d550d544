//! Running out of device memory, wherever it shows.

use super::{Arguments, table::Effect};
use crate::control::marks;
use crate::gauges::{self, book::CALLS_IN_FLIGHT, driver};
use crate::state::thread::Thread;
use leakline_trace::Pool;
use std::sync::atomic::Ordering::SeqCst;

/// The same code in the driver and the runtime.
pub const OUT_OF_MEMORY: i32 = 2;

/// A hooked call was refused. `requested` is 0 for a context, a module or the like, whose size is not known.
pub fn by_driver(thread: &Thread, pool: Pool, requested: u64) {
    thread.driver_refused.set(true);
    if let Some(device) = pool.space().device() {
        gauges::device::watch(thread, device);
    }
    // The call changed nothing, so it must not keep a fresh sample from being taken.
    CALLS_IN_FLIGHT.fetch_sub(1, SeqCst);
    marks::refused(thread, pool, requested);
    CALLS_IN_FLIGHT.fetch_add(1, SeqCst);
}

/// Records that there was no room for a context, stream or the like. Says whether the call was to make one.
pub fn of_object(thread: &Thread, effect: Effect, arguments: &Arguments) -> bool {
    let device = match effect {
        Effect::RetainPrimary => arguments[1] as u8,
        Effect::CreateContext => arguments[2] as u8,
        Effect::CreateContextWithParameters => arguments[3] as u8,
        Effect::CreateContextWithAffinity => arguments[4] as u8,
        _ if effect.handle().is_some() => driver::current_device(),
        _ => return false,
    };
    by_driver(thread, Pool::Direct(device), 0);
    true
}

/// A launch can run out of memory too, but hooking every launch would slow the program. Whoever reports the
/// error asks for its text, and that costs nothing until then.
pub fn described(thread: &Thread, code: i32) {
    if code == OUT_OF_MEMORY && !thread.driver_refused.get() && driver::current_context() != 0 {
        by_driver(thread, Pool::Direct(driver::current_device()), 0);
    }
}

/// PyTorch's allocator gives up. If the driver has refused it nothing, it has met its own memory fraction.
pub fn by_allocator(thread: &Thread, device: u8, requested: u64) {
    let own_limit = !thread.driver_refused.replace(false) && gauges::device::is_watched(device);
    marks::refused(thread, if own_limit { Pool::Quota(device) } else { Pool::CudaTensor(device) }, requested);
}
