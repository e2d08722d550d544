//! A cache from hashes to small numbers that all threads read without writing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const SETS: usize = 1 << 15;

#[inline(always)]
pub fn mix(hash: u64, value: u64) -> u64 {
    let product = u128::from(hash ^ value) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// Each word holds a value of `BITS` bits under the top of its hash; the bottom of the hash picks the set.
pub struct Cache<const BITS: u32>([[AtomicU64; 2]; SETS]);

impl<const BITS: u32> Cache<BITS> {
    const VALUE: u64 = (1 << BITS) - 1;

    pub const fn new() -> Self {
        Cache([const { [const { AtomicU64::new(0) }; 2] }; SETS])
    }

    #[inline(always)]
    pub fn get_or_insert(&self, hash: u64, compute: impl FnOnce() -> Option<u64>) -> Option<u64> {
        let set = &self.0[hash as usize % SETS];
        for way in set {
            let difference = way.load(Acquire) ^ (hash & !Self::VALUE);
            if difference <= Self::VALUE {
                return Some(difference);
            }
        }
        let value = compute()?;
        set[1].store(set[0].load(Acquire), Release);
        set[0].store(hash & !Self::VALUE | value, Release);
        Some(value)
    }
}
