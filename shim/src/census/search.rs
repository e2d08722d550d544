//! How far a census searches. Its unsafe functions need what `census::take` does.

use super::graph::{Graph, NodeId};
use super::roots::{Root, Tier};
use super::targets::Targets;
use super::{
    Scope, caps, holders, keepers, model, namespaces, number, owners, paths, strays, temporaries, unnamed, unreachable,
};
use crate::cpython::api::Api;
use crate::cpython::object::Object;
use crate::cpython::{Helper, collector};
use crate::recorder::{self, attention::WIDE_SEARCH_BYTES, censuses::Findings};
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::headroom;
use leakline_trace::owners::Strays;
use leakline_trace::training::{Model, Occasion};
use leakline_trace::{Bytes, Census};

/// The walk gets this much processor time, and the naming of what it found half as much. On the
/// wall clock, a busy machine would change the answer.
const WALK_TIME: u64 = 600 * MILLISECOND;
/// A search of the libraries too is rare, and those of a training job have half a million objects.
const WIDE_WALK_TIME: u64 = 2 * WALK_TIME;
/// Listing a larger heap's objects would take longer than the census may.
const MAX_LISTED_BLOCKS: i64 = 5_000_000;

/// From so many tensors of one account, their holder is estimated. Nobody has asked for a census of growth, so it must be brief.
const CROWD_IN_GROWTH: u64 = 4096;
const CROWD: u64 = 100_000;
/// A longer container is searched for growth only if that is not found elsewhere.
const DATASET: usize = 32_768;

unsafe fn begin(api: &'static Api, time: u64, least_crowd: u64) -> Option<Graph> {
    let targets =
        recorder::with(|recorder| (!headroom::is_tight()).then(|| Targets::of(&recorder.ledger, least_crowd)))??;
    // SAFETY: the caller's promise.
    Some(unsafe { Graph::new(api, targets, time) })
}

fn describe_model(graph: &mut Graph, roots: &[Root], occasion: Occasion) -> Option<Model> {
    let peak_times = recorder::with(|recorder| recorder.ledger.accounts.peak_times())?;
    model::describe(graph, roots, occasion, &peak_times)
}

/// `strays` are given if every object was searched. Also gives the time spent on reading code, which later censuses will not have to.
fn conclude(mut graph: Graph, mut roots: Vec<Root>, scope: Scope, strays: Option<Vec<Strays>>) -> (Findings, u64) {
    graph.deadline = clock::on_this_thread() + graph.walk_time / 2;
    let wanted = graph.wanted();
    roots.splice(..0, namespaces::classes(&graph, &wanted));
    let mut paths = paths::walk(&mut graph, &roots, wanted);
    if strays.is_some() {
        unnamed::remember(&graph, &paths);
    }
    let chosen = holders::choose(&paths);
    graph.deadline = clock::on_this_thread() + graph.walk_time / 4;
    caps::find(&mut graph, &mut paths, &chosen);
    let holders = chosen.iter().map(|&id| holders::describe(&graph, &paths, id)).collect();
    let births = chosen.iter().flat_map(|&id| paths.get(id).claim_births()).collect();
    let census = Census { partial: graph.partial || graph.is_sampled, holders, ..Census::default() };
    graph.deadline = clock::on_this_thread() + graph.walk_time / 4;
    let keepers = keepers::find(&mut graph, &paths, &chosen);
    graph.deadline = clock::on_this_thread() + graph.walk_time / 4;
    let owners = owners::find(&mut graph, &paths, &roots);
    let model = (scope != Scope::Growth).then(|| describe_model(&mut graph, &roots, Occasion::Census)).flatten();
    let reading_time = graph.vocabulary.reading_time();
    (Findings { census, births, keepers, owners, strays, model, own_files: graph.own_files }, reading_time)
}

/// Follows the very long containers that have grown since the last census, then new ones, then the rest. A
/// search for growth stops as soon as all that grows has an owner.
fn expand_long_containers(graph: &mut Graph, scope: Scope) {
    let measure = |graph: &Graph, id: NodeId| (graph.nodes[id as usize].address.0, graph.length(id).unwrap_or(0));
    let lengths = graph.postponed.iter().map(|&id| measure(graph, id)).collect();
    let before = recorder::with(|recorder| std::mem::replace(&mut recorder.attention.long_containers, lengths));
    let has_grown = |graph: &Graph, id| {
        let (address, length) = measure(graph, id);
        Some(length > *before.as_ref()?.get(&address)?)
    };
    let is_explained = |graph: &Graph, least: Bytes| {
        let unowned = graph.unexplained_accounts();
        recorder::with(|recorder| !recorder.attention.any_climbs(&unowned, least)) == Some(true)
    };
    graph.expand_postponed(|graph, id| has_grown(graph, id) == Some(true) && graph.length(id) < Some(DATASET));
    for state in [Some(true), None, Some(false)] {
        if graph.postponed.is_empty() || scope == Scope::Growth && is_explained(graph, 0) {
            break;
        }
        graph.expand_postponed(|graph, id| has_grown(graph, id) == state);
    }
    if scope != Scope::Growth {
        graph.is_sampled |= !graph.estimates.is_empty();
    } else {
        while !graph.estimates.is_empty() && !is_explained(graph, WIDE_SEARCH_BYTES) {
            graph.replace_shortest_estimate();
        }
    }
    graph.drop_postponed();
}

/// Also gives the processor time that another census of `scope` would not take.
pub unsafe fn for_holders(api: &'static Api, scope: Scope) -> Option<(Findings, u64)> {
    if !matches!(scope, Scope::Own | Scope::Growth) {
        // SAFETY: the caller's promise.
        let own = (scope == Scope::Mark).then(|| unsafe { without_libraries(api) }).flatten();
        // SAFETY: as above.
        return Some((own.or_else(|| unsafe { everywhere(api, scope) })?, 0));
    }
    // SAFETY: the caller's promise.
    let mut graph = unsafe { begin(api, WALK_TIME, if scope == Scope::Growth { CROWD_IN_GROWTH } else { CROWD }) }
        .filter(|graph| graph.targets.are_worth_a_search())?;
    let mut roots = namespaces::find(&mut graph, &[Tier::User, Tier::LibraryFrame]);
    roots.extend(temporaries::of_comprehensions(&mut graph));
    if scope == Scope::Growth {
        roots.extend(unnamed::still_growing(&mut graph));
    }
    expand_long_containers(&mut graph, scope);
    let unowned = graph.unexplained_accounts();
    let of_objects = graph.targets.all.iter().filter(|target| target.is_object).map(|target| target.account).collect();
    let end = (scope == Scope::Own).then(clock::now);
    if recorder::with(|recorder| recorder.attention.wants_wider_search(&unowned, &of_objects, end)) != Some(true) {
        return Some(conclude(graph, roots, scope, None));
    }
    let start = clock::on_this_thread();
    drop(graph);
    // SAFETY: the caller's promise.
    let found = unsafe { everywhere(api, scope) }?;
    if found.census.partial {
        recorder::with(|recorder| recorder.attention.wide_search_fell_short());
    }
    Some((found, clock::on_this_thread() - start))
}

/// None if the libraries, or objects that no name reaches, may have a part in the memory.
unsafe fn without_libraries(api: &'static Api) -> Option<Findings> {
    // SAFETY: the caller's promise.
    let mut graph = unsafe { begin(api, WALK_TIME, CROWD) }?;
    let roots = namespaces::find(&mut graph, &[Tier::User, Tier::LibraryFrame]);
    // Without a crowd every item is read, which must not be done twice.
    let items: usize = graph.postponed.iter().filter_map(|&id| graph.length(id)).sum();
    if graph.targets.crowds.is_empty() && items > DATASET || graph.may_share_with_others(&roots) {
        return None;
    }
    expand_long_containers(&mut graph, Scope::Mark);
    let has_told_all = !graph.partial && graph.owns_nearly_all() && !graph.may_share_with_others(&roots);
    has_told_all.then(|| conclude(graph, roots, Scope::Mark, None).0)
}

unsafe fn everywhere(api: &'static Api, scope: Scope) -> Option<Findings> {
    // SAFETY: the caller's promise.
    let mut graph = unsafe { begin(api, WIDE_WALK_TIME, CROWD) }?;
    graph.targets.adopted = (scope == Scope::Adoption).then(Vec::new);
    let mut roots = namespaces::find(&mut graph, &[Tier::User, Tier::LibraryFrame, Tier::LibraryModule]);
    expand_long_containers(&mut graph, Scope::Everything);
    // SAFETY: as above.
    let listed = unsafe {
        let can_list = !graph.partial
            && !graph.is_sampled
            && !headroom::is_tight()
            && number(api, Helper::CountBlocks) < MAX_LISTED_BLOCKS;
        can_list.then(|| collector::objects()).flatten()
    };
    graph.partial |= listed.is_none();
    if let Some(listed) = listed {
        roots.extend(unreachable::find(&mut graph, &listed));
    }
    if let Some(mut adopted) = graph.targets.adopted.take() {
        recorder::with(|recorder| recorder.adopt(&mut adopted));
    }
    let strays = (!graph.partial && !graph.is_sampled).then(|| strays::find(&mut graph));
    Some(conclude(graph, roots, scope, strays).0)
}

/// No model lies in a container of thousands of items, so those are left out.
pub unsafe fn for_model(api: &'static Api, occasion: Occasion, outputs: Object) -> Option<Model> {
    // SAFETY: the caller's promise.
    let mut graph = unsafe { begin(api, WALK_TIME, CROWD_IN_GROWTH) }?;
    let roots = namespaces::find(&mut graph, &[Tier::User, Tier::LibraryFrame]);
    if let Some(outputs) = outputs.non_null() {
        graph.add(outputs);
        graph.expand();
    }
    describe_model(&mut graph, &roots, occasion)
}
