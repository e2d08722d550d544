//! The heap blocks that are recorded, so that `free` can pass over all the others. It may say yes
//! wrongly, which costs an event that the recorder ignores, but never no.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

const BUCKETS: usize = 1 << 15;
/// Set for good in a bucket's summary once it has had more blocks than slots.
const OVERFLOWED: u8 = 0x80;
/// Set everywhere in exact mode.
const EVERYTHING: u8 = 0x40;

#[repr(align(64))]
struct Bucket([AtomicUsize; 8]);

/// How many blocks each bucket has. Small enough to stay in cache, and all that most frees read.
static SUMMARY: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; BUCKETS];
static BLOCKS: [Bucket; BUCKETS] = [const { Bucket([const { AtomicUsize::new(0) }; 8]) }; BUCKETS];

#[inline(always)]
fn bucket(block: usize) -> usize {
    block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKETS.ilog2())
}

#[inline(always)]
pub fn might_hold(block: usize) -> bool {
    SUMMARY[bucket(block)].load(Relaxed) != 0
}

pub fn track_everything() {
    SUMMARY.iter().for_each(|summary| summary.store(EVERYTHING, Relaxed));
}

fn exchange(index: usize, old: usize, new: usize) -> bool {
    BLOCKS[index]
        .0
        .iter()
        .any(|slot| slot.load(Relaxed) == old && slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

pub fn insert(block: usize) {
    let index = bucket(block);
    if exchange(index, 0, block) {
        SUMMARY[index].fetch_add(1, Relaxed);
    } else {
        SUMMARY[index].fetch_or(OVERFLOWED, Relaxed);
    }
}

pub fn remove(block: usize) -> bool {
    let index = bucket(block);
    let summary = SUMMARY[index].load(Relaxed);
    let found = summary & !(OVERFLOWED | EVERYTHING) != 0 && exchange(index, block, 0);
    if found {
        SUMMARY[index].fetch_sub(1, Relaxed);
    }
    found || summary & OVERFLOWED != 0
}
