//! The sampler's random numbers: a stream for each countdown, from the clock or from `LEAKLINE_SEED`.

use crate::state::{config, thread};
use crate::sys::{self, context::ForkChild};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The streams that this process has begun, for the heap and for objects. The second kind begin at no fixed moment.
static STREAMS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static FORKS: AtomicU64 = AtomicU64::new(0);
/// Tells a seeded run's forked children apart, by the order in which they were made.
static LINEAGE: AtomicU64 = AtomicU64::new(0);

const STEP: u64 = 0xa076_1d64_78bd_642f;

/// The output function of wyrand.
fn scramble(state: u64) -> u64 {
    let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
    (product >> 64) as u64 ^ product as u64
}

fn combine(a: u64, b: u64) -> u64 {
    scramble(scramble(a.wrapping_add(STEP)).wrapping_add(b))
}

/// Above 0, and at most 1.
fn fraction(bits: u64) -> f64 {
    ((bits >> 11) + 1) as f64 / (1u64 << 53) as f64
}

#[cold]
fn first_state(state: &Cell<u64>) -> u64 {
    match config::seed() {
        Some(seed) => {
            let kind = usize::from(std::ptr::eq(state, &thread::current().objects.random));
            combine(combine(seed, LINEAGE.load(Relaxed)), 2 * STREAMS[kind].fetch_add(1, Relaxed) + kind as u64)
        }
        None => combine(sys::clock::ticks() ^ u64::from(sys::tid()) << 32, state.as_ptr() as u64),
    }
}

/// Above 0, and at most 1.
pub fn next(state: &Cell<u64>) -> f64 {
    state.set(if state.get() == 0 { first_state(state) } else { state.get() }.wrapping_add(STEP));
    fraction(scramble(state.get()))
}

/// Another such number, which stays the same until the next call of `next`.
pub fn beside_last(state: &Cell<u64>) -> f64 {
    fraction(combine(state.get(), 1))
}

pub fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
}

pub fn forget_parent(_: &ForkChild) {
    LINEAGE.store(combine(LINEAGE.load(Relaxed), FORKS.swap(0, Relaxed)), Relaxed);
    STREAMS.iter().for_each(|count| count.store(0, Relaxed));
    let thread = thread::current();
    thread.heap.random.set(0);
    thread.objects.random.set(0);
    thread.heap.reset();
}
