//! The holders that a finding names.

use super::keeping::Keeping;
use super::model::{CountedAt, Finding, Holder};
use super::wrappers;
use crate::growth::blame::Growing;
use crate::growth::holders::{self, Holding};
use crate::growth::series::{Growth, PhaseSeries, SiteKey};
use crate::replay::keepers::Kept;
use crate::thresholds::FAR;
use leakline_trace::Nanos;

const MAX_HOLDERS: usize = 12;
/// A holder with this share of its site at a census lacks only the step that was under way.
const NEARLY_ALL: f64 = 0.8;

/// The one to act on comes first. `grows` says that the site was still growing as `series` ended.
pub(super) fn holders(
    keeping: Keeping,
    growth: &Growth,
    series: &PhaseSeries,
    key: SiteKey,
    finding: &Finding,
    grows: bool,
) -> Vec<Holder> {
    let (history, facts) = (&growth.holders, &growth.sites[&key]);
    let until = series.windows.last().map_or(0, |window| (window.seconds * 1e9) as Nanos);
    let grew = |account| growth.kept_rising(account, facts, &series.phase);
    let growing = Growing { grew: &grew, floor: &finding.floor, last_search: history.last_complete(until) };
    let mut tracks = history.tracks(key.0, key.1);
    if let Some(search) = growing.last_search.filter(|_| grows) {
        history.keep_what_stayed(key, &mut tracks, search);
    }
    let is_weak = |holding: &Holding| keeping.keeper(holding).is_some_and(|kept| kept.is_weak);
    if !tracks.iter().all(|track| is_weak(&track.holding)) {
        tracks.retain(|track| !is_weak(&track.holding));
    }
    // A line can also have made something that was there from the start, such as a workspace.
    let older = finding.floor.last().map_or(0, |last| last.1.saturating_sub(finding.live_bytes)) as f64;
    for track in &mut tracks {
        if keeping.keeper(&track.holding).is_some_and(|kept| filled_early(kept, |at| growing.floor_at(at) - older)) {
            track.lengths = track.lengths.map(|(_, latest)| (latest, latest));
        }
    }
    let mut holdings = if grows {
        growing.holders(tracks)
    } else {
        let mut all: Vec<_> = tracks.into_iter().map(|track| track.holding).collect();
        all.retain(|holding| holding.bytes >= finding.grown_bytes / 10);
        holders::sort(&mut all);
        all
    };
    // Beside a container that grows, a name for the item that is being made is no holder.
    let lengthens =
        |holding: &Holding| keeping.keeper(holding).is_some_and(|kept| kept.span().1.length() > kept.span().0.length());
    if let Some(largest) = holdings.first().filter(|&largest| grows && lengthens(largest)).map(|largest| largest.bytes)
    {
        holdings.retain(|holding| lengthens(holding) || holding.bytes > largest / 2);
    }
    let explains = |holding: &Holding| holding.bytes as f64 >= (growing.floor_at(holding.time) - older) / 2.0;
    let is_unexplained = grows && !holdings.first().is_some_and(explains);
    let inferred = is_unexplained.then(|| wrappers::holder(keeping, finding, &growing)).flatten();
    let mut holders = Vec::from_iter(inferred);
    for holding in holdings {
        let time = holding.time;
        let mut holder = keeping.holder(holding.clone());
        let kept = keeping.keeper(&holding);
        // What the objects of an extension own is not in the figure.
        if is_unexplained && kept.is_some_and(|kept| kept.wraps.is_some()) {
            holder.frees_bytes = None;
        }
        let aliases = Vec::from_iter(kept.into_iter().flat_map(|kept| keeping.process.keepers.aliases(kept, time)));
        match holders
            .iter_mut()
            .find(|(known, _)| aliases.iter().any(|alias| known.keeper.as_ref() == Some(&alias.path)))
        {
            Some((known, then)) if known.keeper == holder.keeper && *then == time && known.inferred_from.is_none() => {
                merge(known, holder, finding)
            }
            Some(_) => {}
            None => holders.push((holder, time)),
        }
    }
    let finish = |(mut holder, time): (Holder, Nanos)| {
        if grows {
            holder.counted_at = counted_at(series, time);
            holder.items_per_step = items_per_step(keeping, series, &holder);
            holder.frees_bytes =
                holder.frees_bytes.map(|frees| at_the_end(frees, &holder, finding, growing.floor_at(time) - older));
        }
        holder
    };
    holders.into_iter().take(MAX_HOLDERS).map(finish).collect()
}

/// Whether a container was seen to keep its length while most of the site's growth came, as an optimizer's state does.
fn filled_early(kept: &Kept, grown_by: impl Fn(Nanos) -> f64) -> bool {
    let reached = kept.span().1;
    let still = kept.sightings.iter().rfind(|seen| seen.length() == reached.length()).unwrap_or(reached);
    grown_by(still.time) > grown_by(reached.time).max(0.0) * FAR
}

/// Two paths behind one keeper may be two fields of its items, or two names for one.
fn merge(known: &mut Holder, other: Holder, finding: &Finding) {
    let most = known.frees_bytes.unwrap_or(0).min(finding.live_bytes);
    if known.bytes.saturating_add(other.bytes) <= most.saturating_add(most / 10) {
        (known.bytes, known.count) = (known.bytes + other.bytes, known.count.saturating_add(other.count));
        known.view_bytes = known.view_bytes.map(|shown| shown.saturating_add(other.view_bytes.unwrap_or(other.bytes)));
    }
}

/// Scales what a census found by the growth since.
fn at_the_end(frees: u64, holder: &Holder, finding: &Finding, site_then: f64) -> u64 {
    let (held, whole) =
        (holder.bytes.max(1) as f64, |share: f64| if share >= NEARLY_ALL { share.max(1.0) } else { share });
    if holder.counted_at.is_none() && holder.inferred_from.is_none() && held >= finding.live_bytes as f64 * NEARLY_ALL {
        return frees;
    }
    (finding.live_bytes as f64 * whole(held / site_then.max(held)) * whole(frees as f64 / held)) as u64
}

fn items_per_step(keeping: Keeping, series: &PhaseSeries, holder: &Holder) -> Option<f64> {
    let is_its = |kept: &&Kept| Some(&kept.path) == holder.keeper.as_ref() && kept.sightings[0].container.is_some();
    let (first, longest) = keeping.process.keepers.all.iter().find(is_its)?.span();
    let step = |time| counted_at(series, time).map_or(Some(series.span.1 as u64), |at| at.step);
    let steps =
        step(longest.time)?.checked_sub(step(first.time)?).filter(|&steps| steps > 0 && series.steps().is_some())?;
    Some((longest.length() - first.length()) as f64 / steps as f64).filter(|&rate| rate > 0.0)
}

/// None once the phase is over.
fn counted_at(series: &PhaseSeries, time: Nanos) -> Option<CountedAt> {
    let seconds = time as f64 / 1e9;
    let pair = series.windows.windows(2).find(|pair| seconds < pair[1].seconds)?;
    let share = ((seconds - pair[0].seconds) / (pair[1].seconds - pair[0].seconds)).max(0.0);
    let step = series.phase.steps().map(|_| (pair[0].x + share * (pair[1].x - pair[0].x)) as u64);
    Some(CountedAt { seconds, step })
}
