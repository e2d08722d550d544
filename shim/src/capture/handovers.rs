//! Which Python call a pool's thread is working for: the one that last woke whatever the thread sleeps on.

use crate::state::thread::Thread;
use crate::sys::context::Afresh;
use leakline_trace::StackId;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const SLOTS: usize = 1 << 10;
const STACK_BITS: u64 = (1 << 22) - 1;

/// Each word has a stack under the hash of the address that it woke.
static WAKERS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
/// Until a thread without Python frames has made a recorded block, no waker pays for its stack.
static IS_NEEDED: AtomicBool = AtomicBool::new(false);

pub fn start_afresh(_: Afresh) {
    IS_NEEDED.store(false, Relaxed);
}

fn slot(address: usize) -> (&'static AtomicU64, u64) {
    let hash = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (&WAKERS[(hash >> (u64::BITS - SLOTS.ilog2())) as usize], hash & !STACK_BITS)
}

#[inline(always)]
pub fn is_needed() -> bool {
    IS_NEEDED.load(Relaxed)
}

pub fn woken_by(address: usize, stack: StackId) {
    let (slot, tag) = slot(address);
    if stack != StackId::NONE {
        slot.store(tag | u64::from(stack.0) & STACK_BITS, Relaxed);
    }
}

/// For a thread without Python frames. It keeps its last employer while it sleeps on a lock or the like.
pub fn employer(thread: &Thread) -> StackId {
    let (slot, tag) = slot(thread.sleeps_on.get());
    if let stack @ 1..=STACK_BITS = slot.load(Relaxed) ^ tag {
        thread.employer.set(stack as u32);
    }
    StackId(thread.employer.get())
}

/// `employer`, for a thread that is allocating.
pub fn employer_of_block(thread: &Thread) -> StackId {
    if thread.sleeps_on.get() != 0 && !is_needed() {
        IS_NEEDED.store(true, Relaxed);
    }
    employer(thread)
}
