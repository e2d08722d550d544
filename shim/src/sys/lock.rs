//! A lock that can be waited for with a limit and kept free across `fork`, which std's cannot.

use super::clock::{self, MILLISECOND, SECOND};
use super::context::{Afresh, ForkChild};
use super::escape::{self, Cause};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

/// The process whose threads hold the locks. A child made without `fork`'s handlers has another id.
static PROCESS: AtomicU32 = AtomicU32::new(0);

pub fn belong_to_this_process() {
    PROCESS.store(super::pid(), Relaxed);
}

pub struct Lock<T> {
    held: AtomicBool,
    /// The forks under way, the thread that began the latest, and when.
    forks: AtomicU32,
    forker: AtomicU32,
    forking_since: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        let (forks, forker, forking_since) = (AtomicU32::new(0), AtomicU32::new(0), AtomicU64::new(0));
        Lock { held: AtomicBool::new(false), forks, forker, forking_since, value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let forks = self.forks.load(Relaxed);
        if forks != 0 && !self.is_fork_stuck() {
            return None;
        }
        let guard = (!self.held.load(Relaxed) && !self.held.swap(true, SeqCst)).then(|| Guard(self, PhantomData));
        guard.filter(|_| self.forks.load(SeqCst) <= forks)
    }

    /// `None` at the limit, or at once if the holder may have escaped.
    pub fn lock_within(&self, limit: Duration) -> Option<Guard<'_, T>> {
        let mut guard = None;
        super::wait_until(limit, || {
            guard = self.try_lock();
            guard.is_some() || escape::cause().is_some()
        });
        guard
    }

    /// Escapes if the lock may never be free.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> Guard<'_, T> {
        loop {
            if let Some(guard) = self.lock_within(Duration::from_secs(1)) {
                return guard;
            }
            let is_inherited = ![0, super::pid()].contains(&PROCESS.load(Relaxed));
            if let Some(cause) = escape::cause().or(is_inherited.then_some(Cause::InheritedLock)) {
                escape::give_up(cause);
            }
        }
    }

    /// Waits for the holder, and keeps others away until `end_fork`.
    pub fn begin_fork(&self, limit: Duration) {
        self.forking_since.store(clock::now(), SeqCst);
        self.forker.store(super::tid(), SeqCst);
        self.forks.fetch_add(1, SeqCst);
        super::wait_until(limit, || !self.held.load(SeqCst) || escape::cause().is_some());
    }

    /// The `atfork` handlers that were registered before ours run after `begin_fork`. One may be waiting
    /// for a thread that needs this lock, so a fork that gets no further stops keeping others away.
    #[cold]
    fn is_fork_stuck(&self) -> bool {
        let waited = clock::now().saturating_sub(self.forking_since.load(SeqCst));
        waited > 5 * SECOND || waited > 200 * MILLISECOND && super::is_asleep(self.forker.load(SeqCst))
    }

    /// In the parent.
    pub fn end_fork(&self) {
        self.forks.fetch_sub(1, SeqCst);
    }

    /// Says whether the child's copy of the value is whole, which it is if nobody held the lock.
    pub fn end_fork_in(&self, _: &ForkChild) -> bool {
        self.forks.store(0, SeqCst);
        !self.held.load(SeqCst)
    }

    /// In a child the old value is not dropped, as another thread may have been changing it.
    pub fn abandon(&self, why: Afresh, fresh: T) {
        if let Afresh::BetweenRecordings = why {
            return *self.lock() = fresh;
        }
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
