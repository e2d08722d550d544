//! A map for entries that come and go quickly. A new entry takes the place that was vacated last,
//! which is still in cache; in a plain hash table each would land on a cold line.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// No block has this key.
const VACANT: u64 = u64::MAX;
/// One index of millions would stop everything for tens of milliseconds each time it doubled.
const SHARDS: usize = 64;

pub struct BlockMap<T> {
    index: [HashTable<u32>; SHARDS],
    entries: Vec<(u64, T)>,
    vacated: Vec<u32>,
}

impl<T> Default for BlockMap<T> {
    fn default() -> Self {
        BlockMap { index: [const { HashTable::new() }; SHARDS], entries: Vec::new(), vacated: Vec::new() }
    }
}

#[inline(always)]
fn hash(key: u64) -> u64 {
    FxBuildHasher.hash_one(key)
}

/// A table uses the lowest and the highest bits of the hash itself.
#[inline(always)]
fn shard(key: u64) -> usize {
    (hash(key) >> 48) as usize % SHARDS
}

impl<T: Copy> BlockMap<T> {
    pub fn len(&self) -> usize {
        self.entries.len() - self.vacated.len()
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&T> {
        let place = self.index[shard(key)].find(hash(key), |&place| self.entries[place as usize].0 == key)?;
        Some(&self.entries[*place as usize].1)
    }

    /// Returns the value that it replaces.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: T) -> Option<T> {
        let key_at = |place: &u32| self.entries[*place as usize].0;
        match self.index[shard(key)].entry(hash(key), |place| key_at(place) == key, |place| hash(key_at(place))) {
            Entry::Occupied(entry) => Some(std::mem::replace(&mut self.entries[*entry.get() as usize].1, value)),
            Entry::Vacant(entry) => {
                let place = self.vacated.pop().unwrap_or(self.entries.len() as u32);
                match self.entries.get_mut(place as usize) {
                    Some(vacant) => *vacant = (key, value),
                    None => self.entries.push((key, value)),
                }
                entry.insert(place);
                None
            }
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<T> {
        let (place, _) =
            self.index[shard(key)].find_entry(hash(key), |&place| self.entries[place as usize].0 == key).ok()?.remove();
        self.vacated.push(place);
        self.entries[place as usize].0 = VACANT;
        Some(self.entries[place as usize].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.entries.iter().filter(|entry| entry.0 != VACANT).map(|(key, value)| (*key, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut T)> {
        self.entries.iter_mut().filter(|entry| entry.0 != VACANT).map(|(key, value)| (*key, value))
    }
}
