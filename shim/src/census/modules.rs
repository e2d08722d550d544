//! The interpreter's modules. A training job has thousands, and reading each one's name and file would be most of a
//! small census, so what was read of the libraries' is kept for the next.

use super::roots::script_of;
use crate::capture::stack::table::TABLE;
use crate::cpython::api::Api;
use crate::cpython::object::Object;
use crate::sys::kept::Kept;
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Clone)]
pub struct Module {
    pub name: Rc<str>,
    pub globals: Object,
    pub file: Rc<str>,
    pub is_users: bool,
}

/// By the addresses of their keys in `sys.modules` and of their namespaces, which are only compared.
static LIBRARIES: Kept<FxHashMap<(Object, Object), Module>> = Kept::new();

/// # Safety
/// As for `Graph::new`.
unsafe fn read(api: &Api, key: Object, globals: Object) -> Option<Module> {
    // SAFETY: the caller's promise.
    let (name, file) = unsafe {
        let file = api.entry(globals, "__file__").and_then(|file| api.borrowed_text(file));
        (api.borrowed_text(key)?, file.or_else(|| script_of(api, globals).map(Into::into)).unwrap_or_default())
    };
    let is_users = name == "__main__" || file.starts_with('/') && TABLE.lock().installed.is_users_file(&file);
    Some(Module { name: name.into(), globals, file: file.into(), is_users })
}

/// In the order of `sys.modules`.
///
/// # Safety
/// As for `Graph::new`.
pub unsafe fn all(api: &Api) -> Vec<Module> {
    let (mut known, mut all) = (LIBRARIES.take().unwrap_or_default(), Vec::new());
    // SAFETY: the caller's promise.
    unsafe {
        let modules = (api.PyImport_GetModuleDict)();
        for (key, globals) in api.entries(modules).filter_map(|(key, module)| Some((key, api.module_dict(module)?))) {
            if let Some(module) = known.get(&(key, globals)) {
                all.push(module.clone());
            } else if let Some(module) = read(api, key, globals) {
                known.extend((!module.is_users && !module.file.is_empty()).then(|| ((key, globals), module.clone())));
                all.push(module);
            }
        }
    }
    // Otherwise some have gone, and others may come to have their addresses.
    let still_there = all.iter().filter(|module| !module.is_users && !module.file.is_empty()).count();
    if known.len() == still_there {
        LIBRARIES.put(known);
    }
    all
}
