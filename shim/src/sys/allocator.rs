//! The shim's own heap, so that it never calls `malloc` and never shows in the program's figures.

use super::escape::{self, Cause};
use super::{clock, lock::Lock};
use dlmalloc::Dlmalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Set aside so that the recording outlasts a program's brief lack of address space, and can say what filled it.
const RESERVE_BYTES: usize = 16 << 20;
static mut RESERVE: [u8; RESERVE_BYTES] = [0; RESERVE_BYTES];
static RESERVE_USED: AtomicUsize = AtomicUsize::new(0);
static MAPPED: AtomicUsize = AtomicUsize::new(0);
/// When the kernel last refused pages, or 0.
static REFUSED_AT: AtomicU64 = AtomicU64::new(0);

pub static HEAP: Lock<Dlmalloc<Pages>> = Lock::new(Dlmalloc::new_with_allocator(Pages));

pub fn mapped_bytes() -> u64 {
    MAPPED.load(Relaxed) as u64
}

pub fn is_running_out() -> bool {
    RESERVE_USED.load(Relaxed) > RESERVE_BYTES / 4
}

pub fn was_refused_lately() -> bool {
    let then = REFUSED_AT.load(Relaxed);
    then != 0 && clock::now().abs_diff(then) < clock::SECOND
}

pub struct Pages;

// SAFETY: every range handed out is fresh, zeroed and used by nothing else.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        if let Some(pages) = super::map_pages(size) {
            MAPPED.fetch_add(size, Relaxed);
            return (pages, size, 0);
        }
        REFUSED_AT.store(clock::now().max(1), Relaxed);
        let start = RESERVE_USED.fetch_add(size, Relaxed);
        let fits = start + size <= RESERVE_BYTES;
        (if fits { (&raw mut RESERVE).cast::<u8>().wrapping_add(start) } else { std::ptr::null_mut() }, size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        std::ptr::null_mut()
    }

    fn free_part(&self, start: *mut u8, old_size: usize, new_size: usize) -> bool {
        self.free(start.wrapping_add(new_size), old_size - new_size)
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        let reserve = &raw const RESERVE as usize;
        let is_mapped = start as usize + size <= reserve || start as usize >= reserve + RESERVE_BYTES;
        // SAFETY: dlmalloc gives back only what it no longer uses, and the reserve is never unmapped.
        let freed = is_mapped && unsafe { super::syscall!(SYS_munmap, start, size) } == 0;
        MAPPED.fetch_sub(if freed { size } else { 0 }, Relaxed);
        freed
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        super::page_size()
    }
}

/// Rust would abort the program on a null.
#[inline]
fn or_give_up(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        escape::give_up(Cause::NoMemory);
    }
    block
}

struct Private;

#[cfg_attr(not(test), global_allocator)]
static ALLOCATOR: Private = Private;

// SAFETY: each call is passed to dlmalloc, under its lock, with the contract that it shares with `GlobalAlloc`.
unsafe impl GlobalAlloc for Private {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        let block = unsafe { HEAP.lock().malloc(layout.size(), layout.align()) };
        or_give_up(block)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { HEAP.lock().free(block, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        let block = unsafe { HEAP.lock().realloc(block, layout.size(), layout.align(), size) };
        or_give_up(block)
    }
}
