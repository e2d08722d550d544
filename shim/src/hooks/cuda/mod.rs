//! The CUDA runtime and driver, however they are reached: by linking, `dlsym` or `cuGetProcAddress`.
//! Every hooked function takes at most six integers, so one wrapper serves them all, but for two of NCCL's.

mod effects;
mod handles;
pub mod private;
pub mod refusals;
mod segments;
pub mod table;

use super::Arguments;
use crate::gauges::book::{self, CALLS_IN_FLIGHT};
use crate::state::{phase, pools, thread};
use crate::sys::context::Afresh;
use crate::sys::{elf, lock::Lock};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use table::{Effect, HOOKS, Hook};

type Call = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
type CallWithId = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, UniqueId) -> usize;

/// `ncclUniqueId`. On x86-64 it is passed on the stack, wherever it stands among the parameters.
#[repr(C)]
struct UniqueId([u8; 128]);

/// One name can have several real functions, by library, version and flags. Each gets a slot.
type Slot = OnceLock<(&'static Hook, usize)>;

static SLOTS: [Slot; WRAPPERS.len() * 16] = [const { OnceLock::new() }; WRAPPERS.len() * 16];
static SLOTS_WITH_ID: [Slot; WRAPPERS_WITH_ID.len()] = [const { OnceLock::new() }; WRAPPERS_WITH_ID.len()];

/// The wrapper for each place that calls an exported hook.
static ROUTES: Lock<FxHashMap<(usize, usize), usize>> = Lock::new(FxHashMap::with_hasher(FxBuildHasher));

macro_rules! wrappers {
    ($($row:literal)*) => { [$(wrappers!(@ $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    (@ $row:literal: $($column:literal)*) => { [$(wrapper::<$row, $column>),*] };
}

const WRAPPERS: [[Call; 16]; 16] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
const WRAPPERS_WITH_ID: [CallWithId; 4] =
    [wrapper_with_id::<0>, wrapper_with_id::<1>, wrapper_with_id::<2>, wrapper_with_id::<3>];

unsafe extern "C" fn wrapper<const ROW: usize, const COLUMN: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    // SAFETY: a wrapper is handed out only for the function in its slot.
    unsafe { call(&SLOTS[ROW * 16 + COLUMN], [a, b, c, d, e, f], None) }
}

unsafe extern "C" fn wrapper_with_id<const SLOT: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    id: UniqueId,
) -> usize {
    // SAFETY: as in `wrapper`.
    unsafe { call(&SLOTS_WITH_ID[SLOT], [a, b, c, d, e, f], Some(id)) }
}

/// A function that records around `real`, or `real` itself if it needs no wrapping.
pub fn wrap(hook: &'static Hook, real: usize) -> usize {
    if hook.effect == Effect::Connect && crate::arch::PASSES_STRUCTS_ON_STACK {
        return wrap_in(&SLOTS_WITH_ID, WRAPPERS_WITH_ID.iter().map(|&wrapper| wrapper as usize), hook, real);
    }
    wrap_in(&SLOTS, WRAPPERS.as_flattened().iter().map(|&wrapper| wrapper as usize), hook, real)
}

fn wrap_in(slots: &[Slot], wrappers: impl Iterator<Item = usize> + Clone, hook: &'static Hook, real: usize) -> usize {
    if real == 0 || phase::is_off() || wrappers.clone().any(|wrapper| wrapper == real) {
        return real;
    }
    let mut slots = slots.iter().zip(wrappers);
    let taken = slots.find(|(slot, _)| {
        let &(owner, function) = slot.get_or_init(|| (hook, real));
        function == real && owner.effect == hook.effect
    });
    taken.map_or(real, |(_, wrapper)| wrapper)
}

/// The definition in a library that the caller's object names as a dependency. A process can hold
/// two CUDA runtimes.
pub fn linked_to(caller: usize, name: &[u8]) -> Option<usize> {
    let caller = elf::containing(caller)?;
    elf::search(|object| caller.needed().any(|needed| needed == object.name()).then(|| object.symbol(name)).flatten())
}

extern "C" fn route(_: &mut Arguments, caller: usize, index: usize) -> usize {
    extern "C" fn absent() -> i32 {
        const NO_DEVICE: i32 = 100;
        NO_DEVICE
    }
    let hook = &HOOKS[index];
    let resolve = || {
        let name = hook.name.as_bytes();
        let first = elf::next_symbol(name);
        // Another interposer, loaded after the shim, keeps its turn.
        let is_nvidias = |name: &[u8]| name.starts_with(b"libcuda") || name.starts_with(b"libnccl");
        let interposer = first.filter(|&first| elf::containing(first).is_some_and(|object| !is_nvidias(object.name())));
        interposer
            .or_else(|| linked_to(caller, name))
            .or(first)
            .map_or(absent as *const () as usize, |real| wrap(hook, real))
    };
    let cached = thread::enter(|_| {
        let known = ROUTES.lock().get(&(caller, index)).copied();
        let target = known.unwrap_or_else(resolve);
        if known.is_none() {
            ROUTES.lock().insert((caller, index), target);
        }
        target
    });
    cached.unwrap_or_else(resolve)
}

/// A runtime call reaches a driver hook too. The inner one records it, and the outer only if that did not happen.
#[inline(never)]
unsafe fn call(slot: &Slot, arguments: Arguments, id: Option<UniqueId>) -> usize {
    let (&(hook, real), thread) = (slot.wait(), thread::current());
    let nested = thread.in_cuda_call.replace(true);
    thread.cuda_recorded.set(false);
    CALLS_IN_FLIGHT.fetch_add((!nested).into(), SeqCst);
    // SAFETY: the program's own call, passed on unchanged; its arguments are as the table describes them.
    unsafe {
        let taken = thread::enter(|thread| effects::before(thread, hook.effect, &arguments)).flatten();
        let [a, b, c, d, e, f] = arguments;
        let result = match id {
            None => std::mem::transmute::<usize, Call>(real)(a, b, c, d, e, f),
            Some(id) => std::mem::transmute::<usize, CallWithId>(real)(a, b, c, d, e, f, id),
        };
        let recorded = thread.cuda_recorded.replace(true);
        thread::enter(|thread| effects::after(thread, hook.effect, &arguments, result as i32, recorded, taken));
        CALLS_IN_FLIGHT.fetch_sub((!nested).into(), SeqCst);
        thread.in_cuda_call.set(nested);
        result
    }
}

pub fn start_afresh(why: Afresh) {
    if let Afresh::InChild(_) = why {
        CALLS_IN_FLIGHT.store(0, SeqCst);
    }
    book::forget_unseen();
    ROUTES.abandon(why, FxHashMap::default());
    book::BOOK.abandon(why, book::Book::new());
    pools::POOLS.abandon(why, pools::Pools::new());
    segments::SLEEP.abandon(why, segments::Sleep::new());
}
