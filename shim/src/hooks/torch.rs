//! PyTorch's tensor allocators. Its CUDA allocator tells the profiler of every block, whether or
//! not a profiler is running.

use super::{Real, cuda::refusals, ensure_recording, python};
use crate::capture::stack::{self, Depth};
use crate::control::{events, marks};
use crate::gauges::book;
use crate::recorder;
use crate::state::event::{Event, Kind};
use crate::state::thread;
use leakline_trace::{Pool, Record};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static ALLOC_CPU: Real<unsafe extern "C-unwind" fn(usize) -> usize> = Real::new("_ZN3c109alloc_cpuEm");
static FREE_CPU: Real<unsafe extern "C-unwind" fn(usize)> = Real::new("_ZN3c108free_cpuEPv");
static REPORT_USAGE: Real<unsafe extern "C-unwind" fn(usize, i64, usize, usize, u32)> =
    Real::new("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
static REPORT_REFUSAL: Real<unsafe extern "C-unwind" fn(i64, usize, usize, u32)> =
    Real::new("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

/// Cleared on drop, because `alloc_cpu` throws.
struct InsideAllocator(&'static thread::Thread);

impl InsideAllocator {
    fn new() -> Self {
        thread::current().in_tensor_allocator.set(true);
        InsideAllocator(thread::current())
    }
}

impl Drop for InsideAllocator {
    fn drop(&mut self) {
        self.0.in_tensor_allocator.set(false);
    }
}

#[inline(always)]
fn allocated(kind: Kind, pool: Pool, address: usize, size: u64) {
    thread::enter_fast(
        #[inline(always)]
        |thread| {
            if address != 0 && ensure_recording() {
                let stack = stack::capture(thread, Depth::Python);
                python::arm_when_ready();
                events::send_alloc(thread, Event { size, stack, ..Event::new(kind, pool, address) });
            }
        },
    );
}

/// A `c10::Device` is a type byte and an index byte; the rest of its register is undefined.
fn pool_of(device: u32) -> Option<Pool> {
    match device.to_le_bytes() {
        [0, ..] => Some(Pool::CpuTensor),
        [1, index, ..] => Some(Pool::CudaTensor(index)),
        [6, index, ..] => Some(Pool::HipTensor(index)),
        [12, index, ..] => Some(Pool::XpuTensor(index)),
        [other, ..] => {
            note_unknown_device(other);
            None
        }
    }
}

#[cold]
fn note_unknown_device(kind: u8) {
    static NOTED: AtomicBool = AtomicBool::new(false);
    if !NOTED.swap(true, Relaxed) {
        let note = || format!("tensors on one of PyTorch's devices (c10::DeviceType {kind}) are not recorded");
        thread::enter(|thread| ensure_recording().then(|| thread.with_room(|| recorder::write(Record::Note(note())))));
    }
}

#[cfg_attr(not(test), unsafe(export_name = "_ZN3c109alloc_cpuEm"))]
pub unsafe extern "C-unwind" fn alloc_cpu(size: usize) -> usize {
    let inside = InsideAllocator::new();
    // SAFETY: the program's own call, passed on unchanged.
    let block = unsafe { ALLOC_CPU.get()(size) };
    drop(inside);
    allocated(Kind::Alloc, Pool::CpuTensor, block, size as u64);
    block
}

#[cfg_attr(not(test), unsafe(export_name = "_ZN3c108free_cpuEPv"))]
pub unsafe extern "C-unwind" fn free_cpu(block: usize) {
    if block != 0 {
        events::send_plain(Event::new(Kind::Free, Pool::CpuTensor, block));
    }
    let _inside = InsideAllocator::new();
    // SAFETY: the program's own call, passed on unchanged.
    unsafe { FREE_CPU.get()(block) }
}

#[cfg_attr(not(test), unsafe(export_name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"))]
pub unsafe extern "C-unwind" fn report_usage(block: usize, change: i64, used: usize, reserved: usize, device: u32) {
    if let Some(pool) = pool_of(device) {
        // On the CPU this is shared memory or, under the profiler, a block that `alloc_cpu` has shown already.
        let (alloc, free) =
            if pool == Pool::CpuTensor { (Kind::Shared, Kind::Unshared) } else { (Kind::Alloc, Kind::Free) };
        if let Pool::CudaTensor(device) = pool {
            book::update_unseen(device, reserved as u64);
        }
        if change > 0 {
            allocated(alloc, pool, block, change as u64);
        } else {
            events::send_plain(Event::new(free, pool, block));
        }
    }
    // SAFETY: the program's own call, passed on unchanged.
    unsafe { REPORT_USAGE.get()(block, change, used, reserved, device) }
}

#[cfg_attr(not(test), unsafe(export_name = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"))]
pub unsafe extern "C-unwind" fn report_refusal(size: i64, used: usize, reserved: usize, device: u32) {
    match pool_of(device) {
        None | Some(Pool::CpuTensor) => None,
        Some(Pool::CudaTensor(device)) => {
            thread::enter(|thread| refusals::by_allocator(thread, device, size.unsigned_abs()))
        }
        Some(pool) => thread::enter(|thread| marks::refused(thread, pool, size.unsigned_abs())),
    };
    // SAFETY: the program's own call, passed on unchanged.
    unsafe { REPORT_REFUSAL.get()(size, used, reserved, device) }
}
