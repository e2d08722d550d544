//! What a process's censuses say of the containers and variables behind its holders.

use leakline_trace::keepers::{Keeper, Statement, Wrappers};
use leakline_trace::{Address, Bytes, Census, Container, Nanos, Pool, StackId};
use rustc_hash::FxHashMap;

const MAX_KEEPERS: usize = 2000;
const MAX_SIGHTINGS: usize = 24;

/// A keeper as one census saw it.
pub(crate) struct Sighting {
    pub time: Nanos,
    pub container: Option<Container>,
    pub object: Address,
    pub frees: Vec<(Pool, Bytes)>,
    pub wrappers: u64,
}

#[derive(Default)]
pub(crate) struct Kept {
    pub path: String,
    pub owner: Option<String>,
    pub is_weak: bool,
    /// No variable of the program's own leads to it.
    pub is_librarys: bool,
    /// With the shortest holder's path behind it.
    pub wraps: Option<(Wrappers, String)>,
    pub statement: Option<Statement>,
    /// The first and the latest, in order. There is at least one.
    pub sightings: Vec<Sighting>,
}

#[derive(Default)]
pub(crate) struct Keepers {
    pub all: Vec<Kept>,
    /// By path, and by whether it is the container there.
    indices: FxHashMap<(String, bool), usize>,
    by_holder: FxHashMap<String, Vec<usize>>,
    stored: FxHashMap<String, StackId>,
    /// Those of the census that comes next.
    pending: Vec<Keeper>,
}

impl Sighting {
    pub fn length(&self) -> u64 {
        self.container.as_ref().map_or(0, |container| container.length)
    }
}

impl Kept {
    pub fn nearest(&self, time: Nanos) -> &Sighting {
        self.sightings.iter().min_by_key(|sighting| sighting.time.abs_diff(time)).unwrap_or(&self.sightings[0])
    }

    /// Its first sighting, and that of its greatest length.
    pub fn span(&self) -> (&Sighting, &Sighting) {
        let first = &self.sightings[0];
        (first, self.sightings.iter().rev().max_by_key(|sighting| sighting.length()).unwrap_or(first))
    }
}

impl Keepers {
    pub fn announce(&mut self, keepers: Vec<Keeper>) {
        self.pending = keepers;
    }

    pub fn store(&mut self, path: String, stack: StackId) {
        if self.stored.len() < MAX_KEEPERS {
            self.stored.insert(path, stack);
        }
    }

    pub fn add(&mut self, census: &Census) {
        for keeper in std::mem::take(&mut self.pending) {
            let key = (keeper.path.clone(), keeper.container.is_some());
            if self.all.len() >= MAX_KEEPERS && !self.indices.contains_key(&key) {
                continue;
            }
            let index = *self.indices.entry(key).or_insert(self.all.len());
            self.all.resize_with(self.all.len().max(index + 1), Kept::default);
            let mut holders = keeper.holders.iter().filter_map(|&holder| census.holders.get(holder as usize));
            let paths = holders.clone().map(|holder| &holder.path);
            for path in paths.clone() {
                let known = self.by_holder.entry(path.clone()).or_default();
                known.extend((!known.contains(&index)).then_some(index));
            }
            let (Keeper { path, owner, container, object, is_weak, frees, wraps, statement, .. }, kept) =
                (keeper.clone(), &mut self.all[index]);
            if kept.sightings.len() == MAX_SIGHTINGS {
                kept.sightings.remove(MAX_SIGHTINGS / 2);
            }
            let wrappers = wraps.as_ref().map_or(0, |wraps| wraps.count);
            kept.sightings.push(Sighting { time: census.time, container, object, frees, wrappers });
            let inside = paths
                .filter(|holder| holder.len() > path.len())
                .min_by_key(|holder| holder.len())
                .unwrap_or(&path)
                .clone();
            kept.is_librarys = holders.all(|holder| holder.library);
            kept.wraps = wraps.map(|wraps| (wraps, inside)).or(kept.wraps.take());
            (kept.path, kept.owner, kept.is_weak, kept.statement) =
                (path, owner, is_weak, statement.or(kept.statement.take()));
        }
    }

    /// Those on a holder's path, outermost first.
    pub fn of_holder(&self, path: &str) -> Vec<&Kept> {
        let mut found = Vec::from_iter(self.by_holder.get(path).into_iter().flatten().map(|&index| &self.all[index]));
        found.sort_by_key(|kept| kept.path.len());
        found
    }

    /// The stack that was seen storing into it.
    pub fn stored(&self, kept: &Kept) -> Option<StackId> {
        self.stored.get(&kept.path).copied()
    }

    /// Itself first, and then the other names of the same object.
    pub fn aliases<'a>(&'a self, kept: &'a Kept, time: Nanos) -> impl Iterator<Item = &'a Kept> + Clone {
        let seen = kept.nearest(time);
        let is_same =
            move |other: &Sighting| (other.time, other.object) == (seen.time, seen.object) && other.container.is_some();
        [kept].into_iter().chain(self.all.iter().filter(move |other| other.sightings.iter().any(is_same)))
    }
}
