//! The shape of a floor: the judge's answer, for programs that use leakline as a library.

use super::judge::{Course, Floors, Judgement, Pace, judge};
use super::series::{Point, Window};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Flat,
    /// It may be growing, but too few samples or rises say so.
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

pub fn classify(windows: &[Window], points: &[Point]) -> Trend {
    let Judgement { course, growth, reached, until, estimated } =
        judge(Floors { windows, points, ..Floors::default() });
    let shape = match course {
        Course::Flat => Shape::Flat,
        Course::Faint | Course::Unclear { .. } => Shape::Faint,
        Course::Jumped { at } => Shape::OneTime { at },
        Course::LevelledOff { at } => Shape::LevelsOff { at },
        Course::FallsBack { height } => Shape::Sawtooth { height },
        Course::Rising(Pace { rate, per_second, since, .. }) => Shape::Steady(Steady { rate, per_second, since }),
    };
    Trend { shape, growth, reached, until, estimated }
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
        assert_eq!(rate_of(|x| 1e6 * ((x + 3.0) % 20.0) + 1000.0 * x), Some(1000.0), "joined part of the way up");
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
        assert_eq!(shape_of(|x| 1e6 * x.min(50.0)), Shape::LevelsOff { at: 50.0 });
        assert!(matches!(shape_of(|x| 1e9 * (1.0 - (-x / 25.0).exp())), Shape::LevelsOff { .. }));
        let dips_once = |x: f64| 1e6 * if x == 10.0 { 8.0 } else { x.min(40.0) };
        assert!(matches!(shape_of(dips_once), Shape::LevelsOff { .. }));
        assert!(matches!(shape_of(|x| 1e6 * (x % 50.0)), Shape::Sawtooth { .. }));
        for seed in 1..200 {
            let noise = |x: f64| ((x * 12.9898 + f64::from(seed) * 78.233).sin() * 43758.5453).fract().abs();
            assert_eq!(rate_of(|x| 1e6 * noise(x)), None, "noise {seed}");
        }
    }
}
