//! Reads C++ objects through the kernel. Threads without the GIL may free them at any moment, and a
//! read that fails or is stale must cost no more than a missed holder.

use crate::arch::ADDRESS_BITS;
use crate::cpython::object::Object;
use crate::sys;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// The system call costs far more than the copying, and tensors that were made together lie together.
const PAGE: usize = sys::LEAST_PAGE;
const SLOTS: usize = 509;

/// Where a block or a C++ object lies. It may be stale, so it is only compared, or read through `Memory`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address(pub usize);

impl From<Object> for Address {
    fn from(object: Object) -> Address {
        Address(object.address())
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    page: usize,
    is_read: bool,
    /// Where its bytes begin.
    start: Option<u32>,
}

pub struct Memory {
    slots: Vec<Slot>,
    /// A slot gets its room here when it is first used, as most censuses need few.
    bytes: Vec<u8>,
    /// For sandboxes that forbid `process_vm_readv`.
    fallback: Option<File>,
    pid: i32,
}

impl Memory {
    pub fn new() -> Memory {
        Memory {
            slots: vec![Slot::default(); SLOTS],
            bytes: Vec::with_capacity(SLOTS * PAGE),
            fallback: None,
            pid: sys::tid() as i32,
        }
    }

    fn page(&mut self, address: usize) -> Option<&[u8]> {
        let (page, slot) = (address & !(PAGE - 1), &mut self.slots[address / PAGE % SLOTS]);
        let start = *slot.start.get_or_insert_with(|| {
            self.bytes.resize(self.bytes.len() + PAGE, 0);
            (self.bytes.len() - PAGE) as u32
        });
        let bytes = &mut self.bytes[start as usize..][..PAGE];
        if slot.page != page {
            let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: PAGE };
            let remote = libc::iovec { iov_base: page as _, iov_len: PAGE };
            // SAFETY: the kernel writes only to `bytes`, and checks the source itself.
            let copied =
                self.fallback.is_none() && unsafe { libc::process_vm_readv(self.pid, &local, 1, &remote, 1, 0) } > 0;
            if !copied && self.fallback.is_none() && matches!(sys::errno(), libc::EPERM | libc::ENOSYS) {
                self.fallback = File::open("/proc/self/mem").ok();
            }
            let read =
                copied || self.fallback.as_ref().is_some_and(|file| file.read_exact_at(bytes, page as u64).is_ok());
            (slot.page, slot.is_read) = (page, read);
        }
        slot.is_read.then(|| &bytes[address - page..])
    }

    pub fn word(&mut self, address: usize) -> Option<usize> {
        let bytes = is_pointer(address).then(|| self.page(address)).flatten()?;
        Some(usize::from_ne_bytes(bytes[..8].try_into().ok()?))
    }

    /// As many of `count` words as can be read.
    pub fn words(&mut self, address: usize, count: usize) -> Vec<usize> {
        (0..count).map_while(|index| self.word(address + 8 * index)).collect()
    }

    pub fn text(&mut self, address: usize) -> Option<Vec<u8>> {
        let byte = |offset| self.page(address.checked_add(offset)?).map(|bytes| bytes[0]).filter(|&byte| byte != 0);
        Some((0..96).map_while(byte).collect()).filter(|text: &Vec<u8>| !text.is_empty())
    }
}

pub fn is_pointer(word: usize) -> bool {
    word.is_multiple_of(8) && (1 << 16..1 << ADDRESS_BITS).contains(&word)
}
