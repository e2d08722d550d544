//! Turns a CUDA call into events.

use super::Arguments;
use super::table::{self, Effect};
use crate::capture::stack::{self, Depth};
use crate::control::{events, marks};
use crate::gauges::book::{BOOK, CALLS_IN_FLIGHT, Change, Holding, StreamPool};
use crate::gauges::{self, driver};
use crate::hooks::ensure_recording;
use crate::state::event::{Event, Kind};
use crate::state::{phase, thread::Thread};
use crate::sys::read;
use leakline_trace::Pool;
use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;

const OUT_OF_MEMORY: i32 = 2;
const LOCATION_DEVICE: i32 = 1;

/// Records a free ahead of the call, and returns what was freed in case the call fails.
pub fn before(thread: &Thread, effect: Effect, arguments: &Arguments) -> Option<Holding> {
    if !phase::is_recording() {
        return None;
    }
    if effect == Effect::DestroyPool {
        BOOK.lock().pools.remove(&arguments[0]);
    }
    let holding = (effect == Effect::Free).then(|| BOOK.lock().remove(arguments[0])).flatten()?;
    announce(thread, Change::Freed(holding));
    Some(holding)
}

/// # Safety
/// `arguments` must be those of a call with this effect, which returned `status`.
pub unsafe fn after(
    thread: &'static Thread,
    effect: Effect,
    arguments: &Arguments,
    status: i32,
    recorded: bool,
    freed: Option<Holding>,
) {
    let [first, second, third, fourth, ..] = *arguments;
    // SAFETY: pointers are read as the table describes them, and results only after success.
    unsafe {
        if let (Effect::LookUp | Effect::LookUpCurrent, 0) = (effect, status) {
            let version = if effect == Effect::LookUp { third as i32 } else { i32::MAX };
            if let Some(hook) = table::looked_up_as(CStr::from_ptr(first as _).to_bytes(), version) {
                *(second as *mut usize) = super::wrap(hook, read(second));
            }
            // The runtime looks functions up in the middle of other calls, which are still to be recorded.
            thread.cuda_recorded.set(false);
            return;
        }
        if !ensure_recording() {
            return;
        }
        if let Some(holding) = freed.filter(|_| status != 0) {
            BOOK.lock().add(holding);
            announce_new(thread, Kind::Alloc, holding);
        }
        if !recorded && (status == 0 || status == OUT_OF_MEMORY) && allocate(thread, effect, arguments, status == 0) {
            return;
        }
        thread.cuda_recorded.set(recorded);
        if status != 0 || recorded {
            return;
        }
        let changes = match effect {
            Effect::RetainPhysical => return BOOK.lock().retain_physical(read(first), second),
            Effect::ReleasePhysical => Vec::from_iter(BOOK.lock().release_physical(first)),
            Effect::Map => Vec::from_iter(BOOK.lock().map(first, fourth)),
            Effect::Unmap => BOOK.lock().unmap(first, second),
            Effect::CreatePool => {
                if let [LOCATION_DEVICE, device] = read::<[i32; 2]>(second + 8) {
                    BOOK.lock().pools.insert(read(first), StreamPool { device: device as u8, framework: false });
                }
                return;
            }
            Effect::RetainPrimary => {
                BOOK.lock().primary_contexts.insert(second as u8, read(first));
                return gauges::device::watch(thread, second as u8);
            }
            Effect::CreateContext => return gauges::device::watch(thread, driver::current_device()),
            Effect::ReleasePrimary if driver::primary_is_active(first as u8) => return,
            Effect::ReleasePrimary | Effect::ResetPrimary => {
                let context = BOOK.lock().primary_contexts.get(&(first as u8)).copied();
                end_context(context.unwrap_or(0))
            }
            Effect::DestroyContext => end_context(first),
            _ => return,
        };
        changes.into_iter().for_each(|change| announce(thread, change));
    }
}

/// The runtime ends its contexts as the process exits, which would hide what the program left behind.
fn end_context(context: usize) -> Vec<Change> {
    let holdings = if gauges::device::has_finished() { Vec::new() } else { BOOK.lock().end_context(context) };
    holdings.into_iter().map(Change::Freed).collect()
}

/// Records an allocation or its refusal. Says whether the call was one that allocates.
unsafe fn allocate(thread: &'static Thread, effect: Effect, arguments: &Arguments, succeeded: bool) -> bool {
    use Effect::*;
    let [first, second, third, fourth, ..] = *arguments;
    // SAFETY: as in `after`.
    let (size, address) = unsafe {
        let size = match effect {
            Alloc | AllocManaged | AllocAsync | AllocFromPool | AllocPinned | Register | CreatePhysical => second,
            AllocPitched => fourth.saturating_mul(if succeeded { read(second) } else { third }),
            CreateArray => array_bytes([read(second), read(second + 8), 0], read(second + 16), 1, 0),
            CreateArray3D => array_bytes(read(second), read(second + 24), 1, read(second + 32)),
            CreateMipmaps => array_bytes(read(second), read(second + 24), third as u32, read(second + 32)),
            _ => return false,
        };
        (size as u64, if effect == Register || !succeeded { first } else { read(first) })
    };
    if address == 0 {
        return true;
    }
    let stack = stack::capture(thread, Depth::Native);
    let framework = stack::is_framework(stack);
    let from_pool = matches!(effect, AllocAsync | AllocFromPool);
    // SAFETY: the third argument of `cuMemCreate` is its properties, with the location after two enums.
    let location = (effect == CreatePhysical).then(|| unsafe { read::<[i32; 2]>(third + 8) });
    let device = match location {
        Some([_, device]) => device as u8,
        None => (from_pool && succeeded)
            .then(|| driver::device_of(address))
            .flatten()
            .unwrap_or_else(driver::current_device),
    };
    let pool = match effect {
        AllocPinned | Register => Pool::Pinned,
        CreatePhysical if location.is_some_and(|[kind, _]| kind != LOCATION_DEVICE) => Pool::Pinned,
        AllocManaged => Pool::Managed(device),
        _ if from_pool && framework => Pool::CudaTensor(device),
        _ if from_pool => Pool::Pooled(device),
        _ if framework => Pool::Segment(device),
        _ => Pool::Direct(device),
    };
    if pool != Pool::Pinned {
        gauges::device::watch(thread, device);
    }
    if !succeeded {
        // The call changed nothing, so it must not keep a fresh sample from being taken.
        CALLS_IN_FLIGHT.fetch_sub(1, SeqCst);
        marks::refused(thread, pool, size);
        CALLS_IN_FLIGHT.fetch_add(1, SeqCst);
        return true;
    }
    let context = if from_pool { 0 } else { driver::current_context() };
    let mut holding = Holding { address, size, pool, stack, context };
    let source = if effect == AllocAsync { driver::current_pool(device) } else { from_pool.then_some(third) };
    let mut book = BOOK.lock();
    if let Some(source) = source {
        book.pools.entry(source).or_insert(StreamPool { device, framework }).framework |= framework;
    }
    if effect == CreatePhysical {
        holding = book.create_physical(address, holding);
    } else {
        book.add(holding);
    }
    drop(book);
    announce_new(thread, if effect == Register { Kind::Registered } else { Kind::Alloc }, holding);
    true
}

/// The elements of an array, without the driver's padding, which it does not disclose.
fn array_bytes(extent: [usize; 3], [format, channels]: [u32; 2], levels: u32, flags: u32) -> usize {
    const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
    const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;
    let channel_bytes = match format {
        _ if flags & SPARSE_OR_DEFERRED != 0 => 0,
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2,
        0x03 | 0x0a | 0x20 => 4,
        _ => 1,
    };
    let largest = extent.into_iter().max().unwrap_or(1).max(1);
    let elements = (0..levels.clamp(1, largest.ilog2() + 1)).map(|level| {
        let depth = if flags & LAYERED_OR_CUBEMAP != 0 { extent[2] } else { extent[2] >> level };
        (extent[0] >> level).max(1).saturating_mul((extent[1] >> level).max(1)).saturating_mul(depth.max(1))
    });
    elements.fold(0, usize::saturating_add).saturating_mul(channel_bytes * channels as usize)
}

fn announce_new(thread: &Thread, kind: Kind, Holding { address, size, pool, stack, .. }: Holding) {
    events::send_alloc(thread, Event { size, stack, ..Event::new(kind, pool, address) });
}

fn announce(thread: &Thread, change: Change) {
    let event = match change {
        Change::Freed(holding) => Event::new(Kind::Free, holding.pool, holding.address),
        Change::Moved(holding, to) => {
            Event { size: to as u64, ..Event::new(Kind::Moved, holding.pool, holding.address) }
        }
    };
    events::send(thread, event);
}
