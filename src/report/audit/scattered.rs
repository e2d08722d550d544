//! Growth that no one site shows: spread thinly over many, or passed from one to another.

use super::{Audit, Case, Standing, Stretch};
use crate::growth::judge::Course;
use crate::growth::series::{Point, SiteKey, Subject, Total};
use crate::replay::space_name;
use crate::report::model::{Finding, Kind};
use crate::thresholds::{FAR, LEAST_STEPS, MANY, MIB, SIDE_EFFECT, SIGNIFICANCE};
use leakline_trace::Space;
use std::collections::BTreeMap;

type Cases<'a> = BTreeMap<SiteKey, Case<'a>>;

/// A sum, and how much of its growth each site is suspected of.
struct Sum {
    points: Vec<Point>,
    suspects: Vec<(SiteKey, f64)>,
}

/// Sites that are leaks only together, each with its share of their sum.
pub struct Joint<'a>(Vec<(SiteKey, Case<'a>)>);

/// Makes leaks of the sites that are to blame. Returns them, and the growth for which there is none.
pub fn judge_together<'a>(audit: &Audit<'a>, cases: &mut Cases<'a>) -> (Vec<Joint<'a>>, Vec<Finding>) {
    let (mut joints, mut lineless) = (Vec::new(), BTreeMap::new());
    for stretch in audit.stretches() {
        for space in audit.process.visible_spaces().into_keys() {
            let sums = [thin(audit, stretch, space, cases), passed_on(stretch, space)];
            for sum in sums.into_iter().flatten() {
                if let Some(finding) = blame(audit, stretch, space, sum, cases, &mut joints) {
                    lineless.entry(space).or_insert(finding);
                }
            }
        }
    }
    (joints, lineless.into_values().collect())
}

impl Joint<'_> {
    /// Once some of them are excused, the others are leaks only if their own sum is one, or their holder has one.
    pub fn reconsider(&self, audit: &Audit, findings: &mut [Finding]) {
        let position = |(space, site): SiteKey| {
            let (space, site) = (space_name(space)?, audit.sites.frame(site));
            findings.iter().position(|finding| finding.space == space && finding.site == site && !finding.is_rest)
        };
        let members = self.0.iter().map(|&(key, case)| (key, case, position(key)));
        let left = Vec::from_iter(members.filter(|(.., index)| index.is_none_or(|index| findings[index].is_leak)));
        let leader = left.iter().max_by(|a, b| a.1.judgement.growth.total_cmp(&b.1.judgement.growth));
        let Some(&(key, case, _)) = leader.filter(|_| left.len() < self.0.len()) else { return };
        let growth: f64 = left.iter().map(|(_, case, _)| case.judgement.growth).sum();
        if audit.standing(&scaled(case, growth / case.judgement.growth), key.0, Some(key)) == Standing::Leak {
            return;
        }
        let left = Vec::from_iter(left.into_iter().filter_map(|(.., index)| index));
        let keeper = |finding: &Finding| Some(finding.holders.first()?.kept_in().to_owned());
        let others = findings.iter().enumerate().filter(|(index, other)| other.is_leak && !left.contains(index));
        let leaking = Vec::from_iter(others.filter_map(|(_, other)| keeper(other)));
        for index in left {
            if keeper(&findings[index]).is_none_or(|keeper| !leaking.contains(&keeper)) {
                (findings[index].kind, findings[index].is_leak) = (Kind::Minor, false);
            }
        }
    }
}

fn scaled(mut case: Case, factor: f64) -> Case {
    if let Course::Rising(pace) = &mut case.judgement.course {
        (pace.rate, pace.per_second) = (pace.rate * factor, pace.per_second * factor);
    }
    let growth = case.judgement.growth * factor;
    (case.judgement.growth, case.judgement.reached, case.initial) = (growth, growth, 0.0);
    case
}

fn blame<'a>(
    audit: &Audit<'a>,
    stretch: Stretch<'a>,
    space: Space,
    sum: Sum,
    cases: &mut Cases<'a>,
    joints: &mut Vec<Joint<'a>>,
) -> Option<Finding> {
    let mut together = Case::new(stretch, stretch.judge(&sum.points));
    let (pace, growth) = (together.judgement.pace().filter(|pace| pace.rises >= MANY)?, together.judgement.growth);
    let leaks = cases.values().filter(|case| case.standing == Standing::Leak);
    let fastest = leaks.filter_map(|case| case.judgement.pace()).map(|pace| pace.per_second).fold(0.0, f64::max);
    let leader = sum.suspects.iter().max_by(|a, b| a.1.total_cmp(&b.1)).copied();
    together.standing = audit.standing(&together, space, leader.map(|leader| leader.0));
    if together.standing != Standing::Leak || pace.per_second < fastest * SIDE_EFFECT {
        return None;
    }
    let Some((_, largest)) = leader.filter(|leader| leader.1 * FAR * MANY as f64 >= growth) else {
        let what = Some("spread over many lines, none of which grows much".to_owned());
        let finding = audit.outline(&together, &sum.points).filter(|_| fastest == 0.0 || stretch.nest.is_some())?;
        let advice = Some("each line keeps a little: look for one container that gains something from all".to_owned());
        let (space, kind) = (space_name(space)?, Kind::Unexplained);
        return Some(Finding { space, kind, is_leak: true, what, advice, ..finding });
    };
    let blamed = Vec::from_iter(sum.suspects.into_iter().filter(|suspect| suspect.1 * FAR >= largest));
    let total: f64 = blamed.iter().map(|suspect| suspect.1).sum();
    let is_new = |(key, _): &(SiteKey, f64)| cases.get(key).is_none_or(|known| known.standing != Standing::Leak);
    let shares = blamed.into_iter().filter(is_new).map(|(key, suspected)| (key, scaled(together, suspected / total)));
    let joint = Joint(shares.collect());
    cases.extend(joint.0.iter().copied());
    joints.push(joint);
    None
}

/// The sites that are excused only by being small, or by each having risen but once.
fn thin(audit: &Audit, stretch: Stretch, space: Space, cases: &Cases) -> Option<Sum> {
    // What lies in a well-counted step is summed there. The whole run would add only its warm-up, such as compiling.
    let is_outside_steps = |key: &SiteKey, Case { stretch, judgement, .. }: &Case| {
        stretch.nest.is_none_or(|nest| {
            let is_counted = stretch.series.steps() >= Some(LEAST_STEPS) && !stretch.is_coarse() && !nest.is_incidental;
            let is_in_step = nest.step_contains(&audit.process.catalog, audit.growth.sites[key].latest);
            judgement.pace().is_none() && !(is_counted && is_in_step)
        })
    };
    let is_open = |(key, case): &(&SiteKey, &Case)| {
        key.0 == space
            && case.standing == Standing::Excused
            && (stretch.nest.is_some() || is_outside_steps(key, case) && audit.can_recur(**key))
    };
    let rise = |key: &SiteKey| {
        let floors = || stretch.points(*key).iter().map(|point| point.floor);
        floors().fold(0.0, f64::max) - floors().reduce(f64::min).unwrap_or(0.0)
    };
    let open = Vec::from_iter(cases.iter().filter(is_open).map(|(key, case)| (*key, case.judgement.course, rise(key))));
    let is_jump = |course: Course| matches!(course, Course::Jumped { .. } | Course::Unclear { .. });
    let jumps: f64 = open.iter().filter(|site| is_jump(site.1)).map(|site| site.2).sum();
    let is_member = |&&(_, course, rise): &&(SiteKey, Course, f64)| match course {
        Course::Faint | Course::Rising(_) => rise > 0.0,
        course if is_jump(course) => rise > 0.0 && (rise < MIB || rise * MANY as f64 <= jumps),
        _ => rise > 0.0 && rise < MIB,
    };
    let mut sum = Sum { points: vec![Point::default(); stretch.series.windows.len()], suspects: Vec::new() };
    for &(key, ..) in open.iter().filter(is_member) {
        let points = stretch.points(key);
        for (sum, point) in sum.points.iter_mut().zip(points) {
            *sum = Point { floor: sum.floor + point.floor, variance: sum.variance + point.variance, exact: 0.0 };
        }
        let (early, late) = (points[points.len() / 4], points[points.len() * 11 / 12]);
        let chance = SIGNIFICANCE / 2.0 * (late.variance - early.variance).abs().sqrt();
        sum.suspects.push((key, (late.floor - early.floor - chance).max(0.0)));
    }
    (sum.suspects.len() > 1).then_some(sum)
}

/// What a space's floor has beyond the floors of its sites: a value that two lines rebuild in turn is in neither's.
fn passed_on(stretch: Stretch, space: Space) -> Option<Sum> {
    let mut points = stretch.series.totals.get(&Total::Space(space))?.clone();
    let is_here = |(subject, _): &(&Subject, _)| matches!(subject, Subject::Site(own, _) if *own == space);
    for (_, floors) in stretch.series.floors.iter().filter(is_here) {
        points.iter_mut().zip(floors).for_each(|(rest, site)| rest.floor = (rest.floor - site.floor).max(0.0));
    }
    if space == Space::Heap {
        points.iter_mut().for_each(|point| point.variance = point.floor * stretch.series.sample_bytes as f64);
    }
    let above_floor =
        |&key: &SiteKey| (key, stretch.edges(key).closing - stretch.points(key).last().map_or(0.0, |last| last.floor));
    let mut suspects = Vec::from_iter(stretch.series.edges.keys().filter(|key| key.0 == space).map(above_floor));
    suspects.sort_by_key(|suspect| suspect.0);
    Some(Sum { points, suspects })
}
