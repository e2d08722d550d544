//! What the census needs to know of each Python type.

use crate::cpython::api::{Object, type_name};
use crate::cpython::layout::class;
use crate::sys::read;
use std::ffi::CStr;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Numbers, strings and bytes: they refer to nothing.
    Atom,
    /// Modules are roots already, and code holds nothing of interest.
    Ignored,
    List,
    Tuple,
    Dict,
    Set,
    Deque,
    Cell,
    Function,
    Frame,
    Generator,
    Traceback,
    Exception,
    Type,
    LruCache,
    ThreadLocal,
    /// Part of the table in which a `contextvars.Context` keeps its values.
    ContextTable,
    Array,
    /// Wraps a tensor, a storage or a graph node.
    Torch,
    /// The `ctx` of a `torch.autograd.Function`.
    Context,
    Other,
}

#[derive(Clone, Copy)]
pub struct Class {
    pub kind: Kind,
    pub is_collected: bool,
    pub has_dict: bool,
    /// How many bytes of its instances may point to buffers that they own.
    pub payload: usize,
}

const HAVE_GC: u64 = 1 << 14;
const MANAGED_DICT: u64 = 1 << 4;

/// A type and its bases.
///
/// # Safety
/// `class` must be a live type, and the GIL held throughout.
pub unsafe fn lineage(class: Object) -> impl Iterator<Item = Object> {
    // SAFETY: a type keeps its base alive.
    std::iter::successors(Some(class), |&class| Some(unsafe { read(class + class::BASE) }).filter(|&base| base != 0))
}

fn kind_named(name: &str) -> Option<Kind> {
    Some(match name {
        "int" | "float" | "str" | "bytes" | "complex" | "NoneType" => Kind::Atom,
        "module" | "code" => Kind::Ignored,
        "list" => Kind::List,
        "tuple" => Kind::Tuple,
        "dict" => Kind::Dict,
        "set" | "frozenset" => Kind::Set,
        "collections.deque" => Kind::Deque,
        "cell" => Kind::Cell,
        "function" => Kind::Function,
        "frame" => Kind::Frame,
        "generator" | "coroutine" | "async_generator" => Kind::Generator,
        "traceback" => Kind::Traceback,
        "BaseException" => Kind::Exception,
        "type" => Kind::Type,
        "functools._lru_cache_wrapper" => Kind::LruCache,
        "_thread._local" => Kind::ThreadLocal,
        "hamt_bitmap_node" | "hamt_collision_node" => Kind::ContextTable,
        "numpy.ndarray" => Kind::Array,
        "torch._C.TensorBase" | "torch._C._TensorBase" | "torch._C.StorageBase" => Kind::Torch,
        "torch._C._FunctionBase" => Kind::Context,
        _ => return None,
    })
}

/// # Safety
/// As for `lineage`.
pub unsafe fn describe(class: Object) -> Class {
    const HEAP_TYPE: u64 = 1 << 9;
    // SAFETY: the caller's promise.
    unsafe {
        let flags = |class: Object| read::<u64>(class + class::FLAGS);
        // A class written in Python has a dot-free name of its own choosing, so only C types count.
        let built_in = |&class: &Object| flags(class) & HEAP_TYPE == 0 || type_name(class).contains('.');
        let named = lineage(class).filter(built_in).find_map(|class| kind_named(type_name(class)));
        let is_graph_node = flags(class) & HEAP_TYPE == 0 && type_name(class).contains("Backward");
        let kind = named.unwrap_or(if is_graph_node { Kind::Torch } else { Kind::Other });
        let is_collected = flags(class) & HAVE_GC != 0;
        let base = lineage(class).find(built_in).unwrap_or(class);
        let has_payload = matches!(kind, Kind::List | Kind::Dict | Kind::Set | Kind::Other)
            && read::<usize>(base + class::ITEM_SIZE) == 0;
        Class {
            kind: if kind == Kind::Atom && is_collected { Kind::Other } else { kind },
            is_collected,
            has_dict: read::<isize>(class + class::DICT_OFFSET) != 0 || flags(class) & MANAGED_DICT != 0,
            payload: if has_payload { read::<usize>(base + class::BASIC_SIZE).min(320) } else { 0 },
        }
    }
}

/// The names and offsets of `__slots__` and of a C type's object fields.
///
/// # Safety
/// As for `lineage`.
pub unsafe fn members(class: Object) -> Vec<(String, usize)> {
    const OBJECT_TYPES: [i32; 2] = [6, 16];
    let mut found = Vec::new();
    // SAFETY: a member table is made of 40-byte entries (name, type, offset), and ends with a null name.
    unsafe {
        for table in lineage(class).map(|class| read::<usize>(class + class::MEMBERS)).filter(|&table| table != 0) {
            for entry in (table..).step_by(40).take_while(|&entry| read::<usize>(entry) != 0) {
                if OBJECT_TYPES.contains(&read(entry + 8)) && read::<isize>(entry + 16) > 0 {
                    found.push((CStr::from_ptr(read(entry)).to_string_lossy().into_owned(), read(entry + 16)));
                }
            }
        }
    }
    found
}

/// Calls a C type's own getter, past any override. The result is a new reference, or 0.
///
/// # Safety
/// `instance` must be a live instance of `class`, and the GIL held.
pub unsafe fn get_built_in(instance: Object, class: Object, base_name: &str, name: &CStr) -> Object {
    // SAFETY: a getter table is made of 40-byte entries (name, get, set, doc, closure), and ends with a null name.
    unsafe {
        let table =
            lineage(class).find(|&base| type_name(base) == base_name).map_or(0, |base| read(base + class::GETTERS));
        let mut entries = (table..).step_by(40).take_while(|&entry| entry != 0 && read::<usize>(entry) != 0);
        entries.find(|&entry| CStr::from_ptr(read(entry)) == name).map_or(0, |entry| {
            read::<unsafe extern "C" fn(Object, usize) -> Object>(entry + 8)(instance, read(entry + 32))
        })
    }
}
