//! Anonymous mappings. Reservations that cannot be written are not memory, and are left out.

use super::{Arguments, Real, ensure_recording, trampolines};
use crate::capture::stack::{self, Depth};
use crate::control::events;
use crate::cpython;
use crate::state::event::{Event, Kind};
use crate::state::thread;
use crate::sys::{PAGE, malloc};
use leakline_trace::Pool;

type Call = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

static MMAP: Real<Call> = Real::new("mmap");
static MREMAP: Real<Call> = Real::new("mremap");
static MUNMAP: Real<Call> = Real::new("munmap");

const FAILED: usize = usize::MAX;

trampolines!(route; mmap => 0, mmap64 => 0, mremap => 1, munmap => 2);

extern "C" fn route(_: &mut Arguments, caller: usize, which: usize) -> usize {
    let (real, recorded): (_, Call) = [(&MMAP, map as Call), (&MREMAP, remap), (&MUNMAP, unmap)][which];
    let thread = thread::current();
    let counted_elsewhere = thread.in_tensor_allocator.get() || (thread.in_cuda_call.get() && which == 0);
    if counted_elsewhere || malloc::is_inside_allocator(caller) {
        real.address()
    } else if which == 0 && cpython::contains(caller) {
        map_for_python as Call as usize
    } else {
        recorded as usize
    }
}

fn range(kind: Kind, address: usize, length: usize) -> Event {
    Event { size: length.checked_next_multiple_of(PAGE).unwrap_or(0) as u64, ..Event::new(kind, Pool::Heap, address) }
}

fn mapped(event: Event) {
    thread::enter(|thread| {
        if ensure_recording() {
            events::send_alloc(thread, Event { stack: stack::capture(thread, Depth::Native), ..event });
        }
    });
}

unsafe fn map_as(kind: Kind, [at, length, access, flags, file, offset]: Arguments) -> usize {
    // SAFETY: the program's own call, passed on unchanged.
    let address = unsafe { MMAP.get()(at, length, access, flags, file, offset) };
    let has = |flag: i32| flags as i32 & flag != 0;
    if address != FAILED {
        if has(libc::MAP_ANONYMOUS) && !has(libc::MAP_STACK) && access as i32 & libc::PROT_WRITE != 0 {
            mapped(range(kind, address, length));
        } else if has(libc::MAP_FIXED) {
            events::send_plain(range(Kind::Unmapped, address, length));
        }
    }
    address
}

unsafe extern "C" fn map(at: usize, length: usize, access: usize, flags: usize, file: usize, offset: usize) -> usize {
    // SAFETY: the same contract.
    unsafe { map_as(Kind::Mapped, [at, length, access, flags, file, offset]) }
}

unsafe extern "C" fn map_for_python(at: usize, length: usize, a: usize, b: usize, c: usize, d: usize) -> usize {
    let kind = if cpython::is_arena_size(length) { Kind::ArenaMapped } else { Kind::Mapped };
    // SAFETY: the same contract.
    unsafe { map_as(kind, [at, length, a, b, c, d]) }
}

unsafe extern "C" fn remap(old: usize, old_length: usize, length: usize, flags: usize, to: usize, _: usize) -> usize {
    events::send_plain(range(Kind::Remapping, old, old_length));
    // SAFETY: the program's own call, passed on unchanged.
    let new = unsafe { MREMAP.get()(old, old_length, length, flags, to, 0) };
    mapped(if new == FAILED { range(Kind::Remapped, old, old_length) } else { range(Kind::Remapped, new, length) });
    new
}

unsafe extern "C" fn unmap(address: usize, length: usize, _: usize, _: usize, _: usize, _: usize) -> usize {
    if address.is_multiple_of(PAGE) {
        events::send_plain(range(Kind::Unmapped, address, length));
    }
    // SAFETY: the program's own call, passed on unchanged.
    unsafe { MUNMAP.get()(address, length, 0, 0, 0, 0) }
}
