//! A floor that is part exact and part sampled, as a list's own buffer and its small items are.

use super::{Course, Floors, Judgement, Pace, judge, rises};
use crate::growth::series::Point;
use crate::thresholds::{SIGNIFICANCE, SLOWED, STEADY};
use std::f64::consts::SQRT_2;

pub fn judge_by_parts(floors: Floors) -> Judgement {
    let all = judge(floors);
    if !all.estimated {
        return all;
    }
    let points = Vec::from_iter(floors.points.iter().map(|point| Point::exactly(point.exact)));
    let exact = judge(Floors { points: &points, ..floors });
    match (exact.pace(), all.pace()) {
        // One chance sample can outweigh a small leak that was recorded exactly.
        (Some(_), _) if exact.growth > all.growth * STEADY => exact,
        // A few samples have no rhythm of their own, so the exact part's stands for them.
        (Some(pace), None) if samples_kept_coming(floors) => {
            let rate = all.growth / (all.until - floors.windows[0].x);
            let pace =
                Pace { rate, per_second: pace.per_second * rate / pace.rate, since: floors.windows[0].x, ..pace };
            Judgement { course: Course::Rising(pace), ..all }
        }
        (Some(_), None) => exact,
        _ => all,
    }
}

/// They are the second of two signs of growth, and so need stand out less.
fn samples_kept_coming(floors: Floors) -> bool {
    let lasting = rises::lasting(floors.points);
    let [first, middle, last] = [0, lasting.len() / 2, lasting.len() - 1].map(|index| lasting[index]);
    let since = |from: Point| (last.floor - last.exact) - (from.floor - from.exact);
    since(first) > SIGNIFICANCE / SQRT_2 * (last.variance - first.variance).abs().sqrt()
        && since(middle) >= since(first) * SLOWED
}
