//! What the shim needs from the system, had without re-entering its own hooks.

pub mod allocator;
pub mod checked;
pub mod clock;
pub mod context;
pub mod elf;
pub mod environment;
pub mod escape;
pub mod executable;
pub mod folder;
pub mod headroom;
pub mod kept;
pub mod lock;
pub mod malloc;
pub mod pages;
pub mod real;
pub mod scratch;
pub mod shared_memory;
pub mod slab;
pub mod socket;
pub mod text;

use std::ffi::{CStr, c_int};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

pub use escape::contain;

/// A raw system call. `libc::syscall` reads a whole word for each argument, and the upper half of a narrower one
/// is whatever was there before, so each is widened here.
macro_rules! syscall {
    ($number:ident $(, $argument:expr)*) => { libc::syscall(libc::$number $(, $argument as usize)*) };
}
pub(crate) use syscall;

/// No page is smaller, so what is readable at one address is so throughout such a stretch.
pub const LEAST_PAGE: usize = 4096;

/// On Arm, the kernel chooses among 4, 16 and 64 KiB.
pub fn page_size() -> usize {
    // SAFETY: the call only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }.max(LEAST_PAGE)
}

/// Zeroed pages straight from the kernel.
pub fn map_pages(length: usize) -> Option<*mut u8> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping touches no existing memory.
    let address = unsafe { syscall!(SYS_mmap, 0, length, access, flags | libc::MAP_NORESERVE, -1_isize, 0) };
    (address != -1).then_some(address as *mut u8)
}

/// Reads a value at an address.
///
/// # Safety
/// The address must be readable and hold a valid `T`.
#[inline(always)]
pub unsafe fn read<T: Copy>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read_unaligned() }
}

/// Asks the kernel whether the word at `address` can be read.
pub fn is_readable(address: usize) -> bool {
    let before = errno();
    // SAFETY: the kernel reads the set before it rejects the invalid `how`, and changes nothing.
    unsafe { syscall!(SYS_rt_sigprocmask, -1_isize, address, 0, 8) };
    let readable = address != 0 && errno() != libc::EFAULT;
    set_errno(before);
    readable
}

#[inline]
pub fn errno() -> c_int {
    // SAFETY: glibc gives each thread a valid errno.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub fn set_errno(value: c_int) {
    // SAFETY: as in `errno`.
    unsafe { *libc::__errno_location() = value }
}

/// `None` if it is unlimited.
pub fn soft_limit(resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::getrlimit(resource, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than is said, so the name ends in a zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn pid() -> u32 {
    std::process::id()
}

pub fn tid() -> u32 {
    // SAFETY: gettid takes no arguments.
    unsafe { syscall!(SYS_gettid) as u32 }
}

/// Whether a thread of this process is waiting for something, such as a lock. It allocates nothing.
pub fn is_asleep(tid: u32) -> bool {
    let (mut path, mut text) = ([0u8; 48], [0u8; 64]);
    let _ = write!(&mut path[..], "/proc/self/task/{tid}/stat");
    // SAFETY: the path ends in a zero, and the buffer is as long as is said. Raw calls are no cancellation points.
    unsafe {
        let file = syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        syscall!(SYS_read, file, text.as_mut_ptr(), text.len());
        syscall!(SYS_close, file);
    }
    // The state follows the thread's name, which is in brackets.
    text.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" S"))
}

/// Sleeps while `word` holds `expected`. Unlike libc's sleeps, this is no cancellation point.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    let time = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: both pointers are valid for the call.
    unsafe { syscall!(SYS_futex, word.as_ptr(), operation, expected, &raw const time) };
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: the pointer is valid for the call.
    unsafe { syscall!(SYS_futex, word.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, i32::MAX) };
}

/// Polls `done` for at most `limit`, and says whether it came true.
pub fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let mut deadline = None;
    for attempt in 0u32.. {
        if done() {
            return true;
        }
        if attempt < 100 {
            std::hint::spin_loop();
        } else if clock::now() > *deadline.get_or_insert(clock::now().saturating_add(limit.as_nanos() as u64)) {
            break;
        } else {
            wait(&AtomicU32::new(0), 0, Duration::from_micros(u64::from(attempt / 5).min(1000)));
        }
    }
    false
}

/// Cheaper than `contain`, for a job that neither allocates nor waits for a lock outside one.
#[inline(always)]
pub fn contain_panic<T>(job: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(job)).ok()
}
