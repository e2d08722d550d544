//! The holders that a finding names.

use super::model::{CountedAt, Finding, Holder};
use crate::growth::blame::Growing;
use crate::growth::holders::{self, Holding};
use crate::growth::series::{Growth, PhaseSeries};
use crate::replay::sites::SiteId;
use leakline_trace::{Nanos, Space};

const MAX_HOLDERS: usize = 12;

/// The one to act on comes first. `grows` says that the site was still growing as `series` ended.
pub fn holders(
    growth: &Growth,
    series: &PhaseSeries,
    key: (Space, SiteId),
    finding: &Finding,
    grows: bool,
) -> Vec<Holder> {
    let (history, facts) = (&growth.holders, &growth.sites[&key]);
    let tracks = history.tracks(key.0, key.1);
    let until = series.windows.last().map_or(0, |window| (window.seconds * 1e9) as Nanos);
    let holdings = if grows {
        let grew = |account| growth.kept_rising(account, facts, &series.phase);
        Growing { grew: &grew, floor: &finding.floor, last_search: history.last_complete(until) }.holders(tracks)
    } else {
        let mut all: Vec<_> = tracks.into_iter().map(|track| track.holding).collect();
        all.retain(|holding| holding.bytes >= finding.grown_bytes / 10);
        holders::sort(&mut all);
        all
    };
    let holder =
        |holding: Holding| Holder { counted_at: counted_at(series, holding.time).filter(|_| grows), ..holding.into() };
    holdings.into_iter().take(MAX_HOLDERS).map(holder).collect()
}

/// None once the phase is over.
fn counted_at(series: &PhaseSeries, time: Nanos) -> Option<CountedAt> {
    let seconds = time as f64 / 1e9;
    let pair = series.windows.windows(2).find(|pair| seconds < pair[1].seconds)?;
    let share = ((seconds - pair[0].seconds) / (pair[1].seconds - pair[0].seconds)).max(0.0);
    let step = series.phase.steps().map(|_| (pair[0].x + share * (pair[1].x - pair[0].x)) as u64);
    Some(CountedAt { seconds, step })
}
