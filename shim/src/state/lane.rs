//! A thread's working room, too large for thread-local storage: its ring of events, the unwinder's
//! scratch space and a spare stack. `recorder::channel` reads the rings.

use super::event::Event;
use super::thread::{self, Thread};
use crate::arch::{ADDRESS_BITS, prefetch};
use crate::sys::{self, clock};
use leakline_trace::NodeId;
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

/// The unwinder's table of rules doubles with each bit of an address.
pub const SCRATCH_BYTES: usize = (17 << 10) + (16 << 10 << (ADDRESS_BITS - 47));
const SPARE_STACK: usize = 256 << 10;

/// On cache lines of its own.
#[repr(align(128))]
pub struct Apart<T>(pub T);

/// All zeros is a valid lane; its events and the spare stack follow it. Lanes are never freed: a
/// thread that ends leaves its own to the next.
#[repr(C)]
pub struct Lane {
    pub written: Apart<AtomicUsize>,
    pub read: Apart<AtomicUsize>,
    /// The thread whose events the reader has reached.
    pub reader_thread: AtomicU32,
    next: AtomicPtr<Lane>,
    taken: AtomicBool,
    pub owner: Apart<Owner>,
    pub in_python: AtomicBool,
    pub scratch: UnsafeCell<[u64; SCRATCH_BYTES / 8]>,
}

/// What only the lane's thread touches.
pub struct Owner {
    /// Writing may go on up to here without another look at `read`.
    pub limit: Cell<usize>,
    /// One more than `read` was when waiting last proved useless.
    pub gave_up_at: Cell<usize>,
    /// The reader has yet to be told that the lane has changed hands.
    pub is_new: Cell<bool>,
    /// The Python frame of the last exact block, and how many came from it just before.
    pub repeated: Cell<(NodeId, u32)>,
    /// How often a run of tensors has had the iterators read, by the low byte of its frame's id.
    pub readings: [Cell<u16>; 256],
}

static LANES: AtomicPtr<Lane> = AtomicPtr::new(std::ptr::null_mut());
static CAPACITY: AtomicUsize = AtomicUsize::new(0);
static EXIT_KEY: AtomicU32 = AtomicU32::new(0);

/// `capacity` is a power of two. Each thread that takes a lane sets `exit_key`, whose destructor must call `leave`.
pub fn prepare(capacity: usize, exit_key: libc::pthread_key_t) {
    CAPACITY.store(capacity, Relaxed);
    EXIT_KEY.store(exit_key, Relaxed);
}

/// The events that a ring holds.
#[inline(always)]
pub fn capacity() -> usize {
    CAPACITY.load(Relaxed)
}

pub fn all() -> impl Iterator<Item = &'static Lane> {
    // SAFETY: the list holds only lanes, which are never freed.
    let follow = |link: &AtomicPtr<Lane>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(&LANES), move |lane| follow(&lane.next))
}

pub fn any_in_python() -> bool {
    all().any(|lane| lane.in_python.load(SeqCst))
}

/// The bytes of ring that have been touched.
pub fn resident_bytes() -> u64 {
    all().map(|lane| (lane.written.0.load(Relaxed).min(capacity()) * size_of::<Event>()) as u64).sum()
}

/// The thread's lane, which it takes on first use. `None` if there is no memory for one.
#[inline(always)]
pub fn of(thread: &Thread) -> Option<&'static Lane> {
    thread.lane.get().or_else(|| join(thread))
}

#[cold]
fn join(thread: &Thread) -> Option<&'static Lane> {
    let lane = all().find(|lane| !lane.taken.swap(true, Acquire)).or_else(|| {
        let pages = sys::map_pages(size_of::<Lane>() + capacity() * size_of::<Event>() + SPARE_STACK)?;
        // SAFETY: zeroed pages are a valid lane.
        let lane = unsafe { &*pages.cast::<Lane>() };
        lane.taken.store(true, Relaxed);
        let link = |first| {
            lane.next.store(first, Relaxed);
            Some(pages.cast())
        };
        LANES.fetch_update(Release, Acquire, link).ok().and(Some(lane))
    })?;
    thread.lane.set(Some(lane));
    if !thread.exiting.get() {
        // SAFETY: the value is never read; any that is not null gets the destructor called.
        unsafe { libc::pthread_setspecific(EXIT_KEY.load(Relaxed), std::ptr::dangling()) };
    }
    // With no limit, the first event takes the slow path, which looks at `is_new`.
    lane.owner.0.limit.set(0);
    lane.owner.0.is_new.set(true);
    Some(lane)
}

/// A thread past its destructors still allocates, and borrows a lane each time.
pub fn leave(thread: &Thread) {
    if let Some(lane) = thread.lane.take() {
        lane.taken.store(false, Release);
    }
}

impl Lane {
    #[inline(always)]
    pub fn slot(&self, position: usize) -> *mut MaybeUninit<Event> {
        let events = (&raw const *self as usize + size_of::<Lane>()) as *mut MaybeUninit<Event>;
        events.wrapping_add(position & (capacity() - 1))
    }

    pub fn spare_stack_top(&self) -> *mut u8 {
        self.slot(0).wrapping_add(capacity()).cast::<u8>().wrapping_add(SPARE_STACK)
    }

    #[inline(always)]
    pub fn is_below_limit(&self) -> bool {
        self.written.0.load(Relaxed) < self.owner.0.limit.get()
    }

    /// Stamps the event and publishes it.
    ///
    /// # Safety
    /// The lane must be this thread's, and below its limit.
    #[inline(always)]
    pub unsafe fn push(&self, mut event: Event) {
        let position = self.written.0.load(Relaxed);
        event.ticks = clock::ticks();
        // SAFETY: the slot is free, and the reader looks at it only once `written` has passed it.
        unsafe { self.slot(position).write(MaybeUninit::new(event)) };
        self.written.0.store(position + 1, Release);
        // The reader's core has the slots ahead, and takes long to give them up.
        prefetch::for_writing(self.slot(position + 8) as usize);
    }
}

/// While nothing is recorded.
pub fn discard_unread() {
    all().for_each(|lane| lane.read.0.store(lane.written.0.load(Acquire), Release));
}

/// In a forked child, the unread events and the other threads are the parent's.
pub fn forget_parent() {
    let own = thread::current().lane.get();
    discard_unread();
    for lane in all() {
        lane.in_python.store(false, Relaxed);
        lane.taken.store(own.is_some_and(|own| std::ptr::eq(own, lane)), Relaxed);
        lane.reader_thread.store(sys::pid(), Relaxed);
    }
}
