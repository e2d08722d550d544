//! A lock that can be waited for with a limit and held across `fork`, which std's cannot.

use super::context::ForkChild;
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

pub struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Lock { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        (!self.held.load(Relaxed) && !self.held.swap(true, Acquire)).then(|| Guard(self))
    }

    pub fn lock_within(&self, limit: Duration) -> Option<Guard<'_, T>> {
        let mut guard = None;
        super::wait_until(limit, || {
            guard = self.try_lock();
            guard.is_some()
        });
        guard
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        loop {
            if let Some(guard) = self.try_lock().or_else(|| self.lock_within(Duration::from_secs(1))) {
                return guard;
            }
        }
    }

    /// Holds the lock until `release`.
    pub fn hold(&self) {
        std::mem::forget(self.lock());
    }

    /// # Safety
    /// The caller must have called `hold`.
    pub unsafe fn release(&self) {
        self.held.store(false, Release);
    }

    /// Starts over without dropping the old value, which another thread may have been changing.
    pub fn abandon(&self, _: &ForkChild, fresh: T) {
        // SAFETY: no other thread exists.
        unsafe { self.value.get().write(fresh) };
        self.held.store(false, Release);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}
