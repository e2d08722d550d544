//! RSS and what explains it. Readings that take the kernel or malloc long are made only as often
//! as keeps their cost near nothing.

use crate::state::lane;
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::context::ForkChild;
use crate::sys::{self, PAGE, lock::Lock, malloc, real::Real};
use leakline_trace::cgroup::Cgroup;
use leakline_trace::{Bytes, HostGauge, Nanos};
use std::fs::read_to_string;

/// `struct mallinfo2`.
#[repr(C)]
#[derive(Clone, Copy)]
struct MallocInfo([usize; 10]);

static MALLINFO: Real<unsafe extern "C" fn() -> MallocInfo> = Real::new("mallinfo2");

/// Locked only by the holder of the recorder.
pub static HOST: Lock<HostGauges> = Lock::new(HostGauges::new(false));

pub struct HostGauges {
    forked: bool,
    next: Nanos,
    next_malloc: Nanos,
    next_pages: Nanos,
    cgroup: Option<Cgroup>,
}

fn kibibytes(text: &str, name: &str) -> Option<Bytes> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.parse::<Bytes>().ok()? << 10)
}

fn dev_shm_used() -> Option<Bytes> {
    // SAFETY: all zeros is a valid `statvfs`, and both pointers are valid for the call.
    unsafe {
        let mut about: libc::statvfs = std::mem::zeroed();
        (libc::statvfs(c"/dev/shm".as_ptr(), &mut about) == 0)
            .then(|| (about.f_blocks - about.f_bfree) * about.f_frsize)
    }
}

pub fn forget_parent(child: &ForkChild) {
    HOST.abandon(child, HostGauges::new(true));
}

impl HostGauges {
    const fn new(forked: bool) -> Self {
        HostGauges { forked, next: 0, next_malloc: 0, next_pages: 0, cgroup: None }
    }

    pub fn oom_kills(&mut self) -> Option<u64> {
        self.cgroup.get_or_insert_with(Cgroup::of_this_process).oom_kills()
    }

    pub fn read_if_due(&mut self, now: Nanos) -> Option<HostGauge> {
        (now >= self.next).then(|| self.read(now, false))
    }

    pub fn read(&mut self, time: Nanos, thorough: bool) -> HostGauge {
        self.next = time + (time / 200).clamp(50 * MILLISECOND, SECOND);
        let status = read_to_string("/proc/thread-self/status").unwrap_or_default();
        let machine = read_to_string("/proc/meminfo").unwrap_or_default();
        let cgroup = self.cgroup.get_or_insert_with(Cgroup::of_this_process);
        let mut gauge = HostGauge {
            time,
            rss: kibibytes(&status, "VmRSS").unwrap_or(0),
            file_backed: kibibytes(&status, "RssFile").unwrap_or(0),
            shared: kibibytes(&status, "RssShmem").unwrap_or(0),
            recorder: (sys::allocator::mapped_bytes() + lane::resident_bytes()).next_multiple_of(PAGE as u64),
            dev_shm: dev_shm_used(),
            cgroup_used: cgroup.used(),
            cgroup_limit: cgroup.limit(),
            oom_kills: cgroup.oom_kills(),
            ram_total: kibibytes(&machine, "MemTotal"),
            ram_available: kibibytes(&machine, "MemAvailable"),
            ..HostGauge::default()
        };
        if thorough || time >= self.next_malloc {
            self.next_malloc = time + timed(|| add_malloc(&mut gauge)).saturating_mul(300);
        }
        if thorough || time >= self.next_pages {
            // It holds up every `mmap` and `brk`, and only in a forked child does a verdict rest on it.
            let cost = timed(|| add_pages(&mut gauge, self.forked));
            self.next_pages = time + if self.forked { (time / 8).clamp(cost * 50, cost * 500) } else { cost * 1000 };
        }
        gauge
    }
}

fn timed(job: impl FnOnce()) -> Nanos {
    let start = clock::on_this_thread();
    job();
    clock::on_this_thread() - start
}

fn add_malloc(gauge: &mut HostGauge) {
    if malloc::is_glibcs() && MALLINFO.address() != 0 {
        // SAFETY: glibc has the function, and no hook runs while malloc holds its locks.
        let MallocInfo([_, _, _, _, mapped, _, _, in_use, free, _]) = unsafe { MALLINFO.get()() };
        (gauge.malloc_in_use, gauge.malloc_free) = (Some((mapped + in_use) as u64), Some(free as u64));
    }
}

fn add_pages(gauge: &mut HostGauge, forked: bool) {
    let rollup = read_to_string("/proc/thread-self/smaps_rollup").unwrap_or_default();
    gauge.pss = kibibytes(&rollup, "Pss");
    let shared_dirty = kibibytes(&rollup, "Shared_Dirty").filter(|_| forked);
    gauge.inherited = shared_dirty.map(|bytes| bytes.saturating_sub(gauge.shared));
}
