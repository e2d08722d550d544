//! Decides when Python's small objects are sampled: when a loop begins and when arenas pile up, and no
//! longer once that proves both costly and fruitless.

use crate::state::config;
use crate::sys::clock::{MILLISECOND, SECOND};
use leakline_trace::{Bytes, Nanos};

/// Objects a second at which the object hooks cost about 0.3%.
const HOT_OBJECTS: f64 = 1.5e6;
/// A pause leaves one period's floor high, so that the next looks flat.
const FLAT_PERIODS: u32 = 2;
/// Python can tell that its allocator is wrapped, so a script that is over at once is left alone, except by `--exact`.
const FIRST_LOOK: Nanos = 100 * MILLISECOND;
const GLIMPSE_EVERY: Nanos = 8 * MILLISECOND;

#[derive(Default)]
pub struct ObjectWatch {
    pub on: bool,
    /// Arenas mapped, less those unmapped, since sampling last stopped.
    pub arenas: i64,
    /// The interpreter takes its small objects from arenas, and not from `malloc`.
    pub has_arenas: bool,
    pub allocated: u64,
    pub program_started: bool,
    /// The last turn of a loop, or glimpse.
    pub last_sight: Nanos,
    loops_seen: u64,
    stops: u32,
    period_start: Nanos,
    floor: Bytes,
    /// The highest floor and count of arenas of any busy period, and how many have passed since either rose.
    highest: Option<(Bytes, i64)>,
    flat_periods: u32,
}

impl ObjectWatch {
    /// Whether objects go unsampled though the program has begun, so that only their arenas show.
    pub fn has_stopped(&self) -> bool {
        !self.on && self.stops > 0
    }

    /// A loop that makes only small objects is out of sight while they are not sampled, so now and then
    /// one is looked at, just to see how far the loop has come.
    pub fn wants_glimpse(&mut self, now: Nanos) -> bool {
        let is_due = self.has_stopped() && now > self.last_sight + (now / 1000).max(GLIMPSE_EVERY);
        self.last_sight = if is_due { now } else { self.last_sight };
        is_due
    }

    /// Whether sampling should be on from now.
    pub fn wanted(&mut self, now: Nanos, live_bytes: Bytes, loops: u64) -> bool {
        // What was learnt of the last loop says nothing of a new one.
        let is_new_loop = std::mem::replace(&mut self.loops_seen, loops) < loops;
        if !self.on || is_new_loop {
            (self.period_start, self.allocated, self.floor, self.highest) = (now, 0, Bytes::MAX, None);
        }
        if !self.on {
            let is_first_look = self.program_started && self.stops == 0 && (now >= FIRST_LOOK || config::get().exact);
            return self.has_arenas && (is_first_look || self.arenas >= 2 || is_new_loop);
        }
        self.floor = self.floor.min(live_bytes);
        let elapsed = now.saturating_sub(self.period_start);
        if elapsed < (70 * MILLISECOND) << self.stops.min(6) {
            return true;
        }
        let hot = std::mem::take(&mut self.allocated) as f64 > HOT_OBJECTS * elapsed as f64 / SECOND as f64;
        let floor = std::mem::replace(&mut self.floor, Bytes::MAX);
        self.period_start = now;
        // An idle period costs nothing, and says nothing of growth.
        if !hot {
            return true;
        }
        let highest =
            self.highest.map_or((floor, self.arenas), |(bytes, arenas)| (bytes.max(floor), arenas.max(self.arenas)));
        self.flat_periods = if self.highest.replace(highest) == Some(highest) { self.flat_periods + 1 } else { 0 };
        if self.flat_periods >= FLAT_PERIODS {
            (self.stops, self.arenas) = (self.stops + 1, 0);
        }
        self.flat_periods < FLAT_PERIODS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tick of 10 ms at which sampling stops. Each gives the live bytes, and whether objects are being made.
    fn stops_at(tick: impl Fn(u64) -> (Bytes, bool)) -> Option<u64> {
        let mut watch = ObjectWatch { on: true, ..ObjectWatch::default() };
        (1..1000).find(|&number| {
            let (bytes, busy) = tick(number);
            watch.allocated += u64::from(busy) * 100_000;
            !watch.wanted(number * 10 * MILLISECOND, bytes, 0)
        })
    }

    #[test]
    fn a_flat_heap_is_soon_left_alone() {
        assert!(stops_at(|tick| (1000 + tick % 3, true)).is_some_and(|tick| tick < 30));
    }

    #[test]
    fn a_pause_does_not_end_the_look_at_a_growing_one() {
        let worked = |tick: u64| tick / 100 * 50 + (tick % 100).min(50);
        assert_eq!(stops_at(|tick| (worked(tick) * 1000, tick % 100 < 50)), None);
    }
}
