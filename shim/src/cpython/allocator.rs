//! The table of functions through which the interpreter allocates its small objects.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const DOMAINS: [i32; 2] = [1, 2];

/// A `PyMemAllocatorEx`: context, malloc, calloc, realloc, free.
type Allocator = [usize; 5];
type Call = unsafe extern "C" fn(usize, usize, usize) -> usize;

static ORIGINAL: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; 5];
/// Only ever handed to the interpreter, which is what calls them.
static WRAPPERS: OnceLock<Allocator> = OnceLock::new();

/// Gives the malloc, calloc, realloc and free that `set_wrapped` puts in.
pub fn wrap_with([malloc, calloc, realloc, free]: [Call; 4]) {
    let _ = WRAPPERS.set([0, malloc as usize, calloc as usize, realloc as usize, free as usize]);
}

/// Calls the function that the wrapper at `index` of the table has replaced.
///
/// # Safety
/// Only for that wrapper, with the arguments that it was given.
#[inline(always)]
pub unsafe fn original(index: usize, a: usize, b: usize, c: usize) -> usize {
    // SAFETY: stored before the wrappers were installed; each takes at most three integers.
    unsafe { std::mem::transmute::<usize, Call>(ORIGINAL[index].load(Relaxed))(a, b, c) }
}

/// The wrappers are in only to meet one allocation, and the thread that makes it takes them out.
pub static IS_GLIMPSE: AtomicBool = AtomicBool::new(false);

/// Puts the wrappers in or takes them out, and says whether they are in. Only Python's own allocators
/// are wrapped. The context stays as it is and each wrapper passes its call on, so a thread that sees half of the
/// change still calls something right. The caller must keep `fork` from happening meanwhile.
pub fn set_wrapped(on: bool) -> bool {
    let Some(&wrappers) = WRAPPERS.get() else { return false };
    // SAFETY: neither function needs the GIL.
    let installed = super::visit(|api| unsafe {
        let current = DOMAINS.map(|domain| {
            let mut allocator = [0; 5];
            (api.PyMem_GetAllocator)(domain, &mut allocator);
            allocator
        });
        let are_both = |wanted: Allocator| current.iter().all(|allocator| allocator[1..] == wanted[1..]);
        let (is_pythons, is_wrapped) = (are_both(current[0]) && api.range.contains(&current[0][1]), are_both(wrappers));
        if on && is_pythons {
            ORIGINAL.iter().zip(current[0]).for_each(|(slot, function)| slot.store(function, Relaxed));
        }
        if on && is_pythons || !on && is_wrapped {
            for (domain, [context, ..]) in DOMAINS.into_iter().zip(current) {
                let mut wanted = if on { wrappers } else { ORIGINAL.each_ref().map(|slot| slot.load(Relaxed)) };
                wanted[0] = context;
                (api.PyMem_SetAllocator)(domain, &wanted);
            }
        }
        on && (is_pythons || is_wrapped)
    });
    installed == Some(true)
}

/// Whether the interpreter puts guards round its blocks, as under `-X dev`. Only that allocator has a context.
pub fn is_debugging() -> bool {
    let mut allocator = [0; 5];
    // SAFETY: this needs no GIL.
    super::visit(|api| unsafe { (api.PyMem_GetAllocator)(DOMAINS[1], &mut allocator) });
    allocator[0] != 0
}
