//! Tells packages that were installed into a folder of any name (`pip install --target`) from the
//! user's own code. Their paths do not show it, so this needs the disk.

use leakline_trace::origin::{self, Origin};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::fs;

const MAX_FOLDERS: usize = 4096;

/// For each folder looked at, the top-level names that its `.dist-info` records list.
pub struct Installed(FxHashMap<String, FxHashSet<String>>);

fn names_in(folder: &str) -> FxHashSet<String> {
    let entries = crate::sys::folder::entries(folder.as_ref()).take(4096);
    let packages = entries.filter(|entry| entry.as_os_str().as_encoded_bytes().ends_with(b".dist-info"));
    let mut names = FxHashSet::default();
    for record in packages.filter_map(|entry| fs::read_to_string(entry.join("RECORD")).ok()) {
        names.extend(record.lines().filter_map(|line| line.split(['/', ',']).next()).map(str::to_owned));
    }
    names
}

impl Installed {
    pub const fn new() -> Self {
        Installed(FxHashMap::with_hasher(FxBuildHasher))
    }

    pub fn contains(&mut self, path: &str) -> bool {
        if self.0.len() > MAX_FOLDERS {
            self.0.clear();
        }
        path.starts_with('/')
            && path.match_indices('/').skip(1).any(|(at, _)| {
                let (folder, name) = (&path[..at], path[at + 1..].split('/').next().unwrap_or_default());
                self.0.entry(folder.to_owned()).or_insert_with(|| names_in(folder)).contains(name)
            })
    }

    pub fn is_users_file(&mut self, path: &str) -> bool {
        origin::of_python_file(path) == Origin::User && !self.contains(path)
    }
}
