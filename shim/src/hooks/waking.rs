//! Condition variables and futexes, through which a Python call hands work to a pool's threads.

use super::{Arguments, Real, trampolines};
use crate::capture::handovers;
use crate::capture::stack::{self, Depth};
use crate::cpython;
use crate::state::{phase, thread};
use leakline_trace::StackId;
use std::ffi::c_int;

type Wake = unsafe extern "C" fn(usize) -> c_int;

static SIGNAL: Real<Wake> = Real::new("pthread_cond_signal");
static BROADCAST: Real<Wake> = Real::new("pthread_cond_broadcast");
static WAITS: [Real<usize>; 3] =
    [Real::new("pthread_cond_wait"), Real::new("pthread_cond_timedwait"), Real::new("pthread_cond_clockwait")];

trampolines!(before_waiting; pthread_cond_wait => 0, pthread_cond_timedwait => 1, pthread_cond_clockwait => 2);

/// An allocator may call these under its own lock, where no look-up is safe.
pub fn prepare() {
    SIGNAL.address();
    BROADCAST.address();
    for real in &WAITS {
        real.address();
    }
}

extern "C" fn before_waiting(arguments: &mut Arguments, caller: usize, which: usize) -> usize {
    sleeps(arguments[0], caller);
    WAITS[which].address()
}

/// Each operator of torch's gives up the GIL and so comes here, which must cost no more than a jump.
macro_rules! wakers {
    ($($name:ident => $real:ident),*) => {$(
        #[cfg_attr(not(test), unsafe(no_mangle))]
        pub unsafe extern "C" fn $name(condition: usize) -> c_int {
            #[inline(never)]
            unsafe extern "C" fn noted(condition: usize) -> c_int {
                wakes(condition);
                // SAFETY: the program's own call, passed on unchanged.
                unsafe { $real.get()(condition) }
            }
            // SAFETY: the program's own call, passed on unchanged.
            unsafe {
                match $real.if_found() {
                    Some(real) if !is_worth_noting(condition) => real(condition),
                    _ => noted(condition),
                }
            }
        }
    )*};
}

wakers!(pthread_cond_signal => SIGNAL, pthread_cond_broadcast => BROADCAST);

/// For `syscall(SYS_futex, address, operation, …)`.
pub fn futex(address: usize, operation: i32, caller: usize) {
    match operation & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => sleeps(address, caller),
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET if !cpython::contains(caller) => wakes(address),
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

/// The GIL lies among the interpreter's own variables.
#[inline(always)]
fn is_worth_noting(address: usize) -> bool {
    handovers::is_needed() && !cpython::contains(address)
}

#[inline(always)]
fn wakes(address: usize) {
    if is_worth_noting(address) && phase::is_recording() {
        thread::enter_fast(|thread| {
            // A thread that has never allocated has no lane, and is not given one for this.
            let own = thread.lane.get().map_or(StackId::NONE, |_| stack::python_stack(thread, Depth::Native));
            let stack = if own == StackId::NONE { handovers::employer(thread) } else { own };
            handovers::woken_by(address, if stack::is_import(stack) { StackId::NONE } else { stack });
        });
    }
}
