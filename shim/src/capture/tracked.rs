//! The heap blocks that are recorded, so that `free` can pass over all the others. It may say yes
//! wrongly, which costs an event that the recorder ignores, but never no.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

const BUCKETS: usize = 1 << 15;
const STRETCHES: usize = 1 << 18;
const STRETCH_BYTES: usize = 256;
/// Set for good in a summary once one of its blocks has found no room.
const OVERFLOWED: u8 = 0x80;
/// Far enough from `OVERFLOWED` for threads that race past it.
const MAX_COUNT: u8 = 32;

#[repr(align(64))]
struct Bucket([AtomicUsize; 8]);

/// How many blocks start in each stretch of addresses: all that most frees read. Neighbours share a
/// cache line, so a busy part of the heap needs few.
static SUMMARY: [AtomicU8; STRETCHES] = [const { AtomicU8::new(0) }; STRETCHES];
static BLOCKS: [Bucket; BUCKETS] = [const { Bucket([const { AtomicUsize::new(0) }; 8]) }; BUCKETS];

#[inline(always)]
fn summary(block: usize) -> &'static AtomicU8 {
    // Threads' arenas are aligned to the span of the table, and must not all fall on its start.
    let stretch = block / STRETCH_BYTES;
    &SUMMARY[(stretch + stretch / STRETCHES * 40_503) % STRETCHES]
}

#[inline(always)]
pub fn might_hold(block: usize) -> bool {
    summary(block).load(Relaxed) != 0
}

fn exchange(block: usize, old: usize, new: usize) -> bool {
    let bucket = &BLOCKS[block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKETS.ilog2())];
    bucket.0.iter().any(|slot| slot.load(Relaxed) == old && slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

pub fn insert(block: usize) {
    let summary = summary(block);
    if summary.load(Relaxed) < MAX_COUNT && exchange(block, 0, block) {
        summary.fetch_add(1, Relaxed);
    } else {
        summary.fetch_or(OVERFLOWED, Relaxed);
    }
}

pub fn remove(block: usize) -> bool {
    let (summary, before) = (summary(block), summary(block).load(Relaxed));
    let found = before & !OVERFLOWED != 0 && exchange(block, block, 0);
    if found {
        summary.fetch_sub(1, Relaxed);
    }
    found || before & OVERFLOWED != 0
}

/// While nothing is recorded. It touches only the pages that are in use.
pub fn clear() {
    let slots = BLOCKS.iter().flat_map(|bucket| &bucket.0);
    slots.filter(|slot| slot.load(Relaxed) != 0).for_each(|slot| slot.store(0, Relaxed));
    SUMMARY.iter().filter(|count| count.load(Relaxed) != 0).for_each(|count| count.store(0, Relaxed));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_block_is_missed_however_crowded() {
        let aliases = (0..200).map(|turn| (1 << 40) + turn * (STRETCHES - 40_503 + STRETCHES) * STRETCH_BYTES);
        let blocks: Vec<usize> = (0..400_000).map(|index| (1 << 32) + 16 * index).chain(aliases).collect();
        blocks.iter().for_each(|&block| insert(block));
        assert!(blocks.iter().all(|&block| might_hold(block) && remove(block)));
    }
}
