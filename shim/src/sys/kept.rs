//! A value that waits between two jobs which never overlap, such as censuses. It needs no lock, so a forked child can
//! go on with its parent's.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::AcqRel};

pub struct Kept<T>(AtomicPtr<T>);

impl<T> Kept<T> {
    pub const fn new() -> Self {
        Kept(AtomicPtr::new(null_mut()))
    }

    pub fn take(&self) -> Option<Box<T>> {
        let kept = self.0.swap(null_mut(), AcqRel);
        // SAFETY: it came from `Box::into_raw`, and the swap has made it the caller's alone.
        (!kept.is_null()).then(|| unsafe { Box::from_raw(kept) })
    }

    /// Only after `take`, or the value that was there is leaked.
    pub fn put(&self, value: Box<T>) {
        self.0.swap(Box::into_raw(value), AcqRel);
    }
}
