//! The times that a floor climbed and came back down, and what they say of its last climb.

use crate::growth::series::{Point, Window};
use crate::thresholds::{FAR, FEW};

pub struct Falls {
    pub count: usize,
    /// Of the deepest.
    pub depth: f64,
    /// The highest floor before the last of them.
    pub top: f64,
    /// How far the floor drifts down between the teeth, and from one bottom to a later one.
    pub wander: f64,
    /// The last window whose floor has lasted longer than a tooth does.
    pub proven: usize,
}

pub fn deepest(floors: impl IntoIterator<Item = f64>) -> f64 {
    let descend = |(top, depth): (f64, f64), floor: f64| (top.max(floor), depth.max(top - floor));
    floors.into_iter().fold((f64::NEG_INFINITY, 0.0), descend).1
}

impl Falls {
    /// None if the floor never fell, or by nothing beside what it gained in its last quarter, or above its last tooth.
    pub fn of(windows: &[Window], points: &[Point], lasting: &[Point]) -> Option<Falls> {
        let (depth, last) = (deepest(points.iter().map(|point| point.floor)), points.len() - 1);
        if depth * FAR <= lasting[last].floor - lasting[last * 3 / 4].floor {
            return None;
        }
        let is_in_tooth = |index: usize| points[index].floor - lasting[index].floor > depth / FAR;
        let (mut count, mut longest, mut bottom) = (0, 0f64, 0);
        let (mut bottoms, mut drift) = (Vec::new(), 0f64);
        for run in Vec::from_iter(0..points.len()).chunk_by(|&a, &b| is_in_tooth(a) == is_in_tooth(b)) {
            let floors = || run.iter().map(|&index| points[index].floor);
            if is_in_tooth(run[0]) {
                // The last window is its own lasting floor, so a tooth always ends before it.
                (count, bottom) = (count + 1, run[run.len() - 1] + 1);
                longest = longest.max(windows[bottom].x - windows[run[0]].x);
            } else {
                // A series may begin part of the way up a tooth, which is no bottom.
                bottoms.extend((run[0] > 0).then(|| floors().fold(f64::INFINITY, f64::min)));
                drift = drift.max(deepest(floors()));
            }
        }
        let outlasted = windows.iter().rposition(|window| window.x + FEW as f64 * longest <= windows[last].x);
        let top = points[..bottom].iter().map(|point| point.floor).fold(0.0, f64::max);
        (depth * FAR > lasting[last].floor - top).then(|| Falls {
            count,
            depth,
            top,
            wander: 2.0 * drift.max(deepest(bottoms)),
            proven: bottom.max(outlasted.unwrap_or(0)),
        })
    }
}
