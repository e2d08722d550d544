//! Seeded properties of the judge, over floors whose truth is known by construction.

use super::*;
use fastrand::Rng;

const MB: f64 = 1e6;
const DRAWS: u64 = 300;

/// The bytes alive after each step.
type Levels = Vec<f64>;
type Family = (&'static str, fn(&mut Rng, usize) -> Levels);

/// `when` maps the share of the steps done to the share of the clock.
fn judge_on(levels: &[f64], when: impl Fn(f64) -> f64) -> Judgement {
    let (mut windows, mut points) = (Vec::<Window>::new(), Vec::<Point>::new());
    let steps = levels.len() as f64;
    for (step, pair) in levels.windows(2).enumerate().skip(2) {
        let (x, floor) = (when(step as f64 / steps) * steps, pair[0].min(pair[1]));
        match windows.last().zip(points.last_mut()) {
            Some((open, point)) if (open.x * 120.0 / steps).floor() == (x * 120.0 / steps).floor() => {
                *point = Point::exactly(point.floor.min(floor));
            }
            _ => {
                windows.push(Window { x, seconds: x / 10.0 });
                points.push(Point::exactly(floor));
            }
        }
    }
    let closing = levels[levels.len() - 1];
    judge(Floors { windows: &windows, points: &points, starts_empty: true, closing, ..Floors::default() })
}

fn course(levels: &[f64]) -> Course {
    judge_on(levels, |share| share).course
}

fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low + rng.f64() * (high - low)
}

fn running(steps: usize, mut next: impl FnMut(usize, f64) -> f64) -> Levels {
    let advance = |level: &mut f64, step| {
        *level = next(step, *level);
        Some(*level)
    };
    (0..steps).scan(0.0, advance).collect()
}

fn jumps(steps: usize, at: &[(f64, f64)]) -> Levels {
    let level = |step: usize| at.iter().filter(|jump| jump.0 * steps as f64 <= step as f64).map(|jump| jump.1).sum();
    (0..steps).map(level).collect()
}

/// A cache over `keys` keys that are drawn at random.
fn filling(rng: &mut Rng, steps: usize, keys: usize) -> Levels {
    let mut seen = vec![false; keys];
    running(steps, |_, level| if std::mem::replace(&mut seen[rng.usize(..keys)], true) { level } else { level + MB })
}

/// Climbs evenly to `megabytes` for that share of the steps.
fn loading(steps: usize, share: f64, megabytes: f64) -> Levels {
    Vec::from_iter((0..steps).map(|step| (step as f64 / steps as f64 / share).min(1.0) * megabytes * MB))
}

fn plus(a: Levels, b: Levels) -> Levels {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

const LEAKS: [Family; 13] = [
    ("steady", |_, steps| running(steps, |_, level| level + MB)),
    ("heavy tails", |rng, steps| running(steps, |_, level| level + MB / (rng.f64() + 1e-3).powf(0.7))),
    ("at random", |rng, steps| running(steps, |_, level| level + f64::from(rng.usize(..steps) < 30) * MB)),
    ("few uneven jumps", |rng, steps| {
        let count = rng.usize(5..9);
        let mut jump = |n| ((n as f64 + between(rng, 0.3, 0.9)) / count as f64, between(rng, 8.0, 28.0) * MB);
        jumps(steps, &Vec::from_iter((0..count).map(&mut jump)))
    }),
    ("three folds", |_, steps| jumps(steps, &[(0.0, 40.0 * MB), (1.0 / 3.0, 40.0 * MB), (2.0 / 3.0, 40.0 * MB)])),
    ("after each of three epochs", |_, steps| {
        jumps(steps, &[(0.33, 40.0 * MB), (0.66, 40.0 * MB), (0.996, 40.0 * MB)])
    }),
    ("starts late", |rng, steps| {
        let start = between(rng, 0.5, 0.95) * steps as f64;
        running(steps, |step, level| level + f64::from(step as f64 > start) * MB)
    }),
    ("in spells", |rng, steps| {
        let (period, phase) = (steps / rng.usize(4..8), rng.usize(..steps));
        running(steps, |step, level| level + f64::from((step + phase) % period < period / 3) * MB)
    }),
    ("under a sawtooth", |rng, steps| {
        let period = steps / rng.usize(7..20);
        Vec::from_iter((0..steps).map(|step| (step % period + step / period * 3) as f64 * MB))
    }),
    ("with one small release", |rng, steps| {
        let (at, share) = (between(rng, 0.2, 0.5) * steps as f64, between(rng, 0.05, 0.1));
        let jitter = running(steps, |_, _| MB * between(rng, 0.0, 2.0));
        running(steps, |step, level| level + jitter[step] - f64::from(step == at as usize) * share * steps as f64 * MB)
    }),
    ("behind a cache", |rng, steps| {
        plus(filling(rng, steps, steps / 12), running(steps, |_, level| level + MB / 20.0))
    }),
    ("in small jumps after a long load", |rng, steps| {
        let (loaded, count) = (between(rng, 0.55, 0.7), rng.usize(10..16));
        let jump = |n| (loaded + (1.0 - loaded) * n as f64 / count as f64, 8.0 * MB);
        plus(loading(steps, loaded, 4000.0), jumps(steps, &Vec::from_iter((1..count).map(jump))))
    }),
    ("in a buffer that doubles", |rng, steps| {
        let (factor, first) = (between(rng, 1.25, 2.0), between(rng, 1.0, 2.0));
        running(steps, |step, level| if step as f64 * MB >= level { level.max(first * MB) * factor } else { level })
    }),
];

const HEALTHY: [Family; 9] = [
    ("noise", |rng, steps| running(steps, |_, _| MB / (rng.f64() + 0.01))),
    ("a cache that fills", |rng, steps| {
        let keys = steps / rng.usize(10..20);
        filling(rng, steps, keys)
    }),
    ("the largest so far", |rng, steps| running(steps, |_, level| level.max(between(rng, 1.0, 24.0) * MB))),
    ("a sawtooth", |rng, steps| {
        let mut left = 0;
        running(steps, |_, level| {
            left = if left == 0 { rng.usize(steps / 10..steps / 5) } else { left - 1 };
            if left == 0 { 0.0 } else { level + MB }
        })
    }),
    ("three epochs", |_, steps| Vec::from_iter((0..steps).map(|step| (step % (steps / 3)) as f64 * MB))),
    ("a queue", |rng, steps| {
        running(steps, |_, level| (level + if rng.f64() < 0.4 { MB } else { -MB }).clamp(0.0, 12.0 * MB))
    }),
    ("a buffer that evicts", |rng, steps| {
        let (sizes, length) =
            (running(steps, |_, _| between(rng, 0.1, 0.4) * MB), between(rng, 0.2, 0.8) * steps as f64);
        Vec::from_iter((0..steps).map(|step| sizes[step.saturating_sub(length as usize)..=step].iter().sum::<f64>()))
    }),
    ("a load with stragglers", |rng, steps| {
        let (loaded, count) = (between(rng, 0.5, 0.7), rng.usize(1..4));
        let stragglers = Vec::from_iter((0..count).map(|_| (between(rng, loaded, 1.0), 1.5 * MB)));
        plus(loading(steps, loaded, 160.0), jumps(steps, &stragglers))
    }),
    ("parts made on first use", |rng, steps| {
        let count = rng.usize(1..5);
        jumps(steps, &Vec::from_iter((0..count).map(|_| (between(rng, 0.0, 0.48), between(rng, 8.0, 40.0) * MB))))
    }),
];

fn is_leak(course: Course) -> bool {
    matches!(course, Course::Rising(_))
}

fn is_excused(course: Course) -> bool {
    match course {
        Course::Unclear { bytes, .. } => bytes < crate::thresholds::LEAK_IN_ALL,
        course => !is_leak(course),
    }
}

/// Each family must be judged rightly in all but 2% of its draws.
fn assert_mostly(families: &[Family], is_right: impl Fn(&mut Rng, Levels) -> bool) {
    let wrong = |(name, family): &Family| {
        let misses = (0..DRAWS).filter(|&seed| {
            let mut rng = Rng::with_seed(seed);
            let steps = [300, 600, 1200][rng.usize(..3)];
            let levels = family(&mut rng, steps);
            !is_right(&mut rng, levels)
        });
        let misses = Vec::from_iter(misses);
        (misses.len() as u64 > DRAWS / 50).then(|| format!("{name}: {} wrong, first seed {}", misses.len(), misses[0]))
    };
    assert_eq!(Vec::from_iter(families.iter().filter_map(wrong)), [""; 0]);
}

#[test]
fn leaks_are_found() {
    assert_mostly(&LEAKS, |_, levels| is_leak(course(&levels)));
}

#[test]
fn look_alikes_are_excused() {
    assert_mostly(&HEALTHY, |_, levels| is_excused(course(&levels)));
}

#[test]
fn a_machine_whose_speed_drifts_changes_nothing() {
    let on_drifting_clock = |rng: &mut Rng, levels: Levels| {
        let waves = f64::from(rng.u8(3..9)) * std::f64::consts::TAU;
        judge_on(&levels, |share| share + (share * waves).sin() / waves / 3.0).course
    };
    assert_mostly(&LEAKS, |rng, levels| !is_excused(on_drifting_clock(rng, levels)));
    assert_mostly(&HEALTHY, |rng, levels| !is_leak(on_drifting_clock(rng, levels)));
}

#[test]
fn units_change_nothing() {
    let same = |_: &mut Rng, levels: Levels| {
        let scaled = Vec::from_iter(levels.iter().map(|level| level * 1024.0));
        std::mem::discriminant(&course(&levels)) == std::mem::discriminant(&judge_on(&scaled, |share| share).course)
    };
    assert_mostly(&LEAKS, same);
    assert_mostly(&HEALTHY, same);
}

#[test]
fn a_leak_on_the_line_of_any_look_alike_is_not_excused() {
    assert_mostly(&HEALTHY, |_, levels| {
        let rate = levels.iter().copied().fold(0.0, f64::max) * 4.0 / levels.len() as f64;
        let leak = running(levels.len(), |_, level| level + rate);
        !is_excused(course(&plus(levels, leak)))
    });
}

#[test]
fn a_quiet_is_long_only_beside_the_gaps_before_it() {
    let after = |quiet: usize| {
        let steps = 200 + quiet;
        course(&jumps(steps, &[10.0, 50.0, 140.0, 200.0].map(|step| ((step - 0.5) / steps as f64, 30.0 * MB))))
    };
    assert!(is_leak(after(50)), "{:?}", after(50));
    assert!(matches!(after(160), Course::Unclear { doubt: Doubt::Paused, .. }), "{:?}", after(160));
    assert!(matches!(after(500), Course::LevelledOff { .. }), "{:?}", after(500));
}

#[test]
fn even_jumps_have_not_slowed_wherever_the_middle_falls() {
    for shift in [0.0, 0.02, 0.04, 0.06] {
        let at = [(0.04, 36.0), (0.25, 23.0), (0.48, 36.0), (0.7, 20.0)].map(|(at, size)| (at + shift, size * MB));
        assert!(is_leak(course(&jumps(600, &at))), "{shift}: {:?}", course(&jumps(600, &at)));
    }
    let uneven = [(0.04, 34.0), (0.36, 34.0), (0.47, 36.0), (0.7, 22.0)].map(|(at, size)| (at, size * MB));
    assert!(is_leak(course(&jumps(600, &uneven))), "{:?}", course(&jumps(600, &uneven)));
    let one_left = [(0.08, 48.0), (0.42, 70.0), (0.66, 18.0)].map(|(at, size)| (at, size * MB));
    assert!(!is_excused(course(&jumps(600, &one_left))), "{:?}", course(&jumps(600, &one_left)));
    let shrinking = [(0.04, 60.0), (0.25, 40.0), (0.48, 25.0), (0.7, 16.0)].map(|(at, size)| (at, size * MB));
    assert!(!is_leak(course(&jumps(600, &shrinking))));
}

#[test]
fn a_pool_that_grows_in_steps_and_shrinks_between_them_is_not_excused() {
    let late_top = [(0, 18), (6, 78), (27, 54), (28, 54), (29, 77), (54, 77), (57, 137), (77, 113), (80, 161)];
    let late_top = Vec::from_iter(late_top.into_iter().chain([(103, 133), (104, 149), (117, 135)]));
    let few_bottoms = [(0, 0), (16, 2), (18, 30), (26, 30), (28, 88), (50, 65), (52, 122), (78, 96), (99, 96)];
    let few_bottoms = Vec::from_iter(few_bottoms.into_iter().chain([(100, 116), (117, 116)]));
    let between = |pair: &[(usize, i32)]| {
        let (steps, from, to) = (5 * (pair[1].0 - pair[0].0), f64::from(pair[0].1), f64::from(pair[1].1));
        Vec::from_iter((0..steps).map(|step| (from + (to - from) * step as f64 / steps as f64) * MB))
    };
    for turns in [&late_top[..], &few_bottoms] {
        let levels = Vec::from_iter(turns.windows(2).flat_map(between));
        assert!(!is_excused(course(&levels)), "{turns:?}: {:?}", course(&levels));
    }
}

#[test]
fn a_jump_too_late_for_any_floor_still_shows_that_growth_has_not_slowed() {
    let at = [(0.18, 8.0), (0.35, 11.0), (0.57, 23.0), (0.72, 9.0), (0.997, 16.0)].map(|(at, size)| (at, size * MB));
    assert!(is_leak(course(&jumps(600, &at))), "{:?}", course(&jumps(600, &at)));
}

#[test]
fn a_few_small_rises_in_the_last_quarter_do_not_show_that_growth_has_slowed() {
    let sizes = [7, 5, 5, 7, 7, 7, 7, 7, 13, 3, 8, 7, 5, 8, 6, 8, 8, 1, 7, 3];
    let early = sizes.iter().zip(0..).map(|(&size, n)| (0.01 + f64::from(n) * 0.037, f64::from(size) * MB));
    let late = [(0.78, 2.0), (0.85, 1.0), (0.93, 4.0), (0.97, 5.0)].map(|(at, size)| (at, size * MB));
    let course = course(&jumps(1200, &Vec::from_iter(early.chain(late))));
    assert!(is_leak(course), "{course:?}");
}

#[test]
fn one_or_two_late_jumps_decide_nothing() {
    for late in [&[(0.97, 50.0 * MB)][..], &[(0.5, 50.0 * MB), (0.85, 50.0 * MB)]] {
        assert!(matches!(course(&jumps(600, late)), Course::Unclear { doubt: Doubt::FewRises(_), .. }), "{late:?}");
    }
    assert!(matches!(course(&jumps(600, &[(0.0, 20.0 * MB), (0.65, 90.0 * MB)])), Course::Jumped { .. }));
}

#[test]
fn one_partial_release_does_not_excuse_growth() {
    for kept in [0.5, 0.7, 0.9] {
        let levels = running(600, |step, level| if step == 360 { level * kept } else { level + MB });
        assert!(!is_excused(course(&levels)), "{kept}: {:?}", course(&levels));
    }
}

#[test]
fn a_spike_does_not_hide_a_slow_leak() {
    let spike = Vec::from_iter((0..600).map(|step| f64::from((180..200).contains(&step)) * 900.0 * MB));
    assert!(is_leak(course(&plus(spike, running(600, |_, level| level + MB / 10.0)))));
}

/// A list's buffer gains 600 bytes a step for 600 steps, and its items `bytes(step)`, of which few are sampled.
fn rate_of_list(rng: &mut Rng, bytes: impl Fn(usize) -> f64) -> Option<f64> {
    const SAMPLE: f64 = MB / 2.0;
    let samples = running(600, |step, count| count + f64::from(rng.f64() < bytes(step) / SAMPLE));
    let point = |step: usize| {
        let (exact, sampled) = ((step / 30 * 30 * 600) as f64, samples[step] * SAMPLE);
        Point { floor: exact + sampled, variance: sampled * SAMPLE, exact }
    };
    let steps = || (0..600).step_by(5);
    let windows = Vec::from_iter(steps().map(|step| Window { x: step as f64, seconds: step as f64 / 10.0 }));
    let points = Vec::from_iter(steps().map(point));
    let floors = Floors { windows: &windows, points: &points, sample_bytes: SAMPLE, ..Floors::default() };
    judge_by_parts(floors).pace().map(|pace| pace.rate)
}

#[test]
fn a_few_samples_count_beside_an_exact_part_that_keeps_rising() {
    let share_over_1_kib = |bytes: fn(usize) -> f64| {
        let is_over = |&seed: &u64| rate_of_list(&mut Rng::with_seed(seed), bytes) > Some(1024.0);
        (0..DRAWS).filter(is_over).count() as f64 / DRAWS as f64
    };
    assert!(share_over_1_kib(|_| 8000.0) > 0.9, "{}", share_over_1_kib(|_| 8000.0));
    assert!(share_over_1_kib(|_| 300.0) < 0.01);
    assert!(share_over_1_kib(|step| if step < 150 { 30_000.0 } else { 0.0 }) < 0.01, "items that stopped coming");
}

#[test]
fn stray_pages_make_no_rhythm_of_one_jump() {
    let windows = Vec::from_iter((0..16).map(|step| Window { x: step as f64, seconds: step as f64 }));
    let level = |step: usize| (step / 4 * 4096) as f64 + if step >= 14 { 6.0 * MB } else { 0.0 };
    let points = Vec::from_iter((0..16).map(|step| Point::exactly(level(step))));
    let judged = judge(Floors { windows: &windows, points: &points, noise: 65536.0, ..Floors::default() });
    assert!(matches!(judged.course, Course::Unclear { doubt: Doubt::FewRises(1), .. }), "{:?}", judged.course);
}

#[test]
fn sampled_growth_on_an_exact_workspace_is_an_estimate() {
    let windows = Vec::from_iter((0..30).map(|step| Window { x: step as f64, seconds: step as f64 }));
    let is_estimated = |variance_each: f64| {
        let point = |step| Point { variance: step * variance_each, ..Point::exactly(9.0 * MB + step * 4096.0) };
        let points = Vec::from_iter(windows.iter().map(|window| point(window.x)));
        judge(Floors { windows: &windows, points: &points, ..Floors::default() }).estimated
    };
    assert!(is_estimated(4096.0 * 4096.0) && !is_estimated(0.0));
}
