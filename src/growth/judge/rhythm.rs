//! The one test on the gaps and sizes of rises: have they stopped, or are they still coming?

use super::rises::{Rise, gain};
use super::{Course, Doubt, Pace};
use crate::growth::series::Window;
use crate::thresholds::{AFTERMATH, ALIKE, FAR, FEW, MANY, PATIENCE, SIGNIFICANCE, SLOWED, STEADY};

#[derive(Clone, Copy)]
pub struct Stretch {
    pub start: Window,
    pub end: Window,
    /// Bytes that came in the last window, too late to be known to last.
    pub unproven: f64,
    /// The coarsest sampling, or 0 where the rises are exact.
    pub sample_bytes: f64,
}

/// Rises that come close together, between gaps that are far longer.
type Burst<'a> = &'a [Rise];

fn last(rises: &[Rise]) -> Rise {
    rises[rises.len() - 1]
}

fn size(rises: &[Rise]) -> f64 {
    rises.iter().map(|rise| rise.size).sum()
}

fn span(rises: &[Rise]) -> f64 {
    last(rises).x() - rises[0].x()
}

fn after(rises: &[Rise], x: f64) -> &[Rise] {
    &rises[rises.partition_point(|rise| rise.x() <= x)..]
}

fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}

fn are_alike(values: &[f64]) -> bool {
    values.iter().all(|value| value * ALIKE >= largest(values.iter().copied()))
}

fn bursts(rises: &[Rise]) -> Vec<Burst<'_>> {
    let longest = largest(rises.windows(2).map(|pair| pair[1].x() - pair[0].x()));
    let close = if longest > span(rises) * AFTERMATH { longest / FAR } else { 0.0 };
    rises.chunk_by(|a, b| b.x() - a.x() < close).collect()
}

/// `rises` must not be empty.
pub fn course(rises: &[Rise], stretch: Stretch) -> Course {
    let bursts = bursts(rises);
    let whole = of_bursts(rises, &bursts, stretch);
    let latest = bursts[bursts.len() - 1];
    if matches!(whole, Course::Rising(_)) || latest.len() <= FEW {
        return whole;
    }
    // Growth that began after a lull has a rhythm of its own.
    match course(latest, stretch) {
        own @ Course::Rising(_) => own,
        Course::Jumped { .. } | Course::LevelledOff { .. } if bursts.len() < FEW => stopped(rises),
        _ => whole,
    }
}

fn of_bursts(rises: &[Rise], bursts: &[Burst], stretch: Stretch) -> Course {
    let Stretch { start, end, unproven, .. } = stretch;
    let gaps: Vec<f64> = bursts.windows(2).map(|pair| pair[1][0].x() - last(pair[0]).x()).collect();
    let sizes: Vec<f64> = bursts.iter().map(|burst| size(burst)).collect();
    let (quiet, midway) = (end.x - last(rises).x(), rises[0].x().midpoint(end.x));
    let later = after(rises, start.x);
    let unclear = |doubt, bytes| Course::Unclear { doubt, bytes, at: last(rises).x() };

    if bursts.len() < FEW {
        let is_third =
            bursts.len() == FEW - 1 && are_alike(&[sizes[0], sizes[1], unproven]) && are_alike(&[gaps[0], quiet]);
        let later_span = if bursts[0][0].x() > start.x { span(rises) } else { span(bursts[bursts.len() - 1]) };
        return match () {
            _ if is_third => {
                Course::Rising(Pace { rises: rises.len() + 1, bursts: FEW, ..pace(rises, bursts, stretch) })
            }
            _ if quiet >= later_span.max((end.x - start.x) * AFTERMATH) => stopped(rises),
            _ => unclear(Doubt::FewRises(bursts.len()), size(after(bursts[bursts.len() - 1], start.x))),
        };
    }
    let doubling = next_gap_if_doubling(rises);
    let sample_wait = (SIGNIFICANCE * stretch.sample_bytes * span(rises) / size(later)).min(span(rises) / FEW as f64);
    let usual = largest(gaps.iter().copied().chain(doubling)) * PATIENCE;
    let patience = largest([usual, span(rises) * AFTERMATH / 2.0, sample_wait]);
    if quiet >= 2.0 * patience || quiet >= span(rises) && doubling.is_none() {
        return stopped(rises);
    }
    let (late_gain, mut judged) = (size(after(rises, midway)), (rises, bursts.to_vec()));
    // Of a few rises, one more at the very end is much of the second half.
    let is_one_more = rises.len() < MANY && are_alike(&[size(rises) / rises.len() as f64, unproven]);
    if let Some(tail) = tail_if_slowed(rises, bursts, end.x).filter(|_| !is_one_more) {
        // What follows a climb that ended late is too short for those shares, and has a rhythm of its own.
        let goes_on = |tail: &&[Rise]| {
            tail.len() >= MANY && tail[0].x() > midway && matches!(course(tail, stretch), Course::Rising(_))
        };
        match steady_tail(rises, end.x).or_else(|| after_climb(rises, end.x).filter(goes_on)) {
            Some(tail) => judged = (tail, self::bursts(tail)),
            None if (1..MANY).contains(&tail.len()) => return unclear(Doubt::FewRises(tail.len()), size(tail)),
            None => return stopped(rises),
        }
    }
    if quiet > patience {
        unclear(Doubt::Paused, late_gain)
    } else if bursts.len() > FEW || are_alike(&gaps) && are_alike(&sizes) {
        let Pace { rate, per_second, .. } = pace(judged.0, &judged.1, stretch);
        Course::Rising(Pace { rate, per_second, ..pace(rises, bursts, stretch) })
    } else {
        unclear(Doubt::FewRises(bursts.len()), late_gain)
    }
}

/// If nearly all of the growth is long past, the rises that came after it.
fn tail_if_slowed<'a>(rises: &'a [Rise], bursts: &[Burst], end: f64) -> Option<&'a [Rise]> {
    let (midway, little) = (rises[0].x().midpoint(end), size(rises) * SLOWED);
    let (half, quarter) = (after(rises, midway), after(rises, midway.midpoint(end)));
    let is_unbroken = half.len() >= MANY && bursts.len() == rises.len();
    // A quarter with only a few rises can be lean by luck.
    let chance = quarter.iter().map(|rise| rise.size.powi(2)).sum::<f64>().sqrt();
    let bulk = bursts[..bursts.len() - 1].iter().find(|burst| size(burst) > size(rises) - little);
    let stragglers = after_climb(rises, end);
    match bulk {
        _ if ends_in_like_bursts(rises, bursts) => None,
        _ if size(half) < little || is_unbroken && size(quarter) + chance < little / 2.0 => {
            Some(stragglers.filter(|tail| tail.len() < half.len() && half.len() < MANY).unwrap_or(half))
        }
        bulk => stragglers.or(bulk.map(|bulk| after(rises, last(bulk).x()))),
    }
}

/// The rises after a climb that made nearly all of the growth, if that is long over by its own lulls. Stragglers
/// have longer ones, which must not be taken for its rhythm.
fn after_climb(rises: &[Rise], end: f64) -> Option<&[Rise]> {
    let lull = |pair: &[Rise]| pair[1].unread_since - pair[0].x();
    let nearly_all = last(rises).level - size(rises) * SLOWED / FAR;
    let reached = rises.iter().position(|rise| rise.level >= nearly_all).filter(|&index| index > FEW)?;
    let longest = largest(rises[..=reached].windows(2).map(lull));
    let top = reached + rises[reached..].windows(2).take_while(|pair| lull(pair) <= longest).count();
    let since = end - rises[top].x();
    (since >= (2.0 * PATIENCE * longest).max((end - rises[0].x()) / FAR)).then(|| &rises[top + 1..])
}

/// Whether most of the growth came in the last few bursts, alike in size. With so few, the share of the
/// second half says only on which side of the middle one of them fell.
fn ends_in_like_bursts(rises: &[Rise], bursts: &[Burst]) -> bool {
    let Some(latest) = bursts.last_chunk::<{ FEW + 1 }>() else { return false };
    let sizes = latest.map(size);
    are_alike(&sizes) && sizes.iter().sum::<f64>() > size(rises) / 2.0
}

/// A buffer that is enlarged by a factor as it fills rises ever more seldom, by ever more.
fn next_gap_if_doubling(rises: &[Rise]) -> Option<f64> {
    let [a, b, c, d] = rises.last_chunk()?;
    let (gaps, sizes) = ([b.x() - a.x(), c.x() - b.x(), d.x() - c.x()], [b.size, c.size, d.size]);
    let widens = |values: [f64; FEW]| values.windows(2).all(|pair| pair[1] > pair[0] * (1.0 + 2.0 * AFTERMATH));
    (widens(gaps) && widens(sizes)).then(|| gaps[2] * (d.size / c.size).min(ALIKE))
}

/// The rises of the last half or quarter, if they keep a steady pace after the faster growth before.
fn steady_tail(rises: &[Rise], end: f64) -> Option<&[Rise]> {
    let keeps_pace = |share: f64| {
        let length = (end - rises[0].x()) * share;
        let tail = Some(after(rises, end - length)).filter(|tail| tail.len() >= MANY)?;
        let mut sizes: Vec<f64> = tail.iter().map(|rise| rise.size).collect();
        sizes.sort_by(f64::total_cmp);
        // One jump must not make the steady growth after it look slow.
        let cap = sizes[sizes.len() / 2] * FAR;
        let (earlier, later) =
            (gain(rises, end - length, end - length / 2.0, cap), gain(rises, end - length / 2.0, end, cap));
        let chance = (last(tail).variance - tail[0].variance).abs().sqrt();
        (later + chance >= earlier * STEADY.powf(2.0 * share)).then_some(tail)
    };
    keeps_pace(0.5).or_else(|| keeps_pace(0.25))
}

fn stopped(rises: &[Rise]) -> Course {
    let jump = rises[1..].iter().max_by(|a, b| a.size.total_cmp(&b.size)).unwrap_or(&rises[0]);
    if rises.len() <= FEW || jump.size > size(rises) / 2.0 {
        return Course::Jumped { at: jump.x() };
    }
    let nearly_all = last(rises).level - size(&rises[1..]) / 50.0;
    Course::LevelledOff { at: rises.iter().find(|rise| rise.level >= nearly_all).unwrap_or(jump).x() }
}

/// The first quarter may hold a warm-up, so the rate is taken after it, or later if that leaves out a heavy sample.
fn pace(rises: &[Rise], bursts: &[Burst], stretch: Stretch) -> Pace {
    let to = last(rises);
    let past = |share: usize| last(bursts[(bursts.len() - 1) / share]);
    let error = |from: Rise| (to.variance - from.variance).abs().sqrt() / (to.level - from.level);
    let from = if error(past(2)) < error(past(4)) / 2.0 { past(2) } else { past(4) };
    let from = if from.x() < to.x() { from } else { rises[0] };
    let first_gap = rises.get(1).map_or(0.0, |second| second.x() - rises[0].x());
    let is_from_start = rises[0].x() - stretch.start.x <= (first_gap * PATIENCE).max(span(rises) * AFTERMATH / 2.0);
    Pace {
        rate: (to.level - from.level) / (to.x() - from.x()).max(f64::MIN_POSITIVE),
        per_second: (to.level - from.level) / (to.window.seconds - from.window.seconds).max(1e-9),
        since: if is_from_start { stretch.start.x } else { rises[0].x() },
        rises: rises.len(),
        bursts: bursts.len(),
    }
}
