//! Unwinding without frame pointers.

use super::cache::{Cache, mix};
use super::rules::{self, Rule};
use crate::sys::{self, PAGE, elf, read};
use crate::thread::Thread;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

const MAX_FRAMES: usize = 256;

static RULES: Cache<{ Rule::BITS }> = Cache::new();
/// Changes whenever a library may have gone, as another can take its addresses.
static EPOCH: AtomicU64 = AtomicU64::new(1);
static UNLOADING: AtomicU32 = AtomicU32::new(0);
static OWN_CODE: OnceLock<Range<usize>> = OnceLock::new();

/// A thread's last unwinding. All zeros is valid.
pub struct Scratch {
    /// Consecutive stacks are nearly the same, so each depth remembers its last rule.
    frames: [(usize, Rule); MAX_FRAMES],
    length: usize,
    epoch: u64,
    /// The stack pages that are known to be readable.
    readable: Range<usize>,
}

pub fn prepare() {
    OWN_CODE.get_or_init(elf::own_range);
}

pub fn while_unloading<T>(unload: impl FnOnce() -> T) -> T {
    UNLOADING.fetch_add(1, SeqCst);
    let result = unload();
    EPOCH.fetch_add(1, SeqCst);
    UNLOADING.fetch_sub(1, SeqCst);
    result
}

impl Scratch {
    /// Innermost first and without the shim's own: an address inside each call, and whether it evaluates Python.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = (usize, bool)> {
        let theirs = |(address, _): &&(usize, Rule)| !OWN_CODE.get().is_some_and(|own| own.contains(address));
        self.frames[..self.length].iter().filter(theirs).map(|&(address, rule)| (address - 1, rule.evaluates()))
    }

    /// Wrong unwind tables and coroutines' stacks can lead anywhere, so the kernel vouches for each new page.
    #[cold]
    fn extend_readable(&mut self, end: usize) -> bool {
        while self.readable.end < end {
            if end - self.readable.end > 16 << 20 || !sys::is_readable(self.readable.end) {
                return false;
            }
            self.readable.end += PAGE;
        }
        true
    }

    #[cold]
    fn restart_readable(&mut self, stack_pointer: usize) {
        let start = stack_pointer & !(PAGE - 1);
        let known = std::mem::replace(&mut self.readable, start..start + PAGE);
        if start < known.start && known.start - start < 1 << 20 && self.extend_readable(known.start) {
            self.readable.end = known.end;
        }
    }
}

/// Leaves the frames in `scratch`, and returns their hash. With `only_to_python`, it stops at the interpreter.
#[inline(always)]
pub fn unwind(thread: &Thread, scratch: &mut Scratch, only_to_python: bool) -> u64 {
    let (mut address, mut sp, mut bp): (usize, usize, usize);
    // SAFETY: only reads registers.
    unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") address, out("rcx") sp, out("rdx") bp,
            options(nomem, nostack, preserves_flags));
    }
    let epoch = if UNLOADING.load(SeqCst) == 0 { EPOCH.load(SeqCst) } else { EPOCH.fetch_add(1, SeqCst) + 1 };
    let seed = epoch << 47;
    if std::mem::replace(&mut scratch.epoch, epoch) != epoch {
        scratch.frames.fill((0, Rule::STOP));
    }
    if !scratch.readable.contains(&sp) {
        scratch.restart_readable(sp);
    }
    let (mut hash, mut depth) = (seed, 0);
    while depth < MAX_FRAMES && address != 0 {
        if scratch.frames[depth].0 != address {
            let find = || thread.with_room(|| rules::find(address - 1).unwrap_or(Rule::STOP).0.into());
            let rule = RULES.get_or_insert(mix(seed, address as u64), find).unwrap_or(0);
            scratch.frames[depth] = (address, Rule(rule as u32));
        }
        let rule = scratch.frames[depth].1;
        // Cheaper than `mix`, and the multiplications do not wait for one another.
        hash = hash.rotate_left(7).wrapping_add(mix(seed, address as u64 ^ (depth as u64) << 40));
        depth += 1;
        if rule == Rule::STOP || (only_to_python && rule.evaluates()) {
            break;
        }
        let caller_sp = if rule.is_from_bp() { bp } else { sp }.wrapping_add(rule.frame_bytes());
        if caller_sp < sp + rule.saved_bp().max(8)
            || (caller_sp > scratch.readable.end && !scratch.extend_readable(caller_sp))
        {
            break;
        }
        // SAFETY: both words lie between the stack pointer and the end of the readable pages.
        unsafe {
            address = read(caller_sp - 8);
            if rule.saved_bp() != 0 {
                bp = read(caller_sp - rule.saved_bp());
            }
        }
        sp = caller_sp;
    }
    scratch.length = depth;
    hash
}
