//! From rulings to findings. Each finding is made here, once: nothing changes it afterwards but a baseline's acceptance.

use super::attached::Censuses;
use super::circumstances::{cap, has_cap};
use super::driver::Driver;
use super::model::{Cause, Finding, Holder, Kind, NoLeak, Source};
use super::outline::Outliner;
use super::{advice, apart, fingerprint, fixes, known_causes, objects, resources, statement, undecided, wrappers};
use crate::reconcile::device::DeviceSum;
use crate::replay::clock::Tick;
use crate::replay::family::Family;
use crate::replay::sites::Frame;
use crate::replay::space_name;
use crate::units::{DAY, plural, size};
use crate::verdict::case::{Case, What};
use crate::verdict::cohorts::{Cohort, levels};
use crate::verdict::policy::{Excuse, Judged, Ruling};
use crate::verdict::sizes::LEAK_IN_ALL;
use leakline_trace::{Account, NodeId, Pool, Space, StackId};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_HARMLESS: usize = 20;
const MAX_LEAKS: usize = 100;
/// What is no leak is listed from these sizes: while it grows, and once it has stopped.
const LEAST_LISTED: (f64, f64) = (1024.0, 1024.0 * 1024.0);

/// A finding that still lacks its ruling's fields, its stack and its advice.
pub(super) type Draft = (Ruling, Finding);

pub(super) struct Findings<'a> {
    pub outliner: Outliner<'a>,
    pub attached: Option<&'a Censuses<'a>>,
    pub driver: &'a Driver<'a>,
    pub family: &'a Family<'a>,
    pub judged: &'a [Judged<'a>],
    /// The tick of `--from`, if it was given.
    pub from: Option<Tick>,
    /// The process's index in the report.
    pub index: usize,
    pub lists_all_growth: bool,
}

fn alive(cohorts: impl Iterator<Item = Cohort>, tick: Tick) -> f64 {
    cohorts.filter(|cohort| cohort.is_alive_at(tick)).map(|cohort| cohort.amount.bytes).sum()
}

impl Findings<'_> {
    /// One for each case that is worth listing, and one in each space for the rest. Also gives each space's growth.
    pub fn all(&self, devices: &[DeviceSum]) -> (Vec<Finding>, BTreeMap<String, i64>) {
        let (mut drafts, mut rests, mut risen) = (Vec::new(), BTreeMap::<String, Vec<i64>>::new(), BTreeMap::new());
        let (process, evidence) = (self.outliner.sizes.process, self.outliner.sizes.evidence);
        for space in process.visible_spaces().into_keys() {
            let (name, tick) = (space_name(space).unwrap_or_default(), self.counted_at(space));
            let total = |tick| evidence.totals.get(&(space, tick)).map_or(0, |&bytes| bytes as i64);
            let mut growth = total(tick).wrapping_sub(self.from.map_or(0, total));
            let rise = |account: &Account| {
                let cohorts = || evidence.accounts.get(account).into_iter().flat_map(|lives| lives.by_birth.cohorts());
                (alive(cohorts(), tick) - self.from.map_or(0.0, |from| alive(cohorts(), from))) as i64
            };
            let rest = rests.entry(name.clone()).or_default();
            for account in evidence.accounts.keys().filter(|account| process.space_of(account.pool) == Some(space)) {
                if self.is_start_up(account) {
                    growth = growth.wrapping_sub(rise(account));
                } else if account.pool == Pool::UnsampledArena {
                    rest.push(rise(account));
                }
            }
            for judged in self.judged.iter().filter(|judged| judged.case.subject.space == space) {
                let subject = &judged.case.subject;
                let own = subject
                    .accounts
                    .iter()
                    .filter(|account| !self.is_start_up(account))
                    .map(rise)
                    .fold(0, i64::wrapping_add);
                let own = (own as f64 * subject.share).round() as i64;
                match self.draft(judged) {
                    // What only a gauge shows is not in the space's own total.
                    Some(draft)
                        if subject.accounts.is_empty() && judged.ruling != Ruling::Excused(Excuse::FirstTouch) =>
                    {
                        // What was freed after the space was counted may stay in RSS, and must not count twice.
                        let floor = levels(&subject.by_floor, judged.case.end);
                        let later = floor.get(tick).map_or(0.0, |then| floor[judged.case.end] - then).max(0.0);
                        let later = if judged.ruling == Ruling::Leak { 0 } else { later as u64 };
                        let growth_bytes = draft.grown_bytes.saturating_sub(later) as i64;
                        growth = growth.wrapping_add(growth_bytes);
                        drafts.push((judged.ruling, Finding { growth_bytes, ..draft }));
                    }
                    Some(draft) if judged.ruling == Ruling::Leak => {
                        let parts = apart::by_fix(Finding { growth_bytes: own, ..draft });
                        drafts.extend(parts.into_iter().map(|part| (Ruling::Leak, part)));
                    }
                    Some(draft) => drafts.push((judged.ruling, Finding { growth_bytes: own, ..draft })),
                    None => rest.push(own),
                }
            }
            risen.insert(name, growth);
        }
        let mut drafts = self.driver.gather(drafts);
        drafts.sort_by_key(|(ruling, draft)| {
            Reverse((*ruling == Ruling::Leak, matches!(ruling, Ruling::Undecided(..)), draft.grown_bytes))
        });
        let leaks = drafts.iter().filter(|(ruling, _)| *ruling == Ruling::Leak).count();
        for (ruling, surplus) in drafts.split_off(drafts.len().min(leaks.min(MAX_LEAKS) + MAX_HARMLESS)) {
            match self.lists_all_growth && surplus.bytes_per_second.is_some() {
                true => drafts.push((ruling, surplus)),
                false => rests.entry(surplus.space).or_default().push(surplus.growth_bytes),
            }
        }
        // A leak that was freed as the program ended has only moved into the cache.
        let has_freed_a_leak = |device: &DeviceSum| {
            drafts.iter().any(|(ruling, draft)| {
                *ruling == Ruling::Leak && draft.space == device.name && draft.live_bytes / 2 > device.tensor_bytes
            })
        };
        let caches = Vec::from_iter(
            devices
                .iter()
                .filter(|device| !has_freed_a_leak(device))
                .flat_map(|device| resources::cache(process, device)),
        );
        drafts.extend(caches.into_iter().map(|draft| (Ruling::Excused(Excuse::Reusable), draft)));
        drafts.extend(rests.into_iter().filter_map(|(space, sizes)| rest(space, &sizes)));
        (drafts.into_iter().map(|draft| self.complete(draft)).collect(), risen)
    }

    /// A space's growth is counted where its largest leak was, or else where the main loop ends.
    fn counted_at(&self, space: Space) -> Tick {
        let here =
            self.judged.iter().filter(|judged| judged.ruling == Ruling::Leak && judged.case.subject.space == space);
        let largest = here.map(|judged| &judged.case).max_by_key(|case| case.bytes() as u64);
        largest.map_or(self.outliner.sizes.clock.main().end, |case| case.end)
    }

    /// What imports made, and what was alive before attaching.
    fn is_start_up(&self, account: &Account) -> bool {
        let process = self.outliner.sizes.process;
        process.catalog.is_import(account.stack) || process.is_attached && account.stack == StackId::NONE
    }

    /// The size from which a line that is no leak is listed.
    fn least_listed(&self, case: &Case) -> f64 {
        let sizes = self.outliner.sizes;
        let (catalog, stack) = (&sizes.process.catalog, case.subject.stack);
        let is_outside_steps =
            case.stretch.nest.as_ref().is_none_or(|nest| nest.is_incidental) && sizes.clock.has_loops();
        let is_interpreters =
            catalog.python.is_some() && case.subject.space == Space::Heap && catalog.stack(stack).0 == NodeId::NONE;
        match case.growth {
            _ if catalog.is_import(stack) => f64::INFINITY,
            _ if is_outside_steps || is_interpreters && case.growth.is_none() => LEAK_IN_ALL,
            Some(_) => LEAST_LISTED.0,
            None => LEAST_LISTED.1,
        }
    }

    fn draft(&self, judged: &Judged) -> Option<Finding> {
        let (Judged { case, ruling, circumstances }, outliner) = (judged, self.outliner);
        let mut draft = outliner.figures(case);
        let excuse = if let Ruling::Excused(excuse) = *ruling { Some(excuse) } else { None };
        if let What::Gauge(gauge) = case.subject.what {
            return resources::describe(outliner, self.family, judged, gauge, draft, self.has_a_leaking_line());
        }
        let is_too_small = (draft.grown_bytes as f64) < self.least_listed(case);
        let is_passed = *ruling == Ruling::Stopped || excuse.is_some();
        if is_passed && is_too_small || matches!(excuse, Some(Excuse::ForeignTool)) {
            return None;
        }
        draft.site = case.subject.what.site().map(|site| outliner.sites.frame(site)).unwrap_or_default();
        draft.source = Source::of(outliner.sizes.process, &draft.site);
        draft.holders = outliner.holders(case, &draft);
        if draft.holders.is_empty() && case.growth.is_some() && case.subject.space == Space::Heap {
            let (keeping, censuses) = (outliner.keeping(case), outliner.censuses);
            draft.objects.extend(objects::strays(&draft, &case.subject.accounts, censuses));
            let maker =
                || wrappers::iterator(keeping, &draft, censuses).or_else(|| wrappers::receiver(keeping, &draft));
            draft.holders = Vec::from_iter(draft.objects.is_empty().then(maker).flatten());
        }
        // Where two owners share a line, each has a finding of its own.
        if circumstances.is_shared {
            draft.holders.retain(|holder| has_cap(holder) == circumstances.cap.is_some());
        }
        self.attached.inspect(|attached| attached.add_earlier_bytes(&mut draft));
        draft.padding_bytes = self.driver.padding_of(case, self.judged);
        let limit = || cap(&draft, case.growth.is_some()).map(|(limit, _)| limit);
        let (kind, limit) = match excuse {
            _ if *ruling == Ruling::Leak && case.subject.what == What::Sum(None) => (Kind::Unexplained, None),
            _ if *ruling == Ruling::Leak => (Kind::Leak, limit().filter(|_| !circumstances.is_shared)),
            Some(Excuse::Capped) => (Kind::Bounded, circumstances.cap),
            Some(Excuse::KnownCause) => (Kind::Bounded, circumstances.known_limit),
            Some(Excuse::ReplacesOlder) => (Kind::Bounded, limit()),
            Some(Excuse::SetUp) if draft.kind == Kind::Minor => (Kind::LevelsOff, None),
            _ if draft.kind == Kind::LevelsOff && limit().is_some() => (Kind::Bounded, limit()),
            _ => (draft.kind, None),
        };
        let goes_on = !matches!(excuse, Some(Excuse::SetUp | Excuse::ReplacesOlder));
        let at_end = (excuse == Some(Excuse::SetUp) && case.growth.is_some()).then(|| case.last_rise());
        Some(Finding {
            kind,
            limit_bytes: limit.map(|bytes| bytes as u64),
            what: match circumstances.cap.filter(|_| *ruling == Ruling::Leak) {
                Some(_) => Some(format!(
                    "its container has a cap, but will hold {} when full, and there is no room for that",
                    size(self.size_when_full(&draft, judged) as u64)
                )),
                None => (case.subject.what == What::Sum(None))
                    .then(|| "spread over many lines, none of which grows much".to_owned()),
            },
            advice: self.explanation(judged).map(str::to_owned),
            bytes_per_step: draft.bytes_per_step.filter(|_| goes_on),
            bytes_per_second: draft.bytes_per_second.filter(|_| goes_on),
            at_step: draft.at_step.filter(|_| at_end.is_none()),
            at_seconds: at_end.map(|tick| outliner.sizes.clock.seconds(tick)).or(draft.at_seconds),
            ..draft
        })
    }

    /// On the host.
    fn has_a_leaking_line(&self) -> bool {
        let leaks = self.judged.iter().filter(|own| own.ruling == Ruling::Leak).map(|own| &own.case.subject);
        leaks.filter(|subject| !subject.space.is_device()).any(|subject| subject.what.site().is_some())
    }

    /// Several lines may fill one container, each with a part of every item.
    fn size_when_full(&self, draft: &Finding, own: &Judged) -> f64 {
        let keeper = |holders: &[Holder]| holders.first().map(|holder| holder.kept_in().to_owned());
        let fills_it_too = |other: &&Judged| {
            let case = &other.case;
            case.subject.space == own.case.subject.space
                && other.circumstances.cap.is_some()
                && !draft.holders.is_empty()
                && !std::ptr::eq(*other, own)
                && keeper(&self.outliner.holders(case, &self.outliner.figures(case))) == keeper(&draft.holders)
        };
        self.judged.iter().filter(fills_it_too).chain([own]).filter_map(|each| each.circumstances.cap).sum()
    }

    /// What a line of advice has to say in place of the usual.
    fn explanation(&self, judged: &Judged) -> Option<&'static str> {
        Some(match judged.ruling {
            Ruling::Leak if judged.case.subject.what == What::Sum(None) => {
                "each line leaks a little: look for one container that keeps results from all of them"
            }
            Ruling::Leak if judged.circumstances.cap.is_some() => "lower the cap, or keep less in each item",
            Ruling::Excused(Excuse::ReplacesOlder) if judged.circumstances.holds_no_more => {
                "it only replaces what was there before"
            }
            Ruling::Excused(Excuse::Companion) if judged.circumstances.is_drivers => {
                "the CUDA driver's bookkeeping for other memory that grows; freed together with that"
            }
            Ruling::Excused(Excuse::Companion) => {
                "bookkeeping for other memory that is kept, such as tensors; freed together with that"
            }
            _ => return None,
        })
    }

    fn complete(&self, (ruling, draft): Draft) -> Finding {
        let mut finding = Finding {
            pid: self.outliner.sizes.process.header.pid,
            process: self.index,
            is_leak: ruling == Ruling::Leak,
            excuse: match ruling {
                Ruling::Stopped => Some(NoLeak::Stopped),
                Ruling::Excused(excuse) => Some(NoLeak::Excused(excuse)),
                Ruling::Leak | Ruling::Undecided(..) => None,
            },
            undecided: if let Ruling::Undecided(doubt, bytes) = ruling {
                Some(undecided::of_doubt(doubt, bytes))
            } else {
                None
            },
            bytes_per_day: draft.bytes_per_second.map(|rate| rate.saturating_mul(DAY as u64)),
            stack: [draft.stack.clone(), self.outliner.sites.stack(draft.main_stack)].concat(),
            in_background: self.outliner.sites.caller_of(draft.main_stack).is_some(),
            ..draft
        };
        name_stripped_call(&mut finding);
        let follows_a_leak = finding.kind == Kind::Fragmentation && finding.pool.is_some() && self.has_a_leaking_line();
        finding.known_cause = known_causes::of(&finding).filter(|_| !finding.is_rest && !follows_a_leak);
        let known = finding.known_cause.as_ref().map(|cause| cause.advice.clone());
        let holder = finding.holders.first().filter(|holder| finding.kind == Kind::Leak || holder.cause == Cause::Hook);
        let fix = holder.map(|holder| fixes::of(&finding, holder, self.outliner.censuses));
        let (advice, edit, object) = fix.map_or_else(Default::default, |fix| (Some(fix.advice), fix.edit, fix.object));
        if finding.objects.is_empty() {
            let counted = finding.counted.map(|kind| vec![objects::each_block(kind, &finding)]);
            finding.objects = counted.unwrap_or_else(|| objects::gained(&finding, object));
        }
        finding.edit = edit.filter(|_| known.is_none());
        finding.advice = known
            .or(finding.advice.take())
            .or(advice)
            .or_else(|| advice::for_finding(&finding, self.outliner.sizes.process, self.outliner.censuses));
        finding.fingerprint = fingerprint::of(&finding);
        finding
    }
}

/// An extension may have no symbols. The function by which a line enters it is then named as the line calls it.
fn name_stripped_call(finding: &mut Finding) {
    let python =
        finding.stack.iter().position(|frame| frame.module.is_none()).filter(|&at| finding.stack[at] == finding.site);
    let is_extensions = |frame: &&mut Frame| {
        frame.module.as_ref().is_some_and(|name| !name.starts_with("libpython") && !name.starts_with("python"))
    };
    let entry = finding.stack[..python.unwrap_or(0)].iter_mut().rfind(is_extensions);
    let name = finding.source.as_ref().and_then(|source| statement::only_call(&source.text));
    if let Some((entry, name)) =
        entry.filter(|frame| frame.function.as_ref().is_some_and(|own| own.contains("+0x"))).zip(name)
    {
        entry.function = Some(name);
    }
}

fn rest(space: String, sizes: &[i64]) -> Option<Draft> {
    let growth_bytes = sizes.iter().fold(0, |sum, &bytes| bytes.wrapping_add(sum));
    let (lines, bytes) =
        (plural(sizes.iter().filter(|&&bytes| bytes != 0).count() as u64, "line"), growth_bytes.max(0) as u64);
    let finding = Finding {
        estimated: space == "heap",
        space,
        kind: Kind::OneTime,
        is_rest: true,
        what: Some(format!("the rest: {lines} that were there before the loop, or are too small to list")),
        live_bytes: bytes,
        grown_bytes: bytes,
        growth_bytes,
        ..Finding::default()
    };
    (growth_bytes != 0).then_some((Ruling::Excused(Excuse::TooSmall), finding))
}
