//! What the driver keeps beside blocks and objects grows along with them. It is no leak of its own: it is
//! moved to the line that makes them.

use super::model::{Finding, Kind, Source};
use crate::reconcile::device::DeviceSum;
use crate::reconcile::piles::{Pile, Tallies, Thing};
use crate::replay::sites::Sites;
use crate::replay::space_name;
use crate::replay::survey::Process;
use crate::units::count;
use leakline_trace::{Handle, Space};

/// Returns warnings about objects whose size nothing shows.
pub fn attribute(process: &Process, devices: &[DeviceSum], findings: &mut Vec<Finding>, sites: &Sites) -> Vec<String> {
    let is_blind = devices.iter().any(|device| device.context_bytes.is_none());
    let is_blind = is_blind && process.spaces.contains_key(&Space::Handles);
    if !is_blind
        && !findings.iter().any(|finding| finding.is_leak && (has_no_line(finding) || is_drivers_heap(finding)))
    {
        return Vec::new();
    }
    let sites = &mut sites.clone();
    let tallies = Tallies::read(process, sites);
    let adopter = Adopter { process, tallies: &tallies, sites };
    let (orphans, others) = std::mem::take(findings).into_iter().partition(|it| it.is_leak && has_no_line(it));
    *findings = others;
    for orphan in orphans {
        adopter.place(orphan, findings);
    }
    excuse_drivers_heap(findings);
    if is_blind { adopter.unmeasured(findings) } else { Vec::new() }
}

fn passes_through(finding: &Finding, library: &str) -> bool {
    finding.stack.iter().filter_map(|frame| frame.module.as_ref()).any(|module| module.starts_with(library))
}

/// NCCL allocates on threads of its own, which have no line of the user's.
fn has_no_line(finding: &Finding) -> bool {
    finding.is_on_device() && finding.kind == Kind::Unexplained
        || !finding.site.user && passes_through(finding, "libnccl")
}

fn is_drivers_heap(finding: &Finding) -> bool {
    finding.space == "heap" && passes_through(finding, "libcuda.")
}

/// PyTorch asks for a segment at whichever line finds its cache used up.
fn excuse_drivers_heap(findings: &mut [Finding]) {
    let from_driver = |finding: &&Finding| finding.is_on_device() || finding.space == "pinned";
    let causes = findings.iter().filter(from_driver).filter(|finding| finding.is_leak || finding.kind == Kind::Bounded);
    let causes: Vec<_> = causes.map(|cause| (cause.site.clone(), cause.space.clone())).collect();
    for finding in findings.iter_mut().filter(|finding| finding.is_leak && is_drivers_heap(finding)) {
        let is_segment = passes_through(finding, "libc10_cuda");
        if let Some((_, space)) = causes.iter().find(|(site, _)| is_segment || *site == finding.site) {
            (finding.kind, finding.is_leak) = (Kind::Minor, false);
            finding.advice = Some(format!("the CUDA driver's own records of what grows in {space}; they end with it"));
        }
    }
}

struct Adopter<'a> {
    process: &'a Process,
    tallies: &'a Tallies,
    sites: &'a Sites<'a>,
}

impl Adopter<'_> {
    fn cause_of(&self, orphan: &Finding) -> Option<Pile> {
        let (first, last) = (orphan.floor.first()?.0, orphan.floor.last()?.0);
        let fits = |pile: &Pile| match pile.thing {
            thing if orphan.kind != Kind::Unexplained => thing == Thing::Large(Handle::Communicator),
            Thing::Block(space) if space_name(space).as_ref() != Some(&orphan.space) => false,
            _ => pile.can_take(orphan.grown_bytes),
        };
        self.tallies.piles(orphan.at_seconds.unwrap_or(first)..=last).into_iter().find(fits)
    }

    fn place(&self, orphan: Finding, findings: &mut Vec<Finding>) {
        let Some(pile) = self.cause_of(&orphan) else { return findings.push(orphan) };
        let (site, handle) = (self.sites.frame(pile.site), pile.thing.handle());
        let own = findings.iter().position(|finding| finding.site == site && finding.space == orphan.space);
        match own.map(|index| &mut findings[index]) {
            Some(own) if handle.is_some() && own.is_leak => add(own, &orphan),
            Some(own) if handle.is_none() && (own.is_leak || own.kind == Kind::Bounded) => {
                own.padding_bytes = Some(orphan.grown_bytes);
            }
            _ => findings.push(Finding {
                kind: Kind::Leak,
                source: Source::of(self.process, &site),
                stack: [orphan.stack.clone(), self.sites.stack(pile.stack)].concat(),
                site,
                count: Some(pile.highest),
                objects: handle.map(noun),
                estimated: true,
                advice: Some(handle.map_or(BLOCK_ADVICE, advice).to_owned()),
                ..orphan
            }),
        }
    }

    /// The first half of the run is left out: set-up makes streams and graphs one after another.
    fn unmeasured(&self, findings: &[Finding]) -> Vec<String> {
        let end = self.process.last.time as f64 / 1e9;
        let describe = |pile: Pile| {
            let (site, kind) = (self.sites.frame(pile.site), pile.thing.handle()?);
            let (file, line) = (site.file.as_ref().filter(|_| site.user)?, site.line?);
            findings.iter().all(|finding| !finding.is_leak || finding.site != site).then(|| {
                let (many, noun) = (count(pile.highest), noun(kind));
                format!("{noun}s made at {file}:{line} keep growing in number, to {many}, and NVML does not show what they take")
            })
        };
        self.tallies.piles(end / 2.0..=end).into_iter().filter_map(describe).collect()
    }
}

fn add(own: &mut Finding, other: &Finding) {
    own.live_bytes = own.live_bytes.saturating_add(other.live_bytes);
    own.grown_bytes = own.grown_bytes.saturating_add(other.grown_bytes);
    own.growth_bytes = own.growth_bytes.saturating_add(other.growth_bytes);
    own.bytes_per_step = own.bytes_per_step.map(|rate| rate.saturating_add(other.bytes_per_step.unwrap_or(0)));
    own.bytes_per_second = own.bytes_per_second.map(|rate| rate.saturating_add(other.bytes_per_second.unwrap_or(0)));
}

fn noun(kind: Handle) -> &'static str {
    match kind {
        Handle::Event => "CUDA event",
        Handle::Stream => "CUDA stream",
        Handle::Module => "CUDA module",
        Handle::Graph => "CUDA graph",
        Handle::Communicator => "NCCL communicator",
    }
}

const BLOCK_ADVICE: &str = "free each block that this call returns: however small, it can keep 2 MiB from other use";

fn advice(kind: Handle) -> &'static str {
    match kind {
        Handle::Event => "reuse the events, or keep their elapsed times and let them go",
        Handle::Stream => "make the stream once and reuse it, or destroy each",
        Handle::Module => {
            "load each module once: a kernel that is compiled for every new shape or constant is never unloaded"
        }
        Handle::Graph => "capture each graph once and replay it, or delete those that are out of date",
        Handle::Communicator => {
            "make the communicator once: keep the group from new_group(), or call destroy_process_group()"
        }
    }
}
