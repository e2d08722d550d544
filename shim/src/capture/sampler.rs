//! Chooses which small blocks to record. Every byte has the same chance, whatever came before it,
//! so a sample's weight makes the estimate unbiased even while the interval changes.

use super::stack;
use crate::state::config;
use crate::state::countdown::{Countdown, LARGE};
use crate::state::event::Precision;
use crate::state::thread::Thread;
use crate::{cpython, sys};
use leakline_trace::StackId;
use std::sync::atomic::{AtomicI32, AtomicU8, Ordering::Relaxed};

/// One sample in 2 KiB, and one in 512 KiB.
pub const FINEST: u8 = 11;
pub const COARSEST: u8 = 19;
/// Fine enough to meet the interpreter before its program starts.
const WHILE_ARMING: u8 = 13;
/// Imports allocate a great deal that nobody can act on, so few of their samples are kept. More are drawn,
/// because the countdown runs on into the program, where a sample that heavy would pass for a leak.
const KEPT_IN_IMPORTS: u8 = 18;
const DRAWN_IN_IMPORTS: u8 = 15;

/// The recorder moves this to keep the number of samples within its budget.
pub static INTERVAL: AtomicU8 = AtomicU8::new(FINEST + 1);
/// A process without Python has its first blocks recorded exactly, as it may never make more.
static EARLY_BLOCKS: AtomicI32 = AtomicI32::new(16_384);

impl Countdown {
    fn draw(&self, thread: &Thread, interval: u8) {
        self.left.set((-uniform(thread).ln() * (1u64 << interval) as f64) as usize + 1);
        self.interval.set(interval);
    }

    #[inline(always)]
    fn was_drawn_at_other_than(&self, interval: u8) -> bool {
        ![0, interval].contains(&self.interval.get())
    }

    /// For a block that `skips` has refused.
    fn choose(&self, thread: &Thread, size: usize) -> Option<Precision> {
        let interval = if cpython::is_waiting_to_arm() { WHILE_ARMING } else { INTERVAL.load(Relaxed) };
        if self.interval.get() == 0 {
            self.draw(thread, interval);
            if self.skips(size) {
                return None;
            }
        }
        let precision = Precision(self.interval.get());
        self.draw(thread, interval);
        Some(precision)
    }
}

/// Above 0, and at most 1.
fn uniform(thread: &Thread) -> f64 {
    let seed =
        if thread.random.get() == 0 { sys::clock::ticks() ^ u64::from(sys::tid()) << 32 } else { thread.random.get() };
    let state = seed.wrapping_add(0xa076_1d64_78bd_642f);
    thread.random.set(state);
    let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
    ((((product >> 64) as u64 ^ product as u64) >> 11) + 1) as f64 / (1u64 << 53) as f64
}

#[inline(always)]
pub fn choose_heap(thread: &Thread, size: usize) -> Option<Precision> {
    if size >= LARGE || config::get().exact {
        Some(Precision::EXACT)
    } else if is_early() && EARLY_BLOCKS.fetch_sub(1, Relaxed) > 0 {
        Some(Precision::EARLY)
    } else {
        thread.heap.choose(thread, size)
    }
}

pub fn choose_object(thread: &Thread, size: usize) -> Option<Precision> {
    thread.objects.choose(thread, size)
}

fn is_early() -> bool {
    EARLY_BLOCKS.load(Relaxed) > 0 && !cpython::is_present()
}

/// What a chosen block is recorded as, now that its stack is known. Most of an import's are dropped.
#[inline(always)]
pub fn confirm(thread: &Thread, chosen: Precision, size: usize, stack: StackId) -> Option<Precision> {
    if !chosen.is_sampled() || chosen.0 >= KEPT_IN_IMPORTS || !stack::is_import(stack) {
        return Some(chosen);
    }
    draw_again(thread, DRAWN_IN_IMPORTS.max(INTERVAL.load(Relaxed)));
    let kept = Precision(KEPT_IN_IMPORTS);
    (uniform(thread) * kept.weight(size as u64) as f64 <= chosen.weight(size as u64) as f64).then_some(kept)
}

/// Called at every recorded allocation, so that no countdown outlasts the interval that it was drawn at.
#[inline(always)]
pub fn retune(thread: &Thread, stack: StackId) {
    let usual = INTERVAL.load(Relaxed);
    let is_stale = thread.heap.was_drawn_at_other_than(usual) || thread.objects.was_drawn_at_other_than(usual);
    if is_stale && !stack::is_import(stack) {
        draw_again(thread, usual);
    }
}

/// This is fair, as the draw has no memory.
#[inline(never)]
fn draw_again(thread: &Thread, interval: u8) {
    for countdown in [&thread.heap, &thread.objects] {
        if countdown.was_drawn_at_other_than(interval) && !cpython::is_waiting_to_arm() {
            countdown.draw(thread, interval);
        }
    }
}
