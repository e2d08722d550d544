//! A map for entries that come and go quickly. A new entry takes the place that was vacated last,
//! which is still in cache; in a plain hash table each would land on a cold line.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// No block has this key.
const VACANT: u64 = u64::MAX;
/// One table of millions would stop everything for tens of milliseconds each time it doubled.
const SHARDS: usize = 256;
/// Blocks that are made one after another mostly lie close together. Each stretch of addresses this long has one
/// shard, which is small enough to stay in the processor's cache while they are entered.
const STRETCH_BITS: u32 = 22;

pub struct BlockMap<T>(Box<[Shard<T>]>);

struct Shard<T> {
    index: HashTable<u32>,
    entries: Vec<(u64, T)>,
    /// One for each entry. They lie apart, so that a search by tag reads a tenth of the bytes.
    tags: Vec<u32>,
    vacated: Vec<u32>,
}

impl<T> Default for BlockMap<T> {
    fn default() -> Self {
        let empty = |_| Shard { index: HashTable::new(), entries: Vec::new(), tags: Vec::new(), vacated: Vec::new() };
        BlockMap((0..SHARDS).map(empty).collect())
    }
}

#[inline(always)]
fn hash(key: u64) -> u64 {
    FxBuildHasher.hash_one(key)
}

#[inline(always)]
fn shard(key: u64) -> usize {
    (key >> STRETCH_BITS) as usize % SHARDS
}

impl<T: Copy> BlockMap<T> {
    pub fn len(&self) -> usize {
        self.0.iter().map(|shard| shard.index.len()).sum()
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&T> {
        let Shard { index, entries, .. } = &self.0[shard(key)];
        let place = index.find(hash(key), |&place| entries[place as usize].0 == key)?;
        Some(&entries[*place as usize].1)
    }

    /// Returns the value that it replaces.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, tag: u32, value: T) -> Option<T> {
        let Shard { index, entries, tags, vacated } = &mut self.0[shard(key)];
        let key_at = |place: &u32| entries[*place as usize].0;
        match index.entry(hash(key), |place| key_at(place) == key, |place| hash(key_at(place))) {
            Entry::Occupied(entry) => {
                tags[*entry.get() as usize] = tag;
                Some(std::mem::replace(&mut entries[*entry.get() as usize].1, value))
            }
            Entry::Vacant(entry) => {
                let place = vacated.pop().unwrap_or(entries.len() as u32);
                match entries.get_mut(place as usize) {
                    Some(vacant) => (*vacant, tags[place as usize]) = ((key, value), tag),
                    None => {
                        entries.push((key, value));
                        tags.push(tag);
                    }
                }
                entry.insert(place);
                None
            }
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<T> {
        let Shard { index, entries, vacated, .. } = &mut self.0[shard(key)];
        let (place, _) = index.find_entry(hash(key), |&place| entries[place as usize].0 == key).ok()?.remove();
        vacated.push(place);
        entries[place as usize].0 = VACANT;
        Some(entries[place as usize].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let entries = self.0.iter().flat_map(|shard| &shard.entries);
        entries.filter(|entry| entry.0 != VACANT).map(|(key, value)| (*key, value))
    }

    pub fn with_tags(&self, is_wanted: impl Fn(u32) -> bool + Copy) -> impl Iterator<Item = (u64, &T)> {
        let tagged = self
            .0
            .iter()
            .flat_map(move |shard| shard.tags.iter().zip(&shard.entries).filter(move |own| is_wanted(*own.0)));
        tagged.filter(|(_, entry)| entry.0 != VACANT).map(|(_, (key, value))| (*key, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut T)> {
        let entries = self.0.iter_mut().flat_map(|shard| &mut shard.entries);
        entries.filter(|entry| entry.0 != VACANT).map(|(key, value)| (*key, value))
    }
}
