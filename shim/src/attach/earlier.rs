//! Finds what was alive before attaching: PyTorch's own list of its CUDA blocks, and the tensors, arrays and
//! buffers that a census meets.

use crate::census::Scope;
use crate::control::{holders, readings, session};
use crate::cpython::{self, api::Api, object::Object};
use crate::gauges::book::{self, BOOK, Holding};
use crate::recorder::{self, earlier::Earlier};
use crate::state::{phase, thread, worker};
use crate::sys::clock;
use crate::{gauges, hooks};
use leakline_trace::{Pool, Record, StackId, attachment};
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// Rows of kind, device, address and size. It imports nothing, and asks torch only once CUDA is in use.
const CUDA_BLOCKS: &CStr = c"
rows = []
cuda = modules.get('torch.cuda')
if cuda and cuda.is_initialized() and not modules['torch'].version.hip:
    for segment in cuda.memory_snapshot():
        device, address = segment['device'], segment['address']
        rows += 1 + segment.get('is_expandable', 0), device, address, segment['total_size']
        for block in segment['blocks']:
            if block['state'] == 'active_allocated':
                rows += 0, device, address, block['size']
            address += block['size']
";
const TENSOR: i64 = 0;
const SEGMENT: i64 = 1;

/// When this recording's survey ended, or 0.
static FINISHED_AT: AtomicU64 = AtomicU64::new(0);
static MUST_JOIN: AtomicBool = AtomicBool::new(false);
static IS_WAITING: AtomicBool = AtomicBool::new(false);

pub fn finished_at() -> Option<u64> {
    Some(FINISHED_AT.load(SeqCst)).filter(|&time| time > 0)
}

/// Returns at once: the program may keep the GIL for any length of time.
pub fn survey(must_join: bool) {
    FINISHED_AT.store(0, SeqCst);
    MUST_JOIN.fetch_or(must_join, SeqCst);
    // SAFETY: this needs no GIL.
    if cpython::api().is_none_or(|api| unsafe { (api.Py_IsInitialized)() } == 0) {
        finish();
    } else if !IS_WAITING.swap(true, SeqCst) && !worker::spawn(wait_for_gil, std::ptr::null_mut()) {
        IS_WAITING.store(false, SeqCst);
    }
}

/// If the interpreter shuts down meanwhile it ends this thread with `pthread_exit`, so nothing here may catch or drop.
extern "C-unwind" fn wait_for_gil(_: *mut c_void) -> *mut c_void {
    thread::current().busy.set(true);
    let Some(api) = cpython::api() else { return std::ptr::null_mut() };
    // SAFETY: the name is a C string, and the two functions differ only in that one may unwind.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, c"leakline-census".as_ptr());
        let ensure = std::mem::transmute::<unsafe extern "C" fn() -> c_int, unsafe extern "C-unwind" fn() -> c_int>(
            api.PyGILState_Ensure,
        );
        let state = ensure();
        IS_WAITING.store(false, SeqCst);
        with_gil(api);
        (api.PyGILState_Release)(state);
    }
    std::ptr::null_mut()
}

#[inline(never)]
unsafe fn with_gil(api: &'static Api) {
    // SAFETY: the caller holds the GIL, between two bytecodes of whichever thread had it.
    thread::current().contain(|| unsafe {
        if MUST_JOIN.swap(false, SeqCst) {
            hooks::python::join(api);
        }
        if phase::is_recording() {
            cpython::visit(|api| {
                hooks::python::methods::wrap_loaded_torch(api);
                adopt_cuda_blocks(api);
            });
            holders::census_here(Scope::Adoption);
            finish();
        }
    });
}

fn finish() {
    gauges::device::refresh();
    recorder::with(|recorder| {
        recorder.ledger.stop_awaiting_earlier_blocks();
        readings::mark(recorder, attachment::MARK);
    });
    FINISHED_AT.store(clock::now().max(1), SeqCst);
    session::flush_now();
}

/// # Safety
/// The GIL must be held.
unsafe fn cuda_rows(api: &Api) -> Option<Vec<i64>> {
    const FILE_INPUT: c_int = 257;
    // SAFETY: the caller's promise. The namespace keeps the list alive, and is released last.
    unsafe {
        let names = (api.PyDict_New)().non_null()?;
        (api.PyDict_SetItemString)(names, c"modules".as_ptr(), (api.PyImport_GetModuleDict)());
        let result: Object = (api.PyRun_StringFlags)(CUDA_BLOCKS.as_ptr(), FILE_INPUT, names, names, 0);
        (api.PyErr_Clear)();
        let list = result.non_null().and_then(|_| api.entry(names, "rows"));
        let rows = list.map(|list| list.list_items().iter().map(|&number| (api.PyLong_AsLongLong)(number)).collect());
        (api.PyErr_Clear)();
        (api.Py_DecRef)(result);
        (api.Py_DecRef)(names);
        rows
    }
}

unsafe fn adopt_cuda_blocks(api: &Api) {
    // SAFETY: the caller holds the GIL.
    let Some(rows) = (unsafe { cuda_rows(api) }) else {
        return recorder::write(Record::Note(
            "PyTorch gave no list of its CUDA blocks, so earlier tensors count as context".to_owned(),
        ));
    };
    let mut blocks = Vec::new();
    for row in rows.chunks_exact(4) {
        let (device, address, size) = (row[1] as u8, row[2] as usize, row[3] as u64);
        gauges::device::watch(thread::current(), device);
        match row[0] {
            TENSOR => blocks.push(Earlier { pool: Pool::CudaTensor(device), address, size }),
            SEGMENT => blocks.push(Earlier { pool: Pool::Segment(device), address, size }),
            // Expandable segments change through pointers to the driver that torch has resolved already.
            _ => book::add_unseen(device, size),
        }
    }
    recorder::with(|recorder| recorder.adopt(&mut blocks));
    for Earlier { pool, address, size } in blocks.into_iter().filter(|block| !block.pool.is_tensor()) {
        BOOK.lock().add(Holding { address, size, pool, stack: StackId::NONE, context: 0 });
    }
}
