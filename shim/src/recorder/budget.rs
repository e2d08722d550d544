//! How much may be written. Detail is spent from an allowance that refills slowly, so a short run
//! is recorded finely and a long one stays small.

use super::attention::FRESH_STARTS;
use crate::state::config;
use crate::sys::clock::SECOND;
use leakline_trace::Nanos;

const BURST: f64 = 1.5 * (1 << 20) as f64;
/// Bytes a second, before compression: 13 MB an hour.
const RATE: f64 = 3600.0;
const EXACT_FACTOR: f64 = 16.0;

pub struct Budget {
    allowance: f64,
    burst: f64,
    rate: f64,
    refilled: Nanos,
    loops_seen: u64,
    /// Under `--max-size`, the bytes left to the whole folder.
    room: Option<f64>,
}

impl Default for Budget {
    fn default() -> Self {
        let mut budget = Budget { allowance: f64::MAX, burst: 0.0, rate: 0.0, refilled: 0, loops_seen: 0, room: None };
        budget.set_folder_size(0, 0);
        budget
    }
}

impl Budget {
    /// Under a cap, each doubling of the run's length gets a share of what is left, so there is always some.
    pub fn set_folder_size(&mut self, bytes: u64, now: Nanos) {
        let factor = if config::get().exact { EXACT_FACTOR } else { 1.0 };
        self.room = config::get().max_size.map(|cap| (cap as f64 * 0.7 - bytes as f64).max(0.0));
        let room = self.room.unwrap_or(f64::MAX);
        self.burst = (BURST * factor).min(room / 3.0);
        self.rate = (RATE * factor).min(room / 4.0 / (now as f64 / SECOND as f64 + 2.0));
        self.allowance = self.allowance.min(self.burst);
    }

    pub fn refill(&mut self, now: Nanos) {
        let seconds = now.saturating_sub(std::mem::replace(&mut self.refilled, now)) as f64 / SECOND as f64;
        self.allowance = (self.allowance + seconds * self.rate).min(self.burst);
    }

    /// A busy set-up must not blind the loop after it, so each of the first few begins with something to spend.
    #[inline]
    pub fn notice_loops(&mut self, found: u64) {
        if std::mem::replace(&mut self.loops_seen, found) < found && found <= FRESH_STARTS && self.room.is_none() {
            self.allowance = self.allowance.max(self.burst / 8.0);
        }
    }

    pub fn spend(&mut self, bytes: usize) {
        // The debt is bounded, so that one large burst does not blind the rest of the run.
        self.allowance = (self.allowance - bytes as f64).max(-60.0 * self.rate);
    }

    /// Whether more than this share of the full allowance is left.
    pub fn has(&self, share: f64) -> bool {
        self.allowance > self.burst * share
    }

    /// Whether the cap leaves room for this much that is not needed for a verdict.
    pub fn fits(&self, bytes: usize) -> bool {
        self.room.is_none_or(|room| (bytes as f64) < room / 4.0)
    }

    /// Whether the cap asks for even what is normally always written to be left out.
    pub fn is_squeezed(&self) -> bool {
        self.room.is_some() && !self.has(0.0)
    }
}
