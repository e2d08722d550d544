//! The lasting floor, and the moments at which it rose.

use crate::growth::series::{Point, Window};

#[derive(Clone, Copy, Debug)]
pub struct Rise {
    /// The first window whose floor shows it.
    pub window: Window,
    /// Where the window before that lies. Nothing was read in between.
    pub unread_since: f64,
    pub size: f64,
    /// The lasting floor afterwards, and its sampling variance.
    pub level: f64,
    pub variance: f64,
}

impl Rise {
    pub fn between(window: Window, before: Point, after: Point) -> Rise {
        Rise {
            window,
            unread_since: window.x,
            size: after.floor - before.floor,
            level: after.floor,
            variance: after.variance,
        }
    }

    pub fn x(&self) -> f64 {
        self.window.x
    }
}

/// For each window, the lowest floor that is ever seen from there on.
pub fn lasting(points: &[Point]) -> Vec<Point> {
    let mut lasting = points.to_vec();
    for index in (1..lasting.len()).rev() {
        if lasting[index].floor < lasting[index - 1].floor {
            lasting[index - 1] = lasting[index];
        }
    }
    lasting
}

/// A rise counts once the floor is more than `wander` above the last one.
pub fn of(windows: &[Window], lasting: &[Point], wander: f64) -> Vec<Rise> {
    let mut counted = lasting[0];
    let rise = |(pair, &point): (&[Window], &Point)| {
        (point.floor > counted.floor + wander).then(|| Rise {
            unread_since: pair[0].x,
            ..Rise::between(pair[1], std::mem::replace(&mut counted, point), point)
        })
    };
    windows.windows(2).zip(&lasting[1..]).filter_map(rise).collect()
}

/// The bytes gained after `from`, up to `to`. Each rise is spread over the gap before it, and counts for
/// at most `cap`.
pub fn gain(rises: &[Rise], from: f64, to: f64, cap: f64) -> f64 {
    let part = |pair: &[Rise]| {
        let inside = pair[1].x().min(to) - pair[0].x().max(from);
        if inside > 0.0 { pair[1].size.min(cap) * inside / (pair[1].x() - pair[0].x()) } else { 0.0 }
    };
    rises.windows(2).map(part).sum()
}
