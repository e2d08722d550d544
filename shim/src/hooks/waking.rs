//! Condition variables and futexes, through which a Python call hands work to a pool's threads.

use super::{Arguments, Real, trampolines};
use crate::capture::handovers;
use crate::capture::stack::{self, Depth};
use crate::cpython;
use crate::state::{phase, thread};
use leakline_trace::StackId;

static FUNCTIONS: [Real<usize>; 5] = [
    Real::new("pthread_cond_signal"),
    Real::new("pthread_cond_broadcast"),
    Real::new("pthread_cond_wait"),
    Real::new("pthread_cond_timedwait"),
    Real::new("pthread_cond_clockwait"),
];
const FIRST_WAIT: usize = 2;

trampolines!(route; pthread_cond_signal => 0, pthread_cond_broadcast => 1, pthread_cond_wait => 2,
    pthread_cond_timedwait => 3, pthread_cond_clockwait => 4);

/// An allocator may call these under its own lock, where no look-up is safe.
pub fn prepare() {
    for real in &FUNCTIONS {
        real.address();
    }
}

extern "C" fn route(arguments: &mut Arguments, caller: usize, which: usize) -> usize {
    if which < FIRST_WAIT {
        wakes(arguments[0], caller)
    } else {
        sleeps(arguments[0], caller)
    }
    FUNCTIONS[which].address()
}

/// For `syscall(SYS_futex, address, operation, …)`.
pub fn futex(address: usize, operation: i32, caller: usize) {
    match operation & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => sleeps(address, caller),
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => wakes(address, caller),
        _ => {}
    }
}

/// The interpreter's own condition variable is the GIL.
fn sleeps(address: usize, caller: usize) {
    let thread = thread::current();
    if !cpython::contains(caller) && !thread.busy.get() {
        thread.sleeps_on.set(address);
    }
}

#[inline(always)]
fn wakes(address: usize, caller: usize) {
    if handovers::is_needed() && !cpython::contains(caller) && phase::is_recording() {
        thread::enter_fast(|thread| {
            // A thread that has never allocated has no lane, and is not given one for this.
            let own = thread.lane.get().map_or(StackId::NONE, |_| stack::python_stack(thread, Depth::Native));
            let stack = if own == StackId::NONE { handovers::employer(thread) } else { own };
            handovers::woken_by(address, if stack::is_import(stack) { StackId::NONE } else { stack });
        });
    }
}
