//! Accounts for a process's growth. Every site's rise ends up in a finding that is a leak, excused or
//! undecided; those too small for one of their own are judged together, and listed as the rest.

mod arenas;
mod caps;
mod case;
mod fills;
mod finding;
mod recurrence;
mod scattered;
mod sizes;

use super::Rate;
use super::model::{Finding, Kind};
use super::oom::Death;
use crate::growth::series::{Growth, PhaseSeries};
use crate::replay::loops::Loop;
use crate::replay::nests::Nest;
use crate::replay::sites::Sites;
use crate::replay::space_name;
use crate::replay::survey::Process;
pub use case::{Case, Standing};
pub use fills::Fills;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_HARMLESS: usize = 20;
const MAX_LEAKS: usize = 100;

pub struct Audit<'a> {
    pub process: &'a Process,
    /// Its phases are those of `nests`, and then the whole run.
    pub growth: &'a Growth,
    pub nests: &'a [Nest],
    pub loops: &'a [Loop],
    pub sites: &'a Sites<'a>,
    pub max_growth: Option<Rate>,
    /// If it ran out of memory, even a few steps of growth matter.
    pub death: Option<Death<'a>>,
    /// `--from` and `--to`: what came before or after is left out.
    pub is_cut: (bool, bool),
}

/// A phase's floors, with the loops that it stands for.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub series: &'a PhaseSeries,
    /// None for the whole run.
    pub nest: Option<&'a Nest>,
}

impl<'a> Audit<'a> {
    /// The main one first, and the whole run last.
    pub fn stretches(&self) -> impl DoubleEndedIterator<Item = Stretch<'a>> + use<'a> {
        let nests = self.nests;
        self.growth.phases.iter().enumerate().map(move |(index, series)| Stretch { series, nest: nests.get(index) })
    }

    pub fn main(&self) -> Stretch<'a> {
        Stretch { series: &self.growth.phases[0], nest: self.nests.first() }
    }

    pub fn whole_run(&self) -> Stretch<'a> {
        Stretch { series: &self.growth.phases[self.nests.len()], nest: None }
    }

    /// One finding for each site that matters, and one in each space for the rest.
    pub fn findings(&self) -> (Vec<Finding>, Fills) {
        let mut cases = BTreeMap::from_iter(self.growth.sites.keys().filter_map(|&key| Some((key, self.case(key)?))));
        let (joints, lineless) = scattered::judge_together(self, &mut cases);
        let (mut findings, mut rests, mut fills) = (Vec::new(), BTreeMap::new(), Fills::default());
        for (key, case) in cases {
            let finding = self.site_finding(key, &case);
            fills.add(key, &case, finding.as_ref());
            match finding {
                Some(finding) => findings.push(finding),
                None => rests.entry(space_name(key.0)).or_insert_with(Vec::new).push(self.risen(&case)),
            }
        }
        fills::explain_by_neighbours(&mut findings);
        arenas::give_to_held_leak(&mut findings);
        findings.sort_by_key(|finding| Reverse((finding.is_leak, finding.undecided.is_some(), finding.grown_bytes)));
        let leaks = findings.iter().filter(|finding| finding.is_leak).count();
        for unlisted in findings.split_off(findings.len().min(leaks.min(MAX_LEAKS) + MAX_HARMLESS)) {
            rests.entry(Some(unlisted.space)).or_insert_with(Vec::new).push(unlisted.growth_bytes);
        }
        for finding in &mut findings {
            finding.stack = self.sites.stack(finding.main_stack);
        }
        for finding in lineless {
            // Its bytes are those of sites that are listed nowhere else.
            let mut owed = finding.growth_bytes;
            for bytes in rests.get_mut(&Some(finding.space.clone())).into_iter().flatten() {
                let moved = owed.min(*bytes);
                (*bytes, owed) = (*bytes - moved, owed - moved);
            }
            findings.push(finding);
        }
        fills.excuse(self, &mut findings);
        joints.iter().for_each(|joint| joint.reconsider(self, &mut findings));
        findings.extend(rests.into_iter().filter_map(|(space, sizes)| rest(space?, &sizes)));
        (findings, fills)
    }
}

fn rest(space: String, sizes: &[u64]) -> Option<Finding> {
    let bytes = sizes.iter().fold(0, |sum, &bytes| bytes.saturating_add(sum));
    let lines = crate::units::plural(sizes.iter().filter(|&&bytes| bytes > 0).count() as u64, "line");
    (bytes > 0).then(|| Finding {
        estimated: space == "heap",
        space,
        kind: Kind::OneTime,
        is_rest: true,
        what: Some(format!("the rest: {lines}, each too small to list")),
        live_bytes: bytes,
        grown_bytes: bytes,
        growth_bytes: bytes,
        ..Finding::default()
    })
}
