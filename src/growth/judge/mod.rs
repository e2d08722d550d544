//! What a floor did over a stretch of the run. Pure arithmetic: it knows nothing of sites, loops or
//! which sizes matter.

mod falls;
mod rhythm;
mod rises;
mod sampled;
#[cfg(test)]
mod tests;

use super::series::{Point, Window};
use crate::thresholds::{AFTERMATH, FAR, FEW, SIGNIFICANCE};
use falls::Falls;
use rhythm::Stretch;
use rises::Rise;
pub use sampled::judge_by_parts;

/// A series to be judged, with what is known around it.
#[derive(Clone, Copy, Default)]
pub struct Floors<'a> {
    pub windows: &'a [Window],
    pub points: &'a [Point],
    /// The first floor was made by this stretch's first steps, and so is one of its rises.
    pub starts_empty: bool,
    /// The most that it held in the last window, which no floor can show yet.
    pub closing: f64,
    /// The coarsest sampling.
    pub sample_bytes: f64,
    /// So much of the end may be the program's exit, which shows nothing to have stopped.
    pub exit: f64,
    /// Less than this is the noise of a reading, and no rise.
    pub noise: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    Flat,
    /// It may be growing, but too few samples say so.
    Faint,
    /// It stopped for long enough, after a few jumps; `at` is the largest.
    Jumped {
        at: f64,
    },
    /// It stopped for long enough, or has all but stopped.
    LevelledOff {
        at: f64,
    },
    FallsBack {
        height: f64,
    },
    /// Neither a leak nor excused. `bytes` is the growth in question, and `at` its last rise.
    Unclear {
        doubt: Doubt,
        bytes: f64,
        at: f64,
    },
    /// Still under way at the end, by its own rhythm.
    Rising(Pace),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// It rose only this many times, the last too near the end.
    FewRises(usize),
    /// The next rise is overdue, but not by much.
    Paused,
    /// It has fallen back before, but ends above where it ever did.
    NewHigh,
    /// It came within one call, with no sign that the call is made again.
    OneCall,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// Bytes for each unit of the stretch's clock.
    pub rate: f64,
    pub per_second: f64,
    /// Where on the clock it began.
    pub since: f64,
    /// How many windows it rose in, and in how many separate bursts.
    pub rises: usize,
    pub bursts: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub course: Course,
    /// How far the floor rose from its lowest, and to what.
    pub growth: f64,
    pub reached: f64,
    /// Where on the clock it had reached that.
    pub until: f64,
    pub estimated: bool,
}

impl Judgement {
    pub const FLAT: Judgement =
        Judgement { course: Course::Flat, growth: 0.0, reached: 0.0, until: 0.0, estimated: false };

    pub fn pace(&self) -> Option<Pace> {
        if let Course::Rising(pace) = self.course { Some(pace) } else { None }
    }
}

pub fn judge(floors: Floors) -> Judgement {
    let length = floors.windows.len().min(floors.points.len());
    let length = without_final_release(&floors.windows[..length], &floors.points[..length]);
    let floors = Floors { windows: &floors.windows[..length], points: &floors.points[..length], ..floors };
    let (Some(window), Some(last)) = (floors.windows.last(), floors.points.last()) else { return Judgement::FLAT };
    let lasting = rises::lasting(floors.points);
    let course = match Falls::of(floors.windows, floors.points, &lasting) {
        Some(falls) => despite_falls(floors, &lasting, &falls),
        None => of_lasting(floors, &lasting, 2.0 * falls::deepest(floors.points.iter().map(|point| point.floor))),
    };
    let growth = last.floor - lasting[0].floor;
    let is_rough = |variance: f64, bytes: f64| variance.sqrt() > bytes / 200.0;
    // A large exact block beneath it, such as a workspace, does not make sampled growth exact.
    let estimated =
        is_rough(last.variance, last.floor) || is_rough((last.variance - lasting[0].variance).max(0.0), growth);
    Judgement { course, growth, reached: last.floor, until: window.x, estimated }
}

/// Memory that is let go as the work ends has still grown throughout it. Returns the windows before that.
fn without_final_release(windows: &[Window], points: &[Point]) -> usize {
    let Some((end, last)) = windows.last().zip(points.last()) else { return 0 };
    let near_end = points.len().saturating_sub(2 + (points.len() as f64 * AFTERMATH) as usize)..points.len();
    let top = near_end.max_by(|&a, &b| points[a].floor.total_cmp(&points[b].floor)).unwrap_or(0);
    let began = points[..top].iter().rposition(|point| point.floor <= last.floor).unwrap_or(0);
    let released = windows.get(top + 1).map_or(end.x, |window| window.x);
    if end.x - released <= (released - windows[began].x) * AFTERMATH { top + 1 } else { points.len() }
}

/// Judges the rises of a lasting floor. Those within `wander` of one another count as one.
fn of_lasting(floors: Floors, lasting: &[Point], wander: f64) -> Course {
    let windows = &floors.windows[..lasting.len()];
    let (first, end) = (windows[0], windows[windows.len() - 1]);
    let start =
        (floors.starts_empty && lasting[0].floor > 0.0).then(|| Rise::between(first, Point::default(), lasting[0]));
    let later = rises::of(windows, lasting, wander.max(floors.noise));
    let Some(&last) = later.last() else { return Course::Flat };
    // One heavy sample early on must not discredit the many light ones after it.
    let stands_out =
        |from: Point| last.level - from.floor > SIGNIFICANCE * (last.variance - from.variance).abs().sqrt();
    if ![0, lasting.len() / 4, lasting.len() / 2].into_iter().any(|index| stands_out(lasting[index])) {
        return Course::Faint;
    }
    let rises: Vec<Rise> = start.into_iter().chain(later).collect();
    let stretch = Stretch {
        start: first,
        end: Window { x: if end.x - last.x() < floors.exit { last.x() } else { end.x }, ..end },
        unproven: if wander == 0.0 { floors.closing - last.level } else { 0.0 },
        sample_bytes: if last.variance > 0.0 { floors.sample_bytes } else { 0.0 },
    };
    rhythm::course(&rises, stretch)
}

/// The last climb may yet fall back as others did, so only what came before it is proven.
fn despite_falls(floors: Floors, lasting: &[Point], falls: &Falls) -> Course {
    let (proven, last) = (&lasting[..=falls.proven], lasting[lasting.len() - 1]);
    let gained = proven[falls.proven].floor - proven[0].floor;
    let end = floors.windows[lasting.len() - 1].x;
    let whole = of_lasting(floors, lasting, falls.wander);
    match of_lasting(Floors { starts_empty: false, closing: 0.0, ..floors }, proven, falls.wander) {
        // A few bottoms can lie in rising order by chance, but not by more than a fall's depth.
        Course::Rising(pace) if pace.rises > FEW + 1 || gained > falls.depth => Course::Rising(pace),
        Course::Rising(pace) => Course::Unclear { doubt: Doubt::FewRises(pace.rises), bytes: gained, at: end },
        // Bottoms that have climbed a few times already make the last climb one more.
        Course::Unclear { doubt: Doubt::FewRises(FEW..), .. }
            if gained > falls.depth && matches!(whole, Course::Rising(_)) =>
        {
            whole
        }
        _ if falls.depth < 2.0 * SIGNIFICANCE * last.variance.sqrt() && gained < falls.depth => Course::Faint,
        // The more teeth have fallen, the further the next may outgrow them.
        _ if last.floor - falls.top > falls.depth * falls.count as f64 / FAR => match whole {
            stopped @ (Course::Jumped { .. } | Course::LevelledOff { .. }) => stopped,
            _ => Course::Unclear { doubt: Doubt::NewHigh, bytes: last.floor - falls.top, at: end },
        },
        course @ Course::Unclear { doubt: Doubt::FewRises(2..), .. } if falls.wander == 0.0 => course,
        course @ (Course::Jumped { .. } | Course::LevelledOff { .. } | Course::Unclear { .. })
            if gained > falls.depth =>
        {
            course
        }
        _ => Course::FallsBack { height: falls.depth },
    }
}
