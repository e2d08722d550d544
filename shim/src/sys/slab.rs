//! A bounded list that one thread at a time appends to and any thread reads without a lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

const SEGMENT: usize = 4096;
const SEGMENTS: usize = 512;

pub struct Slab<T> {
    segments: [AtomicPtr<T>; SEGMENTS],
    length: AtomicUsize,
}

impl<T> Slab<T> {
    pub const fn new() -> Self {
        Slab { segments: [const { AtomicPtr::new(std::ptr::null_mut()) }; SEGMENTS], length: AtomicUsize::new(0) }
    }

    pub fn len(&self) -> usize {
        self.length.load(Acquire)
    }

    /// Ids count from 1; 0 means none.
    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        let index = (id as usize).wrapping_sub(1);
        // SAFETY: items below `length` were written before it was raised, and never change or move.
        (index < self.len()).then(|| unsafe { &*self.segments[index / SEGMENT].load(Relaxed).add(index % SEGMENT) })
    }

    /// # Safety
    /// Calls must not overlap.
    pub unsafe fn push(&self, item: T) -> u32 {
        let index = self.len();
        let segment = &self.segments[index / SEGMENT];
        if index.is_multiple_of(SEGMENT) {
            segment.store(Box::leak(Box::<[T]>::new_uninit_slice(SEGMENT)).as_mut_ptr().cast(), Relaxed);
        }
        // SAFETY: the slot lies inside its segment and no reader can see it yet.
        unsafe { segment.load(Relaxed).add(index % SEGMENT).write(item) };
        self.length.store(index + 1, Release);
        index as u32 + 1
    }
}
