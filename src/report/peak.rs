//! Each space at its peak or at another moment: by role, module and phase, and with what would make it fit.

use super::live::{self, LiveSite};
use super::model::{Identity, PeakSpace, Remedy, RemedyKind, Roles, SCHEMA};
use crate::peak::remedies::{Room, best_first};
use crate::peak::roles::Split;
use crate::peak::training::Training;
use crate::replay::moment::Moment;
use crate::replay::sites::Sites;
use crate::replay::snapshot::{self, Snapshot};
use crate::replay::state::State;
use crate::replay::survey::Process;
use crate::replay::{Trace, space_name};
use crate::units::size;
use anyhow::Result;
use leakline_trace::{Account, Bytes, Space};
use serde::Serialize;

const SITES_LISTED: usize = 5;

#[derive(Serialize)]
pub(crate) struct Peak {
    pub schema: u32,
    pub moment: String,
    pub processes: Vec<PeakProcess>,
}

#[derive(Serialize)]
pub(crate) struct PeakProcess {
    #[serde(flatten)]
    pub identity: Identity,
    /// The moment was folded, and this is the checkpoint before it.
    pub approximate: bool,
    pub spaces: Vec<SpaceWithSites>,
}

#[derive(Serialize)]
pub(crate) struct SpaceWithSites {
    #[serde(flatten)]
    pub contents: PeakSpace,
    /// The largest.
    pub sites: Vec<LiveSite>,
}

/// What a space has to fit in, and the request that it was refused.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub room: Room,
    pub refused: Option<(Account, Bytes)>,
}

/// For a run that died of it, the peak is the moment of the refusal.
pub(crate) fn at(trace: &Trace, moment: &Moment, fit: Option<Bytes>, user_code: &[String]) -> Result<Peak> {
    let describe = |(process, snapshot): (&Process, Snapshot)| {
        let (mut sites, training) = (Sites::new(&process.catalog, &trace.symbols, user_code), Training::read(process));
        let live = live::spaces(process, &snapshot, &mut sites);
        let refusal = Moment::Mark("oom".to_owned(), None);
        let failure = match super::oom::death(process) {
            Some(super::oom::Death::Refused(failure)) if [&Moment::Peak, &refusal].contains(&moment) => Some(failure),
            _ => None,
        };
        let describe_space = |(space, mut live): (Space, live::LiveSpace)| {
            let goal = fit.map(|bytes| Goal { room: Room::Tensors(bytes), refused: None });
            let mut found = contents(&training, space, &snapshot.state, moment, goal, &live.sites)?;
            if let Some(failure) = failure.filter(|failure| failure.account.pool.space() == space)
                && let Some(then) = snapshot::of_process(trace, process, &refusal, |_| false)
            {
                let refused = Some((failure.account, failure.requested));
                let goal = Goal { room: Room::Tensors(fit.unwrap_or(Bytes::MAX)), refused };
                let whole = contents(&training, space, &then.state, &refusal, Some(goal), &live.sites)?;
                (found.needed_bytes, found.needs_at_least) = (whole.needed_bytes, whole.needs_at_least);
                found.remedies = whole.remedies;
            }
            live.sites.truncate(SITES_LISTED);
            Some(SpaceWithSites { contents: found, sites: live.sites })
        };
        let spaces = process.visible_spaces().into_keys().zip(live).filter_map(describe_space).collect();
        PeakProcess { identity: Identity::of(process), approximate: snapshot.approximate, spaces }
    };
    let processes = snapshot::of_trace(trace, moment, |_| false)?.into_iter().map(describe).collect();
    Ok(Peak { schema: SCHEMA, moment: moment.to_string(), processes })
}

pub(super) fn contents(
    training: &Training,
    space: Space,
    state: &State,
    moment: &Moment,
    goal: Option<Goal>,
    sites: &[LiveSite],
) -> Option<PeakSpace> {
    let bytes = sites.iter().fold(0, |sum, site| site.bytes.saturating_add(sum));
    let split = training.split(space, state, moment);
    let refused = goal.and_then(|goal| goal.refused);
    let demand = split.as_ref().and_then(|split| training.demand(split, refused));
    let (phase, roles) =
        split.as_ref().map_or((None, Roles { other: bytes, ..Roles::default() }), |split| (split.phase, split.roles));
    let needed = demand
        .as_ref()
        .map_or(0, |demand| demand.peak())
        .max(bytes.saturating_add(refused.map_or(0, |refused| refused.1)));
    let mut remedies = Vec::new();
    if let Some(Goal { room, .. }) = goal.filter(|goal| !goal.room.holds(needed)) {
        remedies.extend(free_holder(sites, split.as_ref(), needed, room));
        remedies.extend(demand.iter().flat_map(|demand| demand.remedies(space, room)));
        remedies.iter_mut().for_each(|remedy| training.name_switch(remedy, phase));
        best_first(&mut remedies);
    }
    Some(PeakSpace {
        name: space_name(space)?,
        bytes,
        phase,
        roles,
        no_roles: split.is_none().then(|| training.why_no_roles(space)),
        modules: split.as_ref().map_or(Vec::new(), |split| training.modules(split)),
        phase_peaks: training.phase_peaks(space),
        needed_bytes: (demand.is_some() || refused.is_some()).then_some(needed),
        needs_at_least: refused.is_some() && demand.is_none_or(|demand| demand.is_lower_bound),
        available_bytes: goal
            .map(|Goal { room: Room::Tensors(bytes) | Room::Reserved(bytes), .. }| bytes)
            .filter(|&bytes| bytes < Bytes::MAX),
        remedies,
    })
}

/// The name that alone keeps the most of what no step needs. A frame's own variables are the work under way.
fn free_holder(sites: &[LiveSite], split: Option<&Split>, needed: Bytes, room: Room) -> Option<Remedy> {
    let without_role = |site: &LiveSite| match split {
        Some(split) => {
            let own = split.accounts.iter().filter(|(account, _)| site.accounts.contains(account));
            own.fold(0, |sum, (_, roles)| roles.other.saturating_add(sum))
        }
        None => site.bytes,
    };
    let spare = Vec::from_iter(sites.iter().filter(|site| without_role(site) > site.bytes / 2));
    let most = spare.iter().fold(0, |sum, site| site.bytes.saturating_add(sum));
    let holders = spare.iter().flat_map(|site| &site.holders);
    let kept = holders.filter(|holder| holder.container.is_some() || !holder.in_library);
    let freed = kept.filter_map(|holder| {
        Some((holder, holder.frees_bytes.filter(|&bytes| bytes <= most && bytes >= needed / 10)?))
    });
    let (holder, bytes) = freed.max_by_key(|&(_, bytes)| bytes)?;
    let advice = format!("free {}, which alone keeps {}, or move it to the CPU", holder.kept_in(), size(bytes));
    let (peak, target) = (needed - bytes.min(needed), Some(holder.kept_in().to_owned()));
    Some(Remedy { fits: Some(room.holds(peak)), target, ..Remedy::new(RemedyKind::FreeHolder, advice, peak) })
}
