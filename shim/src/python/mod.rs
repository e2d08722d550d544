//! The interpreter, if the process has one: finding it, joining it once it runs, and letting go
//! before it shuts down.

pub mod api;
pub mod frames;
pub mod layout;
pub mod objects;
pub mod patches;

use crate::sys::{self, elf, read};
use crate::{lifecycle, moments, recorder, stack, thread};
use api::{Api, MethodDef, Object};
use leakline_trace::{Python, Record};
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

static API: OnceLock<Api> = OnceLock::new();
static FOUND: OnceLock<Python> = OnceLock::new();
static PROBLEM: OnceLock<String> = OnceLock::new();
/// The process is the interpreter itself, and not a program that embeds it.
static IS_THE_PROGRAM: AtomicBool = AtomicBool::new(false);
static ARMING: AtomicBool = AtomicBool::new(false);
static ARMED: AtomicBool = AtomicBool::new(false);
static CLOSED: AtomicBool = AtomicBool::new(false);
/// Threads that shutdown must wait for.
static VISITORS: AtomicU32 = AtomicU32::new(0);
/// The namespace of `JOIN`, which keeps the functions that the census calls.
static HELPERS: AtomicUsize = AtomicUsize::new(0);

/// Runs between two bytecodes of the main thread, perhaps inside an import, so it must not import.
/// Before 3.10 these modules keep their state in the module object, so there must be only one.
const JOIN: &CStr = c"
def load(name):
    if name in modules:
        return modules[name]
    bootstrap = modules['_frozen_importlib']
    spec = bootstrap.BuiltinImporter.find_spec(name)
    module = bootstrap.module_from_spec(spec)
    spec.loader.exec_module(module)
    if modules['sys'].version_info < (3, 10):
        modules[name] = module
    return module
load('atexit').register(at_shutdown)
gc = load('gc')
get_objects, gc_enabled, gc_disable, gc_enable = gc.get_objects, gc.isenabled, gc.disable, gc.enable
count_blocks = modules['sys'].getallocatedblocks
";

/// Called at start-up, and whenever `dlsym` suggests that an interpreter has been loaded since.
pub fn detect() {
    if FOUND.get().is_some() {
        return;
    }
    let Some((interpreter, get_version)) = elf::search(|object| Some((object, object.symbol(b"Py_GetVersion")?)))
    else {
        return;
    };
    // SAFETY: `Py_GetVersion` may be called before the interpreter starts, and returns a C string.
    let banner =
        unsafe { CStr::from_ptr(std::mem::transmute::<usize, extern "C" fn() -> *const c_char>(get_version)()) };
    let version = banner.to_string_lossy().split(' ').next().unwrap_or_default().to_owned();
    let module = stack::table::TABLE.lock().module(interpreter);
    if FOUND.set(Python { version: version.clone(), module }).is_err() {
        return;
    }
    let program = std::fs::read_link("/proc/self/exe").unwrap_or_default();
    IS_THE_PROGRAM
        .store(program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python")), Relaxed);
    match Api::load(&version, interpreter) {
        Ok(api) => {
            patches::watch_code_objects(&api);
            API.get_or_init(|| api);
        }
        Err(reason) => {
            let problem = format!("Python {version} gets native stacks only, and no holders: {reason}");
            lifecycle::say(PROBLEM.get_or_init(|| problem));
        }
    }
    recorder::with(|recorder| recorder.describe_python());
}

pub fn description() -> impl Iterator<Item = Record> {
    FOUND.get().cloned().map(Record::Python).into_iter().chain(PROBLEM.get().cloned().map(Record::Note))
}

pub fn is_present() -> bool {
    FOUND.get().is_some()
}

#[inline(always)]
fn is_open() -> bool {
    !CLOSED.load(SeqCst)
}

pub fn is_waiting_to_arm() -> bool {
    !ARMING.load(Relaxed) && API.get().is_some()
}

/// The interpreter is setting itself up, and the user's program has not begun.
#[inline(always)]
pub fn is_starting() -> bool {
    !ARMED.load(Relaxed) && IS_THE_PROGRAM.load(Relaxed) && API.get().is_some() && is_open()
}

pub fn contains(address: usize) -> bool {
    API.get().is_some_and(|api| api.range.contains(&address))
}

pub fn evaluation_loop() -> Option<usize> {
    API.get().map(|api| api._PyEval_EvalFrameDefault as usize)
}

pub fn is_arena_size(length: usize) -> bool {
    API.get().is_some_and(|api| length == if api.layout.minor >= 10 { 1 << 20 } else { 256 << 10 })
}

/// Runs `job` if the interpreter is up, and keeps it from shutting down meanwhile.
pub fn visit<T>(job: impl FnOnce(&'static Api) -> T) -> Option<T> {
    VISITORS.fetch_add(1, SeqCst);
    let result =
        API.get().filter(|_| ARMED.load(SeqCst) && is_open()).and_then(|api| lifecycle::contain_panic(|| job(api)));
    VISITORS.fetch_sub(1, SeqCst);
    result
}

pub fn forget_parent() {
    VISITORS.store(0, SeqCst);
    stack::BACKWARD.store(0, Relaxed);
}

/// Calls one of the C functions that `JOIN` names. The result is a new reference, or 0.
///
/// # Safety
/// The GIL must be held.
pub unsafe fn call_helper(api: &Api, name: &CStr) -> Object {
    // SAFETY: the namespace is never freed, and has every name once the shim is armed.
    unsafe { (api.PyObject_CallObject)((api.PyDict_GetItemString)(HELPERS.load(SeqCst), name.as_ptr()), 0) }
}

#[inline(always)]
pub fn arm_when_ready() {
    // SAFETY: neither function needs the GIL.
    unsafe {
        if let Some(api) = API.get().filter(|api| !ARMING.load(Relaxed) && (api.Py_IsInitialized)() != 0)
            && !ARMING.swap(true, SeqCst)
            && (api.Py_AddPendingCall)(arm, 0) != 0
        {
            ARMING.store(false, SeqCst);
        }
    }
}

extern "C" fn arm(_: usize) -> c_int {
    const FILE_INPUT: c_int = 257;
    const NO_ARGUMENTS: c_int = 4;
    let Some(api) = API.get() else { return 0 };
    // SAFETY: a pending call runs with the GIL. What is created here lives as long as the interpreter.
    thread::enter(|_| unsafe {
        let name = c"leakline_at_shutdown".as_ptr();
        let function = at_shutdown as *const () as usize;
        let definition = Box::leak(Box::new(MethodDef { name, function, flags: NO_ARGUMENTS, doc: 0 }));
        let (helpers, modules) = ((api.PyDict_New)(), (api.PyImport_GetModuleDict)());
        (api.PyDict_SetItemString)(helpers, c"modules".as_ptr(), modules);
        (api.PyDict_SetItemString)(helpers, c"at_shutdown".as_ptr(), (api.PyCFunction_NewEx)(definition, 0, 0));
        let joined = (api.PyRun_StringFlags)(JOIN.as_ptr(), FILE_INPUT, helpers, helpers, 0) != 0;
        (api.PyErr_Clear)();
        (api.PyDict_SetItemString)(helpers, c"modules".as_ptr(), api._Py_NoneStruct);
        HELPERS.store(helpers, SeqCst);
        ARMED.store(joined, SeqCst);
        if joined {
            patches::wrap_fork(api, modules);
        } else {
            // Without word of the shutdown, walking frames would not be safe.
            CLOSED.store(true, SeqCst);
            recorder::write(Record::Note("Python's atexit is out of reach, so stacks are native only".to_owned()));
        }
    });
    0
}

/// Registered first, so it runs after the program's own exit handlers, while modules are still whole.
unsafe extern "C" fn at_shutdown(_: Object, _: Object) -> Object {
    let api = API.wait();
    // SAFETY: Python calls this with the GIL, which is given up only while waiting.
    unsafe {
        thread::enter(|_| {
            let uncaught = (api.PySys_GetObject)(c"last_value".as_ptr());
            if uncaught != 0 {
                recorder::write(Record::Uncaught(api::type_name(read(uncaught + layout::object::TYPE)).to_owned()));
            }
            // A program that embeds Python goes on afterwards.
            if IS_THE_PROGRAM.load(Relaxed) {
                moments::shutdown();
            }
            CLOSED.store(true, SeqCst);
            let state = (api.PyEval_SaveThread)();
            sys::wait_until(lifecycle::PATIENCE, || VISITORS.load(SeqCst) == 0 && !recorder::channel::any_in_python());
            (api.PyEval_RestoreThread)(state);
        });
        (api.PyLong_FromLong)(0)
    }
}
