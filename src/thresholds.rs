//! Every number that a verdict rests on, each with its reason. `docs/method.md` says how they are used.

pub const KIB: f64 = 1024.0;
pub const MIB: f64 = 1024.0 * KIB;

// The course of a floor.

/// A stretch is cut into this many windows: enough for its last 5% to show several rises.
pub const WINDOWS: u64 = 120;
/// Growth is over only once the run has gone on for this share of the time that it lasted. Less is
/// no more than saving the results takes.
pub const AFTERMATH: f64 = 0.1;
/// The next rise is expected within this many of the longest gaps so far, and given up after twice that.
pub const PATIENCE: f64 = 1.5;
/// Two rises may be a coincidence. This many alike are a rhythm, and so is one more of any size.
pub const FEW: usize = 3;
/// With this many rises in a stretch, its rate means something.
pub const MANY: usize = 8;
/// Gaps or sizes within this factor of one another are alike.
pub const ALIKE: f64 = 2.5;
/// Beyond this factor they are different things: a lull and a gap, a jump and a rise.
pub const FAR: f64 = 4.0;
/// Growth that made less than this share of its bytes in its second half has slowed. Steady growth
/// makes a half there, a square root 29%, and a cache that is 95% full 18%.
pub const SLOWED: f64 = 0.2;
/// A quarter that gains this much of the quarter before is steady. A logarithm, the slowest growth
/// without a limit, just passes.
pub const STEADY: f64 = 0.7;
/// So many readings of RSS cannot each have caught more of a block that comes and goes.
pub const AMPLE_READINGS: usize = MANY * MANY;
/// Standard deviations by which sampled growth must stand out.
pub const SIGNIFICANCE: f64 = 3.0;
/// The samples that it takes to stand out by that much, with a margin for chance.
pub const SAMPLES_TO_SHOW: f64 = 20.0;

// The sizes that matter.

/// A history of losses costs tens of bytes a step, and a kept tensor thousands.
pub const LEAK_PER_STEP: f64 = KIB;
/// No table of numbers is made of many blocks this large; buffers and tensors are.
pub const LARGE_BLOCK: f64 = 32.0 * KIB;
/// This much matters at any rate, and so does a rate that makes it in an hour.
pub const LEAK_IN_ALL: f64 = 16.0 * MIB;
/// Without steps, a rate is believed from this many bytes.
pub const LEAK_BY_TIME: f64 = 64.0 * KIB;
/// Python's own bounded caches and free lists can take this much, slowly, before they are full.
pub const INTERPRETER_CACHES: f64 = 384.0 * KIB;
/// Beside a leak, scattered growth below this share of it is its wrappers and the free lists that it drains.
pub const SIDE_EFFECT: f64 = 0.02;
/// A kept tensor's Python object, metadata and entry in its allocator take about half of this.
pub const HEAP_PER_TENSOR: f64 = 1.5 * KIB;
/// Pools that start their threads on demand stop below this many.
pub const LEAKED_THREADS: f64 = 64.0;

// How long is long enough.

/// Fewer steps than this cannot tell a leak from a warm-up.
pub const LEAST_STEPS: u64 = 20;
/// Without steps, Python must be busy for this long to be cleared.
pub const LEAST_SECONDS: f64 = 1.0;
/// A program without Python may be over in a millisecond, and is cleared by this many allocations.
pub const LEAST_ALLOCATIONS: u64 = 200;
/// Growth with no sign that its code runs again may be a start-up or a load, until it has lasted this long.
pub const LOADING_SECONDS: f64 = 10.0;
/// Under a healthy loop, malloc's heap can swell by a third of the process before it settles round the
/// loop's pattern of sizes. It does not go on for this long.
pub const SETTLING_SECONDS: f64 = 60.0;
/// An allocation shows this much activity, however little processor time it took: a loop that waits
/// for its input is at work, and a sleeping process is not.
pub const SECONDS_PER_ALLOCATION: f64 = 0.001;
