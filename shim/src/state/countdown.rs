//! The part of sampling that every allocation pays for. `capture::sampler` draws the numbers.

use super::phase;
use std::cell::Cell;

/// Blocks from this size up are all recorded.
pub const LARGE: usize = 64 << 10;

/// The bytes until a thread's next sample. All zeros means that none has been drawn.
#[repr(C)]
pub struct Countdown {
    pub left: Cell<usize>,
    /// The logarithm of the mean that `left` was drawn with.
    pub interval: Cell<u8>,
    /// The state of its random numbers, or 0 before the first.
    pub random: Cell<u64>,
}

impl Countdown {
    #[inline(always)]
    pub fn skips(&self, size: usize) -> bool {
        let left = self.left.get();
        let skips = size < left && size < LARGE;
        if skips {
            self.left.set(left - size);
        }
        skips
    }

    /// While nothing is recorded.
    pub fn rest(&self) {
        self.left.set(if phase::is_off() { 1 << 20 } else { 0 });
        self.interval.set(0);
    }

    pub fn reset(&self) {
        self.left.set(0);
        self.interval.set(0);
    }
}
