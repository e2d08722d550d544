//! The bounded, lock-free channel: a ring for each thread, which the recorder reads in place, so
//! that an idle thread's last events are never stuck in a batch.
//!
//! The rings are merged by time stamp. That keeps cause before effect: an event is published before
//! its hook returns, or before the real free, and so before any event that depends on it is stamped.

use super::event::{Event, Kind};
use crate::stack::native::Scratch;
use crate::sys::{self, clock};
use crate::thread::{self, Thread};
use crate::{config, lifecycle};
use leakline_trace::Pool;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::cell::{Cell, UnsafeCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

const SPARE_STACK: usize = 256 << 10;
/// How long a full ring holds its thread up before events are dropped.
const PATIENCE: Duration = Duration::from_secs(3);

#[repr(align(128))]
struct Apart<T>(T);

/// A thread's ring and working room. All zeros is a valid lane; its events and a spare stack follow it.
/// Lanes are never freed: a thread that ends leaves its own to the next.
#[repr(C)]
pub struct Lane {
    written: Apart<AtomicUsize>,
    read: Apart<AtomicUsize>,
    /// The thread whose events the reader has reached.
    reader_thread: AtomicU32,
    next: AtomicPtr<Lane>,
    taken: AtomicBool,
    owner: Apart<Owner>,
    pub in_python: AtomicBool,
    pub unwinding: UnsafeCell<Scratch>,
}

struct Owner {
    /// Writing may go on up to here without another look at `read`.
    limit: Cell<usize>,
    /// One more than `read` was when waiting last proved useless.
    gave_up_at: Cell<usize>,
}

static LANES: AtomicPtr<Lane> = AtomicPtr::new(std::ptr::null_mut());
static CAPACITY: AtomicUsize = AtomicUsize::new(0);
static EXIT_KEY: AtomicU32 = AtomicU32::new(0);
pub static LOST: AtomicU64 = AtomicU64::new(0);

pub fn prepare() {
    extern "C" fn at_thread_exit(_: *mut libc::c_void) {
        thread::enter(|thread| {
            thread.exiting.set(true);
            if sys::tid() == sys::pid() && lifecycle::owns_recorder() {
                lifecycle::retire_threads();
            }
            leave(thread);
        });
    }
    CAPACITY.store(if config::get().exact { 1 << 15 } else { 1 << 12 }, Relaxed);
    // SAFETY: the key is written once, before any thread has a lane.
    unsafe { libc::pthread_key_create(EXIT_KEY.as_ptr(), Some(at_thread_exit)) };
}

fn lanes() -> impl Iterator<Item = &'static Lane> {
    // SAFETY: the list holds only lanes, which are never freed.
    let follow = |link: &AtomicPtr<Lane>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(&LANES), move |lane| follow(&lane.next))
}

pub fn any_in_python() -> bool {
    lanes().any(|lane| lane.in_python.load(SeqCst))
}

/// The bytes of ring that have been touched.
pub fn resident_bytes() -> u64 {
    lanes().map(|lane| (lane.written.0.load(Relaxed).min(CAPACITY.load(Relaxed)) * size_of::<Event>()) as u64).sum()
}

#[inline(always)]
pub fn lane(thread: &Thread) -> Option<&'static Lane> {
    thread.lane.get().or_else(|| join(thread))
}

#[cold]
fn join(thread: &Thread) -> Option<&'static Lane> {
    let lane = lanes().find(|lane| !lane.taken.swap(true, Acquire)).or_else(|| {
        let pages = sys::map_pages(size_of::<Lane>() + CAPACITY.load(Relaxed) * size_of::<Event>() + SPARE_STACK)?;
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
    send(thread, Event::new(Kind::Thread, Pool::Heap, sys::tid() as usize));
    Some(lane)
}

/// A thread past its destructors still allocates, and borrows a lane each time.
pub fn leave(thread: &Thread) {
    if let Some(lane) = thread.lane.take() {
        lane.taken.store(false, Release);
    }
}

#[inline(always)]
pub fn send(thread: &Thread, mut event: Event) {
    let room = |lane: &&Lane| lane.written.0.load(Relaxed) < lane.owner.0.limit.get() || lane.make_room(thread);
    let Some(lane) = lane(thread).filter(room) else {
        LOST.fetch_add(lifecycle::is_recording().into(), Relaxed);
        return;
    };
    let position = lane.written.0.load(Relaxed);
    event.ticks = clock::ticks();
    // SAFETY: the slot is free, and the reader looks at it only once `written` has passed it.
    unsafe { lane.slot(position).write(MaybeUninit::new(event)) };
    lane.written.0.store(position + 1, Release);
    // SAFETY: a prefetch cannot fault. The reader's core has the slots ahead, and takes long to give them up.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) lane.slot(position + 8), options(nostack, preserves_flags, readonly))
    };
}

impl Lane {
    #[inline(always)]
    fn slot(&self, position: usize) -> *mut MaybeUninit<Event> {
        let events = (&raw const *self as usize + size_of::<Lane>()) as *mut MaybeUninit<Event>;
        events.wrapping_add(position & (CAPACITY.load(Relaxed) - 1))
    }

    pub fn spare_stack_top(&self) -> *mut u8 {
        self.slot(0).wrapping_add(CAPACITY.load(Relaxed)).cast::<u8>().wrapping_add(SPARE_STACK)
    }

    /// Called each half ring. A thread whose ring is full does the recorder's work itself.
    #[cold]
    fn make_room(&self, thread: &Thread) -> bool {
        let (written, capacity) = (self.written.0.load(Relaxed), CAPACITY.load(Relaxed));
        let read = || self.read.0.load(Acquire);
        let has_room = || written - read() < capacity;
        if written - read() >= capacity / 2 {
            super::writer::WRITER.wake();
        }
        if !has_room() && self.owner.0.gave_up_at.get() != read() + 1 && lifecycle::owns_recorder() {
            sys::wait_until(PATIENCE, || has_room() || !lifecycle::is_recording() || super::help(thread) && has_room());
        }
        self.owner.0.gave_up_at.set(if has_room() { 0 } else { read() + 1 });
        self.owner.0.limit.set((read() + capacity).min(written + capacity / 2));
        written < self.owner.0.limit.get()
    }
}

/// Hands over, in order, the events stamped before `until`, each with its thread. The caller must be the only reader.
#[inline(always)]
pub fn receive(until: u64, mut handle: impl FnMut(u32, &Event)) {
    // SAFETY: slots between `read` and `written` hold events, which stay until `read` moves on.
    let event = |lane: &Lane, position| unsafe { (*lane.slot(position)).assume_init() };
    let mut cursors: Vec<_> =
        lanes().map(|lane| (lane, lane.read.0.load(Relaxed)..lane.written.0.load(Acquire))).collect();
    cursors.retain(|(_, unread)| !unread.is_empty());
    let first = |(index, (lane, unread)): (usize, &(&Lane, std::ops::Range<usize>))| {
        Reverse((event(lane, unread.start).ticks, index))
    };
    let mut queue: BinaryHeap<_> = cursors.iter().enumerate().map(first).collect();
    while let Some(Reverse((_, index))) = queue.pop().filter(|first| first.0.0 < until) {
        let turn_ends = queue.peek().map_or(until - 1, |next| next.0.0.min(until - 1));
        let (lane, unread) = &mut cursors[index];
        let mut thread = lane.reader_thread.load(Relaxed);
        while unread.start < unread.end {
            let next = event(lane, unread.start);
            if next.ticks > turn_ends {
                queue.push(Reverse((next.ticks, index)));
                break;
            }
            unread.start += 1;
            // SAFETY: a prefetch cannot fault.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(lane.slot((unread.start + 16).min(unread.end)).cast()) };
            if next.kind == Kind::Thread {
                thread = next.address as u32;
                lane.reader_thread.store(thread, Relaxed);
            } else {
                handle(thread, &next);
            }
        }
    }
    for (lane, unread) in cursors {
        lane.read.0.store(unread.start, Release);
    }
}

/// In a forked child, the unread events and the other threads are the parent's.
pub fn forget_parent() {
    let own = thread::current().lane.get();
    LOST.store(0, Relaxed);
    for lane in lanes() {
        lane.read.0.store(lane.written.0.load(Relaxed), Relaxed);
        lane.in_python.store(false, Relaxed);
        lane.taken.store(own.is_some_and(|own| std::ptr::eq(own, lane)), Relaxed);
        lane.reader_thread.store(sys::pid(), Relaxed);
    }
}
