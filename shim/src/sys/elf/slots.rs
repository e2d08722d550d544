//! The words of a loaded object into which the loader has put other objects' addresses.

use super::{DT_STRTAB, DT_SYMTAB, Object};
use crate::arch::{CALL_RELOCATION, POINTER_RELOCATIONS};
use crate::sys::{page_size, read};
use libc::Elf64_Sym;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The tags of the address and the size of each table of relocations.
const TABLES: [(u64, u64); 2] = [(7, 8), (23, 2)];

pub struct Slot {
    pub address: usize,
    pub name: &'static [u8],
    pub value: usize,
    /// Only calls go through it, and it may be bound at the first.
    pub is_call: bool,
}

impl Object {
    /// The object must have been relocated.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let entries =
            TABLES.into_iter().filter_map(|(start, size)| Some((self.table(start)?, self.dynamic(size).next()?)));
        let tables = self.table(DT_SYMTAB).zip(self.table(DT_STRTAB));
        entries.flat_map(|(start, size)| (start..start + size).step_by(24)).filter_map(move |entry| {
            // SAFETY: these are the tables that the loader has read, and the words that it has written.
            unsafe {
                let ([offset, info, addend], (symbols, strings)) = (read::<[usize; 3]>(entry), tables?);
                let (kind, address) = (info as u32, self.base + offset);
                let is_call = kind == CALL_RELOCATION;
                (addend == 0 && (is_call || POINTER_RELOCATIONS.contains(&kind))).then(|| {
                    let symbol: Elf64_Sym = read(symbols + (info >> 32) * size_of::<Elf64_Sym>());
                    let name = CStr::from_ptr((strings + symbol.st_name as usize) as _).to_bytes();
                    Slot { address, name, value: read(address), is_call }
                })
            }
        })
    }

    /// Changes a word of the object's data if it holds `old`, and says whether it did.
    pub fn exchange(&self, address: usize, old: usize, new: usize) -> bool {
        let is_data = |header: &libc::Elf64_Phdr| {
            let offset = address.wrapping_sub(self.base + header.p_vaddr as usize);
            header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W != 0 && offset < header.p_memsz as usize
        };
        let page_of = |address: usize| address & !(page_size() - 1);
        let page = page_of(address);
        let is_sealed = self
            .segments(libc::PT_GNU_RELRO)
            .any(|sealed| (page_of(sealed.start)..page_of(sealed.end)).contains(&page));
        // SAFETY: the loader made these pages read-only after relocating them, and they stay readable.
        let protect = |access| !is_sealed || unsafe { libc::mprotect(page as _, page_size(), access) } == 0;
        if !address.is_multiple_of(8)
            || !self.headers.iter().any(is_data)
            || !protect(libc::PROT_READ | libc::PROT_WRITE)
        {
            return false;
        }
        // SAFETY: the word is aligned and writable.
        let is_changed =
            unsafe { AtomicUsize::from_ptr(address as _) }.compare_exchange(old, new, SeqCst, SeqCst).is_ok();
        protect(libc::PROT_READ);
        is_changed
    }
}
