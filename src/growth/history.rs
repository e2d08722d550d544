//! What the censuses of a run, taken together, know of each holder.

use super::holders::{Holding, by_site};
use crate::replay::sites::{SiteId, Sites};
use crate::replay::state::State;
use crate::replay::survey::Process;
use leakline_trace::{Bytes, Census, Nanos, Space};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

const MAX_PATHS_PER_SITE: usize = 64;
const MAX_CONTAINERS: usize = 1000;

/// One path's hold on one site's memory, over all censuses.
#[derive(Clone, Default)]
pub struct Track {
    /// At its largest, and how much of that may be chance.
    pub holding: Holding,
    pub doubt: f64,
    pub first_bytes: Bytes,
    pub first_count: u64,
    /// Its container's first length and its latest, once two censuses have seen it.
    pub lengths: Option<(u64, u64)>,
    pub sightings: u32,
    pub last_seen: Nanos,
    pub shrank: bool,
}

impl Track {
    fn see(&mut self, holding: Holding, doubt: f64) {
        if self.sightings == 0 {
            (self.first_bytes, self.first_count) = (holding.bytes, holding.count);
        } else if let Some((first, latest)) =
            self.lengths.map(|lengths| lengths.0).or(self.holding.length()).zip(holding.length())
        {
            self.lengths = Some((first, latest.max(self.lengths.map_or(0, |lengths| lengths.1))));
        }
        (self.sightings, self.last_seen) = (self.sightings.saturating_add(1), holding.time);
        self.shrank |= holding.bytes < self.holding.bytes;
        if holding.bytes >= self.holding.bytes {
            (self.holding, self.doubt) = (holding, doubt);
        }
    }
}

struct Listed {
    first_time: Nanos,
    first_length: u64,
    latest: Holding,
}

#[derive(Default)]
pub struct HolderHistory {
    tracks: FxHashMap<(Space, SiteId), Vec<Track>>,
    /// The latest holdings that were found below their largest, with their doubt.
    lows: FxHashMap<(Space, SiteId), VecDeque<(Holding, f64)>>,
    /// A long container is in every census, even when none of its items was sampled.
    containers: BTreeMap<String, Listed>,
    /// When each census that ran to its end was taken.
    complete: Vec<Nanos>,
    pub censuses: u64,
    /// Of the last census.
    pub partial: bool,
    pub collecting: bool,
}

impl HolderHistory {
    pub fn add(&mut self, census: &Census, state: &State, process: &Process, sites: &mut Sites) {
        (self.censuses, self.partial, self.collecting) = (self.censuses + 1, census.partial, census.collecting);
        self.complete.extend((!census.partial).then_some(census.time));
        for (key, holdings) in by_site(census, process, sites) {
            let tracks = self.tracks.entry(key).or_default();
            for holding in holdings.into_iter().take(MAX_PATHS_PER_SITE) {
                let index = tracks.iter().position(|track| track.holding.path == holding.path).unwrap_or_else(|| {
                    tracks.push(Track::default());
                    tracks.len() - 1
                });
                let doubt = holding.doubt(state);
                if holding.bytes < tracks[index].holding.bytes {
                    let lows = self.lows.entry(key).or_default();
                    lows.push_front((holding.clone(), doubt));
                    lows.truncate(MAX_PATHS_PER_SITE);
                }
                tracks[index].see(holding, doubt);
            }
            tracks.sort_by_key(|track| Reverse(track.holding.bytes));
            tracks.truncate(MAX_PATHS_PER_SITE);
        }
        for holder in &census.holders {
            let Some(container) = &holder.container else { continue };
            let latest = Holding::of(holder, census.time);
            if let Some(listed) = self.containers.get_mut(&holder.path) {
                listed.latest = latest;
            } else if self.containers.len() < MAX_CONTAINERS {
                let listed = Listed { first_time: census.time, first_length: container.length, latest };
                self.containers.insert(holder.path.clone(), listed);
            }
        }
    }

    pub fn tracks(&self, space: Space, site: SiteId) -> Vec<Track> {
        let complete = |track: &Track| {
            let mut track = track.clone();
            let listed = self.containers.get(&track.holding.path);
            if let Some(Listed { first_time, first_length, latest }) = listed
                && latest.time > *first_time
            {
                track.lengths = Some((*first_length, latest.length().max(track.holding.length()).unwrap_or(0)));
                track.last_seen = track.last_seen.max(latest.time);
            }
            track
        };
        self.tracks.get(&(space, site)).into_iter().flatten().map(complete).collect()
    }

    /// Of many censuses one may meet a heavy sample, or a step at its fullest. The last during a site's growth, at
    /// `search`, says what stayed.
    pub(crate) fn keep_what_stayed(&self, key: (Space, SiteId), tracks: &mut [Track], search: Nanos) {
        for (low, doubt) in self.lows.get(&key).into_iter().flatten().filter(|(low, _)| low.time == search) {
            let is_earlier = |track: &&mut Track| track.holding.path == low.path && track.holding.time < search;
            if let Some(track) = tracks.iter_mut().find(is_earlier) {
                (track.holding, track.doubt) = (low.clone(), *doubt);
            }
        }
    }

    /// The last census up to `time` that met all of the user's names.
    pub fn last_complete(&self, time: Nanos) -> Option<Nanos> {
        self.complete.iter().copied().rfind(|&taken| taken <= time)
    }

    /// Containers whose length has risen by half or more, longest first: the suspects when no block is claimed.
    pub fn growing_containers(&self) -> Vec<Holding> {
        let length = |holding: &Holding| holding.length().unwrap_or(0);
        let grown = self.containers.values().filter(|listed| {
            length(&listed.latest) >= listed.first_length.saturating_add(listed.first_length / 2).max(256)
        });
        let mut holdings: Vec<_> = grown.map(|listed| listed.latest.clone()).collect();
        holdings.sort_by_key(|holding| (holding.library, Reverse(length(holding)), holding.path.len()));
        holdings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_judged_by_what_it_had_at_the_last_census_of_the_growth() {
        let key = (Space::Heap, SiteId::default());
        let holding = |time, bytes| Holding { path: "main().loss".into(), time, bytes, ..Holding::default() };
        let mut history = HolderHistory::default();
        history.lows.insert(key, [(holding(99, 0), 0.0), (holding(60, 4_000), 0.0)].into());
        let stayed = |largest_at, search| {
            let mut tracks = [Track { holding: holding(largest_at, 40_000), ..Track::default() }];
            history.keep_what_stayed(key, &mut tracks, search);
            tracks[0].holding.bytes
        };
        assert_eq!(stayed(30, 60), 4_000);
        assert_eq!(stayed(30, 30), 40_000, "it was let go once the growth was over");
        assert_eq!(stayed(70, 60), 40_000, "it had more again later");
    }
}
