//! Joins censuses with sites, and tells the holders that grow from those that merely hold.

use crate::replay::sites::{SiteId, Sites};
use crate::replay::survey::Process;
use leakline_trace::{Account, Bytes, Census, Container, Hold, Nanos, Space};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_PATHS_PER_SITE: usize = 64;
const MAX_CONTAINERS: usize = 1000;

/// What one path holds of one site's memory.
#[derive(Clone, Default)]
pub struct Holding {
    pub path: String,
    /// Of the census that found it.
    pub time: Nanos,
    pub hold: Hold,
    pub library: bool,
    pub container: Option<Container>,
    /// Whether its container has got longer, once two censuses have seen it.
    pub lengthened: Option<bool>,
    pub bytes: Bytes,
    pub count: u64,
    /// The bytes of its tensors and arrays, without their small sampled companions, and how many of those they show.
    pub shaped: Bytes,
    pub visible: Bytes,
    pub shapes: BTreeMap<String, u64>,
    pub accounts: Vec<(Account, Bytes)>,
}

impl Holding {
    fn length(&self) -> Option<u64> {
        self.container.as_ref().map(|container| container.length)
    }
}

/// Largest first; among equals the user's names, and the shortest.
pub fn sort(holdings: &mut [Holding]) {
    holdings.sort_by_cached_key(|holding| {
        (Reverse(holding.bytes), holding.library, holding.path.matches(['.', '[']).count(), holding.path.clone())
    });
}

pub fn by_site(census: &Census, process: &Process, sites: &mut Sites) -> FxHashMap<(Space, SiteId), Vec<Holding>> {
    let mut all = FxHashMap::<_, Vec<Holding>>::default();
    for holder in &census.holders {
        for claim in &holder.claims {
            let Some(space) = process.space_of(claim.account.pool) else { continue };
            let holdings = all.entry((space, sites.of(claim.account.stack))).or_default();
            let index = holdings.iter().rposition(|holding| holding.path == holder.path).unwrap_or_else(|| {
                let (path, container) = (holder.path.clone(), holder.container.clone());
                holdings.push(Holding {
                    path,
                    time: census.time,
                    hold: holder.hold,
                    library: holder.library,
                    container,
                    ..Holding::default()
                });
                holdings.len() - 1
            });
            let holding = &mut holdings[index];
            holding.accounts.push((claim.account, claim.bytes));
            holding.bytes = holding.bytes.saturating_add(claim.bytes);
            holding.count = holding.count.saturating_add(claim.count);
            if !claim.shapes.is_empty() {
                holding.shaped = holding.shaped.saturating_add(claim.bytes);
                holding.visible = holding.visible.saturating_add(claim.visible);
            }
            for (shape, count) in &claim.shapes {
                let total = holding.shapes.entry(shape.clone()).or_default();
                *total = total.saturating_add(*count);
            }
        }
    }
    all.values_mut().for_each(|holdings| sort(holdings));
    all
}

struct Track {
    /// At its largest.
    holding: Holding,
    first: (Bytes, u64),
    first_length: Option<u64>,
    first_census: u64,
    sightings: u32,
    shrank: bool,
}

#[derive(Default)]
pub struct HolderHistory {
    tracks: FxHashMap<(Space, SiteId), Vec<Track>>,
    /// Each long container's first length, and its latest state.
    containers: BTreeMap<String, (u64, Holding)>,
    pub censuses: u64,
    /// Of the last census.
    pub partial: bool,
    pub collecting: bool,
}

impl HolderHistory {
    pub fn add(&mut self, census: &Census, process: &Process, sites: &mut Sites) {
        (self.censuses, self.partial, self.collecting) = (self.censuses + 1, census.partial, census.collecting);
        for (key, holdings) in by_site(census, process, sites) {
            let tracks = self.tracks.entry(key).or_default();
            for holding in holdings.into_iter().take(MAX_PATHS_PER_SITE) {
                match tracks.iter_mut().find(|track| track.holding.path == holding.path) {
                    Some(track) => {
                        track.sightings += 1;
                        track.shrank |= holding.bytes < track.holding.bytes;
                        if holding.bytes >= track.holding.bytes {
                            track.holding = holding;
                        }
                    }
                    None => tracks.push(Track {
                        first: (holding.bytes, holding.count),
                        first_length: holding.length(),
                        first_census: self.censuses,
                        holding,
                        sightings: 1,
                        shrank: false,
                    }),
                }
            }
            tracks.sort_by_key(|track| Reverse(track.holding.bytes));
            tracks.truncate(MAX_PATHS_PER_SITE);
        }
        for holder in &census.holders {
            if let Some(container) = &holder.container
                && (self.containers.len() < MAX_CONTAINERS || self.containers.contains_key(&holder.path))
            {
                let holding = Holding {
                    path: holder.path.clone(),
                    time: census.time,
                    hold: holder.hold,
                    library: holder.library,
                    container: Some(container.clone()),
                    ..Holding::default()
                };
                self.containers
                    .entry(holder.path.clone())
                    .or_insert_with(|| (container.length, Holding::default()))
                    .1 = holding;
            }
        }
    }

    /// For a site that grows, only the holders that grew with it, by the best evidence there is.
    /// One line can make much else besides, so `grew` says which of its accounts did.
    pub fn of(&self, space: Space, site: SiteId, grew: Option<&dyn Fn(Account) -> bool>) -> Vec<Holding> {
        let growing = grew.is_some();
        let holds_growth = |track: &&Track| {
            let grown = track.holding.accounts.iter().filter(|(account, _)| grew.is_none_or(|grew| grew(*account)));
            grown.fold(0, |sum, (_, bytes)| bytes.saturating_add(sum)) >= track.holding.bytes.div_ceil(4)
        };
        let tracks = self.tracks.get(&(space, site)).into_iter().flatten().filter(holds_growth);
        let gained_blocks = |track: &Track| track.holding.count > track.first.1.saturating_add(2);
        let many_blocks =
            |track: &Track| track.sightings == 1 && track.holding.count >= 4 && track.holding.container.is_some();
        let gained_bytes = |track: &Track| !track.shrank && track.holding.bytes > track.first.0;
        let tests: [&dyn Fn(&Track) -> bool; 2] = [
            &|track| gained_blocks(track) || many_blocks(track) || gained_bytes(track) && track.sightings > 2,
            &gained_bytes,
        ];
        let test = tests.into_iter().find(|test| growing && tracks.clone().any(test)).unwrap_or(&|_| true);
        let mut holdings: Vec<_> = tracks
            .filter(|track| test(track))
            .map(|track| Holding { lengthened: self.lengthened(track), ..track.holding.clone() })
            .collect();
        sort(&mut holdings);
        holdings
    }

    /// A long container is in every census, even when none of its items was sampled.
    fn lengthened(&self, track: &Track) -> Option<bool> {
        let listed = self
            .containers
            .get(&track.holding.path)
            .filter(|(_, latest)| track.sightings > 1 || latest.time != track.holding.time);
        match listed {
            Some((first, latest)) => Some(latest.length()? > *first),
            // Every census searches the user's names, and would have met a growing one again.
            None if track.sightings == 1 && !track.holding.library && self.censuses > track.first_census + 1 => {
                Some(false)
            }
            None => (track.sightings > 1).then_some(track.holding.length()? > track.first_length?),
        }
    }

    /// Containers whose length has risen by half or more, longest first: the suspects when no block is claimed.
    pub fn growing_containers(&self) -> Vec<Holding> {
        let length = |holding: &Holding| holding.length().unwrap_or(0);
        let grown = self
            .containers
            .values()
            .filter(|(first, latest)| length(latest) >= first.saturating_add(first / 2).max(256));
        let mut holdings: Vec<_> = grown.map(|(_, latest)| latest.clone()).collect();
        holdings.sort_by_key(|holding| (holding.library, Reverse(length(holding)), holding.path.len()));
        holdings
    }
}
