//! The shape of a floor over a phase. Pure arithmetic: it knows nothing of sites or thresholds.

use super::series::{Point, Window};

/// Growth that has paused for less than this share of the phase has not stopped.
const PAUSE: f64 = 0.1;
/// Growth must go on for this share of the phase before it can be called steady.
const LEAST_SPAN: f64 = 0.08;
/// Growth that only ever slows has stopped once it is down to this share of its early rate.
const PETERED_OUT: f64 = 0.25;
/// Standard deviations by which sampled growth must stand out.
const SIGNIFICANCE: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Flat,
    /// It may be growing, but too few samples say so.
    Faint,
    /// A few jumps; `at` is the largest.
    OneTime {
        at: f64,
    },
    LevelsOff {
        at: f64,
    },
    Sawtooth {
        height: f64,
    },
    Steady(Steady),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Steady {
    /// Bytes for each unit of the phase's clock.
    pub rate: f64,
    pub per_second: f64,
    /// Where on the clock it began.
    pub since: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Trend {
    pub shape: Shape,
    /// How far the lasting floor rose, and to what.
    pub growth: f64,
    pub reached: f64,
    /// Where on the clock it had reached that.
    pub until: f64,
    pub estimated: bool,
}

/// A window in which the lasting floor was higher than in the one before.
#[derive(Clone, Copy)]
struct Rise {
    window: Window,
    level: f64,
    size: f64,
    variance: f64,
}

/// The lasting floor is the lowest that is ever seen from a window on.
fn rises(windows: &[Window], points: &[Point]) -> Vec<Rise> {
    let mut lasting: Vec<Point> = points.to_vec();
    for index in (1..lasting.len()).rev() {
        if lasting[index].floor < lasting[index - 1].floor {
            lasting[index - 1] = lasting[index];
        }
    }
    let rise = |(pair, &window): (&[Point], &Window)| {
        (pair[1].floor > pair[0].floor).then(|| Rise {
            window,
            level: pair[1].floor,
            size: pair[1].floor - pair[0].floor,
            variance: pair[1].variance,
        })
    };
    lasting.windows(2).zip(windows.iter().skip(1)).filter_map(rise).collect()
}

/// The bottoms of falls deeper than `depth`, and the deepest fall of any size.
fn troughs(points: &[Point], depth: f64) -> (Vec<usize>, f64) {
    let (mut found, mut top, mut bottom, mut deepest) = (Vec::new(), points[0].floor, None::<usize>, 0f64);
    for (index, point) in points.iter().enumerate() {
        deepest = deepest.max(top - point.floor);
        match bottom {
            Some(low) if point.floor < points[low].floor => bottom = Some(index),
            Some(low) if point.floor > points[low].floor + depth => {
                found.push(low);
                (top, bottom) = (point.floor, None);
            }
            None if point.floor < top - depth => bottom = Some(index),
            _ => top = top.max(point.floor),
        }
    }
    found.extend(bottom);
    (found, deepest)
}

/// Memory that is let go as the phase ends has still grown throughout it.
fn without_final_release(points: &[Point]) -> usize {
    let highest = points.iter().map(|point| point.floor).fold(0.0, f64::max);
    let last_high = points.iter().rposition(|point| point.floor >= highest * 0.9).unwrap_or(0);
    if points.len() - last_high - 1 <= (points.len() / 12).max(1) { last_high + 1 } else { points.len() }
}

pub fn classify(windows: &[Window], points: &[Point]) -> Trend {
    let length = without_final_release(points).min(windows.len());
    let (Some(first), Some(last)) = (points.first(), points[..length].last()) else {
        return Trend { shape: Shape::Flat, growth: 0.0, reached: 0.0, until: 0.0, estimated: false };
    };
    let (windows, points) = (&windows[..length], &points[..length]);
    let floors = || points.iter().map(|point| point.floor);
    let (lowest, highest) = (floors().fold(first.floor, f64::min), floors().fold(0.0, f64::max));
    let (bottoms, deepest) = troughs(points, (highest - lowest) / 4.0);
    let (start, end) = (windows[0].x, windows[length - 1].x);
    let shape = sawtooth(windows, points, &bottoms, deepest).unwrap_or_else(|| {
        // A fall long ago belongs to the warm-up; any later one shows how much the floor wanders.
        let wander = troughs(&points[length / 4..], f64::INFINITY).1;
        climb(&rises(windows, points), start, end, wander)
    });
    let estimated = last.variance.sqrt() > last.floor / 200.0;
    Trend { shape, growth: last.floor - lowest, reached: last.floor, until: end, estimated }
}

/// Teeth whose bottoms climb evenly hide a leak. One long climb after the last tooth is not a tooth.
fn sawtooth(windows: &[Window], points: &[Point], bottoms: &[usize], height: f64) -> Option<Shape> {
    let &last = bottoms.last()?;
    let edges: Vec<f64> = [0].iter().chain(bottoms).map(|&index| windows[index].x).collect();
    let period = edges.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
    let (since, risen) = (windows.last()?.x - windows[last].x, points.last()?.floor - points[last].floor);
    if since > 2.0 * period || risen > 2.0 * height {
        return None;
    }
    let steps: Vec<f64> = bottoms.windows(2).map(|pair| points[pair[1]].floor - points[pair[0]].floor).collect();
    let risen: f64 = steps.iter().sum();
    if steps.len() >= 3 && is_even(&steps, 3.0) && risen > SIGNIFICANCE * (2.0 * points[last].variance).sqrt() {
        let (from, to) = (windows[bottoms[0]], windows[last]);
        return Some(Shape::Steady(Steady {
            rate: risen / (to.x - from.x),
            per_second: per_second(risen, from, to),
            since: windows[0].x,
        }));
    }
    Some(if height > SIGNIFICANCE * points[last].variance.sqrt() * 2.0 {
        Shape::Sawtooth { height }
    } else {
        Shape::Faint
    })
}

fn is_even(values: &[f64], factor: f64) -> bool {
    let least = values.iter().copied().fold(f64::INFINITY, f64::min);
    least > 0.0 && values.iter().all(|&value| value <= least * factor)
}

fn per_second(bytes: f64, from: Window, to: Window) -> f64 {
    bytes / (to.seconds - from.seconds).max(1e-9)
}

/// The lasting floor at `x`, as if it had climbed smoothly from each rise to the next.
fn level_at(rises: &[Rise], x: f64) -> (f64, f64) {
    let next = rises.partition_point(|rise| rise.window.x < x).clamp(1, rises.len() - 1);
    let (a, b) = (rises[next - 1], rises[next]);
    let share = ((x - a.window.x) / (b.window.x - a.window.x)).clamp(0.0, 1.0);
    (a.level + share * (b.level - a.level), a.variance + share * (b.variance - a.variance))
}

fn climb(all: &[Rise], start: f64, end: f64, wander: f64) -> Shape {
    let Some(largest) = all.iter().max_by(|a, b| a.size.total_cmp(&b.size)) else { return Shape::Flat };
    let (total, span): (f64, f64) = (all.iter().map(|rise| rise.size).sum(), end - start);
    let stopped = || {
        let mut sum = 0.0;
        let nearly_all = all.iter().find(|rise| {
            sum += rise.size;
            sum >= total * 0.98
        });
        match nearly_all {
            _ if total < SIGNIFICANCE * all[all.len() - 1].variance.sqrt() && all.len() > 1 => Shape::Faint,
            Some(rise) if all.len() > 3 && largest.size < total * 0.6 => Shape::LevelsOff { at: rise.window.x },
            _ => Shape::OneTime { at: largest.window.x },
        }
    };
    // Growth that begins after a long lull is judged from there.
    let gaps = |rises: &[Rise]| rises.windows(2).map(|pair| pair[1].window.x - pair[0].window.x).collect::<Vec<_>>();
    let all_gaps = gaps(all);
    let is_lull = |&index: &usize| {
        all_gaps.len() - index > 5
            && all_gaps[index + 1..].iter().all(|&gap| gap * 4.0 < all_gaps[index])
            && all_gaps[index] > span * PAUSE
    };
    let mut rises = &all[(0..all_gaps.len()).rfind(is_lull).map_or(0, |index| index + 1)..];
    if rises.len() < 6 && rises[0].window.x < start + span * 0.05 {
        rises = &rises[1..];
    }
    let [first, .., last] = rises else { return stopped() };
    let (gaps, sizes) = (gaps(rises), rises.iter().map(|rise| rise.size).collect::<Vec<_>>());
    let usual_gap = gaps.iter().copied().fold(0.0, f64::max);
    let regular = rises.len() >= 6
        || rises.len() >= 3
            && is_even(&gaps, 2.0)
            && is_even(&sizes, 2.0)
            && last.window.x - first.window.x > span * 0.3;
    let length = last.window.x - first.window.x;
    if !regular || length < span * LEAST_SPAN || end - last.window.x > (1.5 * usual_gap).max(span * PAUSE) {
        return stopped();
    }

    let at = |share: f64| level_at(rises, first.window.x + length * share);
    // New samples always count. Old ones do only if they come and go, which shows as wandering.
    let noise = |from: (f64, f64), to: (f64, f64)| ((to.1 - from.1).abs() + (2.0 * from.1).min(wander * wander)).sqrt();
    let (half, whole) = (at(0.5), at(1.0));
    if whole.0 - half.0 < SIGNIFICANCE * noise(half, whole) {
        return if whole.0 - half.0 < total / 8.0 { stopped() } else { Shape::Faint };
    }
    let thirds = [at(0.0), at(1.0 / 3.0), at(2.0 / 3.0), whole];
    let [early, middle, late] = [0, 1, 2].map(|index| thirds[index + 1].0 - thirds[index].0);
    // One jump in the middle must not make the steady growth after it look slow.
    let typical = median(&sizes) * 4.0;
    let jumps = |from: f64, to: f64| -> f64 {
        let inside = |rise: &&Rise| (from..to).contains(&((rise.window.x - first.window.x) / length));
        let outliers: Vec<f64> = rises[1..]
            .iter()
            .filter(inside)
            .map(|rise| rise.size - typical)
            .filter(|&excess| excess > typical)
            .collect();
        if outliers.len() <= 2 && last.variance == 0.0 { outliers.iter().sum() } else { 0.0 }
    };
    let middle = middle - jumps(1.0 / 3.0, 2.0 / 3.0).min(middle);
    let needed = if middle < early / 2.0 { 0.7 } else { 0.45 };
    let doubt = 1.5 * (thirds[3].1 - thirds[1].1).abs().sqrt();
    // Growth that slows all the way, to next to nothing, can still have a sizeable last third.
    let sixths = [1.0, 2.0, 3.0, 4.0, 5.0].map(|index| at((index + 1.0) / 6.0).0 - at(index / 6.0).0);
    let last_doubt = 1.5 * (whole.1 - at(5.0 / 6.0).1).abs().sqrt();
    let peters_out = sixths.is_sorted_by(|a, b| a > b) && sixths[4] + last_doubt < sixths[0] * PETERED_OUT;
    if peters_out || late + doubt < needed * middle || whole.0 - half.0 < wander {
        return stopped();
    }
    // The first quarter may hold a warm-up, so the rate is taken after it, or later if that leaves out a heavy sample.
    let error = |from: Rise| (last.variance - from.variance).abs().sqrt() / (last.level - from.level);
    let (quarter, midway) =
        (rises[rises.len() / 4], rises[rises.partition_point(|rise| rise.level <= half.0).max(1) - 1]);
    let from = if error(midway) < error(quarter) / 2.0 { midway } else { quarter };
    let risen = last.level - from.level;
    let since = if first.window.x < start + usual_gap.max(span * 0.05) { start } else { first.window.x };
    Shape::Steady(Steady {
        rate: risen / (last.window.x - from.window.x),
        per_second: per_second(risen, from.window, last.window),
        since,
    })
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape_of(floor: impl Fn(f64) -> f64) -> Shape {
        let windows: Vec<_> = (0..120).map(|x| Window { x: f64::from(x), seconds: f64::from(x) / 10.0 }).collect();
        let points: Vec<_> = windows.iter().map(|window| Point::exactly(floor(window.x).floor())).collect();
        classify(&windows, &points).shape
    }

    fn rate_of(floor: impl Fn(f64) -> f64) -> Option<f64> {
        if let Shape::Steady(steady) = shape_of(floor) { Some(steady.rate.round()) } else { None }
    }

    #[test]
    fn leaks_are_steady_at_their_true_rate() {
        assert_eq!(rate_of(|x| 1000.0 * x), Some(1000.0));
        assert_eq!(rate_of(|x| 1000.0 * (x - 80.0).max(0.0)), Some(1000.0), "starts late");
        assert_eq!(rate_of(|x| 20_000.0 * (x / 20.0).floor()), Some(1000.0), "every 20th step");
        assert_eq!(rate_of(|x| 1e9 * x.min(3.0) + 1000.0 * x), Some(1000.0), "after a warm-up");
        assert_eq!(rate_of(|x| if x < 118.0 { 1000.0 * x } else { 0.0 }), Some(1000.0), "released at the end");
        assert!(rate_of(|x| 1e6 * (x + 1.0).sqrt()).is_some(), "slows, but never to a stop");
        assert_eq!(rate_of(|x| 1e6 * (x % 20.0) + 1000.0 * x), Some(1000.0), "under a sawtooth");
    }

    #[test]
    fn one_heavy_sample_does_not_set_the_rate() {
        let windows: Vec<_> = (0..120).map(|x| Window { x: f64::from(x), seconds: f64::from(x) }).collect();
        let point = |window: &Window| {
            let heavy = if window.x >= 40.0 { 250_000.0 } else { 0.0 };
            Point { floor: 2000.0 * window.x + heavy, variance: 1e6 * window.x + heavy * heavy, exact: 0.0 }
        };
        let points: Vec<_> = windows.iter().map(point).collect();
        assert!(matches!(classify(&windows, &points).shape, Shape::Steady(steady) if steady.rate.round() == 2000.0));
    }

    #[test]
    fn a_sampled_warm_up_that_ends_just_before_the_run_levels_off() {
        let windows: Vec<_> = (2..28).map(|x| Window { x: f64::from(x), seconds: f64::from(x) }).collect();
        let floor = |x: f64| 1e8 * (1.0 - (1.0 - x.min(25.0) / 26.0).powi(2));
        let point =
            |window: &Window| Point { floor: floor(window.x), variance: floor(window.x) * 131_072.0, exact: 0.0 };
        let points: Vec<_> = windows.iter().map(point).collect();
        assert!(matches!(classify(&windows, &points).shape, Shape::LevelsOff { .. }));
    }

    #[test]
    fn look_alikes_are_not() {
        assert_eq!(shape_of(|_| 5e6), Shape::Flat);
        assert_eq!(shape_of(|x| if x < 70.0 { 1e6 } else { 9e6 }), Shape::OneTime { at: 70.0 });
        assert_eq!(shape_of(|x| 1e6 * x.min(50.0)), Shape::LevelsOff { at: 49.0 });
        assert!(matches!(shape_of(|x| 1e9 * (1.0 - (-x / 25.0).exp())), Shape::LevelsOff { .. }));
        assert!(matches!(shape_of(|x| 1e6 * (x % 50.0)), Shape::Sawtooth { .. }));
        for seed in 1..200 {
            let noise = |x: f64| ((x * 12.9898 + f64::from(seed) * 78.233).sin() * 43758.5453).fract().abs();
            assert_eq!(rate_of(|x| 1e6 * noise(x)), None, "noise {seed}");
        }
    }
}
