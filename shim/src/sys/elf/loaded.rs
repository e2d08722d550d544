//! The loader's list of objects, read without its lock wherever that is safe.
//!
//! `dl_iterate_phdr` holds that lock while it calls the program back. The callback may be waiting for
//! a lock that our caller has, such as the GIL, and a forked child inherits the lock as it was.

use super::Object;
use crate::sys::{self, context::ForkChild, read};
use leakline_trace::attachment::INJECTED_NAME;
use libc::{Elf64_Ehdr, Elf64_Phdr, dl_phdr_info};
use once_cell::race::OnceNonZeroUsize;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::num::NonZeroUsize;
use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU64, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};
use std::time::Duration;

/// The public start of `struct link_map`.
#[repr(C)]
struct Link {
    base: usize,
    path: *const c_char,
    dynamic: usize,
    next: AtomicPtr<Link>,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct List {
    version: c_int,
    first: AtomicPtr<Link>,
}

unsafe extern "C" {
    safe static _r_debug: List;
}

/// How many objects the process started with. They come first, and are never unloaded.
static PERMANENT: OnceNonZeroUsize = OnceNonZeroUsize::new();
/// A bit for each of the first of those whose base is known to be readable. Asking the kernel at each look-up would
/// be most of what a short command pays.
static READABLE: AtomicU64 = AtomicU64::new(0);
static IS_INJECTED: AtomicBool = AtomicBool::new(false);
/// In a forked child, how many objects it inherited. Otherwise 0.
static INHERITED: AtomicUsize = AtomicUsize::new(0);
/// Walks of the inherited objects, and calls of `dlclose`, under way. Each waits for the other.
static WALKS: AtomicUsize = AtomicUsize::new(0);
static UNLOADS: AtomicUsize = AtomicUsize::new(0);
const BRIEFLY: Duration = Duration::from_millis(50);

/// # Safety
/// None of the first `count` objects may be unloaded meanwhile.
unsafe fn links(count: usize) -> impl Iterator<Item = &'static Link> {
    let mut next = &_r_debug.first;
    // SAFETY: the caller's promise. The loader fills a link in before it adds it to the list.
    (0..count).map_while(move |_| unsafe { next.load(SeqCst).as_ref() }.inspect(|link| next = &link.next))
}

impl Link {
    /// `None` if its program headers are not where linkers put them, or it is no longer mapped.
    fn object(&'static self) -> Option<Object> {
        // SAFETY: the kernel has vouched for the page.
        unsafe { self.object_given(sys::is_readable(self.base)) }
    }

    /// # Safety
    /// `base_is_readable` must be true only if it is.
    unsafe fn object_given(&'static self, base_is_readable: bool) -> Option<Object> {
        let object = |(headers, count): (usize, usize)| {
            // SAFETY: the path is a C string, and the headers are mapped for as long as the object is.
            let (path, headers) = unsafe {
                (CStr::from_ptr(self.path).to_bytes(), std::slice::from_raw_parts(headers as *const Elf64_Phdr, count))
            };
            Object { base: self.base, path, headers }
        };
        // SAFETY: the caller's promise, and any bytes are a header.
        let header = base_is_readable.then(|| unsafe { read::<Elf64_Ehdr>(self.base) });
        let own = header.filter(|header| header.e_ident.starts_with(b"\x7fELF"));
        let own = own.map(|header| (self.base + header.e_phoff as usize, usize::from(header.e_phnum)));
        // SAFETY: the call only reads the auxiliary vector, which has both entries.
        let programs =
            || unsafe { (libc::getauxval(libc::AT_PHDR) as usize, libc::getauxval(libc::AT_PHNUM) as usize) };
        let is_mapped = |&(at, count): &(usize, usize)| {
            let end = at + count * size_of::<Elf64_Phdr>();
            at.is_multiple_of(8)
                && (end <= self.base + sys::LEAST_PAGE || sys::is_readable(at) && sys::is_readable(end - 8))
        };
        let is_this = |object: &Object| object.segments(libc::PT_DYNAMIC).any(|segment| segment.start == self.dynamic);
        own.into_iter().chain(std::iter::once_with(programs)).filter(is_mapped).map(object).find(is_this)
    }
}

/// For the constructor. Says whether `leakline attach` has loaded the shim; then only the program is known to stay.
pub fn note_if_injected() -> bool {
    let is_ours = |object: &Object| object.range().contains(&(is_injected as fn() -> _ as usize));
    // SAFETY: constructors run under the loader's lock, or before the program has threads.
    let own = unsafe { links(usize::MAX) }.filter_map(Link::object).find(is_ours);
    if own.is_some_and(|own| own.name().starts_with(INJECTED_NAME.as_bytes())) {
        IS_INJECTED.store(true, SeqCst);
        PERMANENT.get_or_init(|| NonZeroUsize::MIN);
    }
    is_injected()
}

#[inline]
pub fn is_injected() -> bool {
    IS_INJECTED.load(Relaxed)
}

/// How many objects the loader has ever added, and removed.
pub fn changes() -> (u64, u64) {
    unsafe extern "C" fn first(info: *mut dl_phdr_info, _: usize, counts: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `changes` its pair.
        unsafe { *counts.cast() = ((*info).dlpi_adds, (*info).dlpi_subs) };
        1
    }
    let mut counts = (0u64, 0u64);
    // SAFETY: the pair outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut counts).cast()) };
    counts
}

/// Runs `job` on the object at `base`, once it is wholly loaded, and keeps it loaded meanwhile.
pub fn while_pinned(path: &CStr, base: usize, job: impl FnOnce(Object)) {
    let name = if path.is_empty() { std::ptr::null() } else { path.as_ptr() };
    // SAFETY: this loads nothing, and a handle is the object's link.
    unsafe {
        let handle = libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if let Some(link) = handle.cast::<Link>().as_ref() {
            if let Some(object) = link.object().filter(|object| object.base == base) {
                job(object);
            }
            libc::dlclose(handle);
        }
    }
}

/// The first call comes before any `dlopen` can add to the list, because `dlopen` allocates.
fn permanent() -> usize {
    // SAFETY: nothing has been loaded yet that could be unloaded.
    let count = || unsafe { links(usize::MAX) }.take_while(|link| link.object().is_some()).count();
    PERMANENT.get_or_try_init(|| NonZeroUsize::new(count()).ok_or(())).map_or(0, NonZeroUsize::get)
}

/// Offers each object, in load order, until `visit` answers.
pub fn search<T>(mut visit: impl FnMut(Object) -> Option<T>) -> Option<T> {
    let mut is_complete = false;
    // SAFETY: these objects are never unloaded.
    for (index, link) in unsafe { links(permanent()) }.enumerate() {
        let bit = 1u64.unbounded_shl(index as u32);
        let was_readable = READABLE.load(Relaxed) & bit != 0;
        let is_readable = was_readable || sys::is_readable(link.base);
        if is_readable && !was_readable {
            READABLE.fetch_or(bit, Relaxed);
        }
        // SAFETY: the kernel has vouched for the page, and the object stays.
        if let Some(answer) = unsafe { link.object_given(is_readable) }.and_then(&mut visit) {
            return Some(answer);
        }
        is_complete = link.next.load(SeqCst).is_null();
    }
    if is_complete {
        return None;
    }
    search_inherited(&mut visit).unwrap_or_else(|| search_with_lock(&mut visit))
}

/// The outer `None` unless this is a forked child whose list is as it inherited it. Nothing can be
/// added or removed without the lock, so a list that has changed proves the lock to be usable.
fn search_inherited<T>(visit: &mut impl FnMut(Object) -> Option<T>) -> Option<Option<T>> {
    let count = Some(INHERITED.load(SeqCst)).filter(|&count| count > 0)?;
    sys::wait_until(BRIEFLY, || UNLOADS.load(SeqCst) == 0);
    WALKS.fetch_add(1, SeqCst);
    // SAFETY: `dlclose` waits for `WALKS`, and a `dlopen` that fails removes only what it added.
    let inherited = || unsafe { links(count) };
    let is_unchanged =
        UNLOADS.load(SeqCst) == 0 && inherited().nth(count - 1).is_some_and(|last| last.next.load(SeqCst).is_null());
    let answer = is_unchanged.then(|| inherited().skip(permanent()).filter_map(Link::object).find_map(visit));
    WALKS.fetch_sub(1, SeqCst);
    answer
}

fn search_with_lock<T>(visit: &mut impl FnMut(Object) -> Option<T>) -> Option<T> {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `search_with_lock` a valid closure.
        unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let object =
                Object { base: info.dlpi_addr as usize, path: CStr::from_ptr(info.dlpi_name).to_bytes(), headers };
            // An escape from further out would leave the loader locked.
            sys::contain(|| (*visit.cast::<&mut dyn FnMut(Object) -> bool>())(object)).unwrap_or(true).into()
        }
    }
    let (mut answer, mut to_skip) = (None, 0..permanent());
    let mut visit: &mut dyn FnMut(Object) -> bool = &mut |object| {
        answer = to_skip.next().is_none().then(|| visit(object)).flatten();
        answer.is_some()
    };
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    answer
}

/// The object that `address` lies in, which must stay loaded meanwhile.
pub fn containing(address: usize) -> Option<Object> {
    /// Has room for `struct dl_find_object` on every architecture.
    type Found = [usize; 16];
    const LINK: usize = 3;
    const ABSENT: NonZeroUsize = NonZeroUsize::MAX;
    static FIND: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // From glibc 2.35. It takes no lock.
    let find =
        FIND.get_or_init(|| super::first_symbol(b"_dl_find_object").and_then(NonZeroUsize::new).unwrap_or(ABSENT));
    if find != ABSENT {
        let mut found: Found = [0; 16];
        // SAFETY: this is its signature. It gives a link when it returns 0.
        let link = unsafe {
            let find = std::mem::transmute::<usize, unsafe extern "C" fn(usize, *mut Found) -> c_int>(find.get());
            (find(address, &mut found) == 0).then(|| &*(found[LINK] as *const Link))?
        };
        if let Some(object) = link.object() {
            return Some(object);
        }
    }
    search(|object| object.range().contains(&address).then_some(object))
}

pub fn while_unloading<T>(unload: impl FnOnce() -> T) -> T {
    UNLOADS.fetch_add(1, SeqCst);
    sys::wait_until(20 * BRIEFLY, || WALKS.load(SeqCst) == 0);
    let result = unload();
    // A destructor may have forked, and the child starts at 0.
    let _ = UNLOADS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    result
}

pub fn forget_parent(_: &ForkChild) {
    // SAFETY: there is no other thread, and the loader frees a link only once it has left the list.
    INHERITED.store(unsafe { links(usize::MAX) }.count(), SeqCst);
    WALKS.store(0, SeqCst);
    UNLOADS.store(0, SeqCst);
}
