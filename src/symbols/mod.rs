//! Names for native frames: from a trace's packed symbols, or from the very build that was traced.

mod binary;

use anyhow::{Context, Result};
use binary::Binary;
use leakline_trace::origin::Origin;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

const EXTENSION: &str = "symbols";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
    pub origin: Origin,
}

/// A recording whose native frames can be named.
pub trait NativeFrames: Sync {
    fn symbols(&self) -> &Symbols;
    /// Each frame's module and offset.
    fn native_frames(&self) -> impl Iterator<Item = (&Module, u64)>;
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// By build id and offset.
type Table = BTreeMap<String, BTreeMap<u64, Vec<Symbol>>>;

/// Opened on first use; none if this machine lacks the build.
type LazyBinary = OnceLock<Option<Mutex<Binary>>>;

#[derive(Default)]
pub struct Symbols {
    packed: Table,
    binaries: Mutex<FxHashMap<String, Arc<LazyBinary>>>,
}

fn key(module: &Module) -> String {
    hex(&module.build_id)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Symbols {
    /// A damaged symbols file costs only its names.
    pub fn with_packed(folders: &BTreeSet<PathBuf>) -> Symbols {
        let mut packed = Table::new();
        let files = folders.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
        for path in files.filter(|path| path.extension().is_some_and(|found| found == EXTENSION) && path.is_file()) {
            let table: Table =
                std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
            table.into_iter().for_each(|(key, offsets)| packed.entry(key).or_default().extend(offsets));
        }
        Symbols { packed, ..Symbols::default() }
    }

    /// Innermost first, and never empty.
    pub fn resolve(&self, module: &Module, offset: u64) -> Vec<Symbol> {
        let key = key(module);
        let found = self.packed.get(&key).and_then(|offsets| offsets.get(&offset)).cloned().or_else(|| {
            let slot = self.binaries.lock().ok()?.entry(key).or_default().clone();
            Some(slot.get_or_init(|| Binary::open(module).map(Mutex::new)).as_ref()?.lock().ok()?.resolve(offset))
        });
        found.filter(|symbols| !symbols.is_empty()).unwrap_or_else(|| vec![Symbol::default()])
    }
}

/// Writes the names of all the trace's native frames beside it. Returns how many were named, and how many were not.
pub fn pack(trace: &impl NativeFrames, folder: &Path) -> Result<(usize, usize)> {
    use rayon::prelude::*;
    let mut wanted = FxHashMap::<&Module, BTreeSet<u64>>::default();
    for (module, offset) in trace.native_frames() {
        wanted.entry(module).or_default().insert(offset);
    }
    let total: usize = wanted.values().map(BTreeSet::len).sum();
    let resolve = |(module, offsets): (&Module, BTreeSet<u64>)| {
        let named = offsets.into_iter().map(|offset| (offset, trace.symbols().resolve(module, offset)));
        (key(module), named.filter(|(_, symbols)| symbols[..] != [Symbol::default()]).collect::<BTreeMap<_, _>>())
    };
    let mut table = Table::new();
    for (key, named) in Vec::from_iter(wanted).into_par_iter().map(resolve).collect::<Vec<_>>() {
        table.entry(key).or_default().extend(named);
    }
    // Named for its contents, so that runs which share the folder never overwrite one another's.
    let bytes = serde_json::to_vec(&table)?;
    let path = folder.join(format!("{:08x}.{EXTENSION}", crc32fast::hash(&bytes)));
    std::fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    let named: usize = table.values().map(BTreeMap::len).sum();
    Ok((named, total.saturating_sub(named)))
}
