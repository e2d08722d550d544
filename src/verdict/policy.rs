//! The only place where growth is called a leak or excused. The excuses are tried in the order in which they stand.

use super::case::{Case, Growth, What, gain};
use super::cohorts::{Cohort, levels};
use super::evidence::{Evidence, Gauge};
use super::sizes::{LEAK_IN_ALL, Sizes};
use super::trend::{Doubt, LEAST_IN_A_TAIL, Trend};
use crate::replay::clock::Tick;
use crate::replay::recurrence::Recurrence;
use leakline_trace::Space;
use serde::Serialize;

/// Growth with no sign that its code runs again may be a start-up or a load, until it has lasted this long.
const LOADING_SECONDS: f64 = 10.0;
/// The heap allowed for each kept tensor. Its Python object, metadata and allocator entry really take about half of
/// this.
const HEAP_PER_TENSOR: f64 = 1536.0;
/// Growth over many lines that is slower than this share of a leak is taken as that leak's side effect: the small
/// objects around its blocks, and the free lists that it empties.
const SIDE_EFFECT: f64 = 0.02;
/// In a healthy loop, malloc's free space can grow by a third of the process before it levels off. That never takes
/// this long.
const SETTLING_SECONDS: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    Leak,
    /// With the bytes in question.
    Undecided(Doubt, f64),
    Stopped,
    Excused(Excuse),
}

/// Why growth that has not stopped is no leak.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Excuse {
    /// It is in someone else's program, which the job ran or was started by.
    ForeignTool,
    /// It came before the work began, or in one call that is not made again.
    SetUp,
    /// Its container has a cap that fits in memory. A forked worker copies no more than it inherited.
    Capped,
    /// New blocks only take the place of older ones.
    ReplacesOlder,
    TooSmall,
    /// It comes with growth that is judged elsewhere, and ends with that.
    Companion,
    AwaitsCollector,
    /// A library's buffer of a known size.
    KnownCause,
    /// RSS rises as memory that was allocated earlier is first written to.
    FirstTouch,
    MallocSettling,
    /// An allocator's cache, which it uses again.
    Reusable,
}

/// What censuses and stacks say of a case.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// What it will come to, if its containers have caps.
    pub cap: Option<f64>,
    /// The forecast says that this growth fills the memory even if nothing else leaks. Then neither a cap nor a small
    /// size excuses it.
    pub exhausts: bool,
    /// The share of it that a growing container without a cap also holds.
    pub uncapped_share: f64,
    /// A container with a cap and one without both hold it, and this case is the share of one of them.
    pub is_shared: bool,
    /// The share of it that something without a cap is seen to hold.
    pub claimed: f64,
    pub is_collectable: bool,
    /// An autograd graph holds it, and no long container does.
    pub is_one_graph: bool,
    /// Its holder has no more than it had before the growth, or before attaching.
    pub holds_no_more: bool,
    pub known_limit: Option<f64>,
    /// It is the driver's padding or records for memory that is judged on its own line.
    pub is_drivers: bool,
    pub is_foreign: bool,
    /// It is the state that an optimizer makes in its first step.
    pub is_optimizers_state: bool,
    pub recurrence: Option<Recurrence>,
}

pub struct Judged<'a> {
    pub case: Case<'a>,
    pub circumstances: Circumstances,
    pub ruling: Ruling,
}

pub struct Policy<'a> {
    pub sizes: Sizes<'a>,
    /// The rulings so far. Tensors are judged first, then the heap, then sums and gauges, because each can be a side
    /// effect of those before it.
    pub earlier: &'a [Judged<'a>],
    /// The cases that are large enough to be leaks, and most of whose growth has no known holder.
    pub unclaimed: &'a [&'a Case<'a>],
}

impl Judged<'_> {
    /// A leak, or a buffer or cache that fills or has filled.
    fn piles_up(&self) -> bool {
        let has_filled =
            self.ruling == Ruling::Stopped && self.case.last_rise() > self.case.stretch.start + LEAST_IN_A_TAIL;
        has_filled
            || matches!(
                self.ruling,
                Ruling::Leak | Ruling::Undecided(..) | Ruling::Excused(Excuse::Capped | Excuse::ReplacesOlder)
            )
    }

    /// The tick by which it had stopped growing, or `Tick::MAX` if it still grows.
    fn full_at(&self) -> Tick {
        if self.case.growth.is_some() { Tick::MAX } else { self.case.last_rise() + 1 }
    }

    /// The blocks that it gained once its stretch had begun.
    fn blocks(&self) -> f64 {
        let gained = self
            .case
            .subject
            .by_floor
            .iter()
            .filter(|own| own.is_alive_at(self.case.end) && own.born > self.case.stretch.start);
        gained.map(|cohort| cohort.amount.blocks).sum()
    }
}

impl Policy<'_> {
    pub fn rule(&self, case: &Case, facts: &Circumstances) -> Ruling {
        let (sizes, on_heap) = (self.sizes, case.subject.space == Space::Heap);
        if case.trend == Trend::Stopped {
            return Ruling::Stopped;
        }
        let is_one_call = self.is_one_call(case, facts);
        // In a program without loops, one call that allocates until the end may be the job itself and not its set-up.
        let may_be_the_job = case.growth.is_some() && !sizes.clock.has_loops() && case.bytes() >= LEAK_IN_ALL;
        let is_capped = facts.cap.is_some() || case.subject.what == What::Gauge(Gauge::Copied);
        let excuse = match () {
            _ if facts.is_foreign => Excuse::ForeignTool,
            _ if self.precedes_the_work(case) || facts.is_optimizers_state || is_one_call && !may_be_the_job => {
                Excuse::SetUp
            }
            _ if is_capped && !facts.exhausts => Excuse::Capped,
            _ if facts.holds_no_more || case.evicts || case.stands_still() => Excuse::ReplacesOlder,
            _ if !sizes.matters(case) && !facts.exhausts => Excuse::TooSmall,
            _ if facts.is_drivers || self.is_companion(case, facts) => Excuse::Companion,
            _ if facts.is_collectable && on_heap && case.bytes() < LEAK_IN_ALL && sizes.budget.is_none() => {
                Excuse::AwaitsCollector
            }
            _ if facts.known_limit.is_some_and(|limit| case.bytes() < limit) => Excuse::KnownCause,
            _ if self.is_first_touch(case) && !facts.exhausts => Excuse::FirstTouch,
            _ if self.is_settling(case) => Excuse::MallocSettling,
            _ => {
                return match case.trend {
                    Trend::Unsure { doubt, bytes } => Ruling::Undecided(doubt, bytes),
                    _ if is_one_call => Ruling::Undecided(Doubt::OneCall, case.bytes()),
                    _ => Ruling::Leak,
                };
            }
        };
        Ruling::Excused(excuse)
    }

    /// Whether the growth ended before the real work began: before the main loop, before the model's first call or, for
    /// child processes, before their parent spent most of the time waiting for them.
    fn precedes_the_work(&self, case: &Case) -> bool {
        let (clock, rose) = (self.sizes.clock, case.last_rise());
        let first_call = self.sizes.process.first_model_call.filter(|_| case.stretch.nest.is_none());
        let in_doubt = if let Trend::Unsure { bytes, .. } = case.trend { bytes } else { 0.0 };
        let came_before = gain(&case.subject.by_floor, clock.main().start + 1, case.end) <= in_doubt / 4.0;
        let before_the_loop = std::ptr::eq(case.stretch, clock.main()) && clock.has_loops() && came_before;
        let waited = clock.seconds(clock.whole_run().end) - clock.seconds(rose);
        let waits = case.subject.what == What::Gauge(Gauge::Children) && waited > clock.seconds_of(case.stretch) / 2.0;
        // A reading of the whole process goes on moving a little once the work has begun.
        let slack = if matches!(case.subject.what, What::Gauge(Gauge::Residual)) { case.bytes() / 4.0 } else { 0.0 };
        let is_before = |first: Tick| rose <= first || gain(&case.subject.by_floor, first, case.end) < slack;
        before_the_loop || waits || first_call.is_some_and(|first| is_before(clock.tick_of(first + 1)))
    }

    /// Whether the growth lies outside all loops, and came within one short call that shows no sign of being repeated.
    fn is_one_call(&self, case: &Case, facts: &Circumstances) -> bool {
        let clock = self.sizes.clock;
        let lasted = |growth: Growth| clock.readings[case.end] - clock.readings[growth.since] >= LOADING_SECONDS;
        let recurs = match facts.recurrence {
            None | Some(Recurrence::Again) => true,
            Some(Recurrence::Never) => false,
            Some(Recurrence::InLayers) => !facts.is_one_graph,
            Some(Recurrence::InParameters) => clock.has_loops(),
            Some(Recurrence::Unknown) => self.sizes.process.catalog.python.is_none() || self.sizes.is_sustained(),
        };
        case.stretch.nest.is_none() && !recurs && !case.growth.is_some_and(lasted)
    }

    fn is_companion(&self, case: &Case, facts: &Circumstances) -> bool {
        let leaks = || self.earlier.iter().filter(|other| other.ruling == Ruling::Leak);
        let on_host = |other: &&Judged| !other.case.subject.space.is_device();
        let bytes = |other: &Judged| other.case.bytes();
        let fastest = leaks().filter_map(|leak| leak.case.growth).map(|growth| growth.per_second).fold(0.0, f64::max);
        match case.subject.what {
            What::Sum(_) if case.growth.is_some_and(|growth| growth.per_second < fastest * SIDE_EFFECT) => true,
            What::Line(_) | What::Sum(_) => case.subject.space == Space::Heap && self.are_wrappers(case, facts.claimed),
            // When arenas pile up, the objects in them are sampled. If those samples explain enough, they are the
            // finding.
            What::Gauge(Gauge::Arenas) => {
                let since = case.growth.map_or(0, |growth| growth.since);
                let is_since =
                    |own: &&Cohort| own.amount.variance > 0.0 && own.born >= since && own.is_alive_at(case.end);
                let sampled = self.earlier.iter().flat_map(|other| &other.case.subject.by_floor).filter(is_since);
                sampled.map(|cohort| cohort.amount.bytes).sum::<f64>() >= case.bytes() / 8.0
            }
            // An allocator adds overhead to every block, and leaked blocks fragment its free space. So a leak raises
            // RSS by more than its own bytes.
            What::Gauge(Gauge::Residual | Gauge::KeptBy(_)) => {
                let leaked: f64 = leaks().filter(on_host).map(bytes).sum();
                let capped = self.earlier.iter().filter(|other| other.ruling == Ruling::Excused(Excuse::Capped));
                case.bytes() < 3.0 * leaked + capped.filter(on_host).map(bytes).sum::<f64>() / 4.0
                    || leaked > 0.0
                        && case.subject.what == What::Gauge(Gauge::Residual)
                        && is_fragmentation(self.sizes.evidence, case)
                    || leaks().filter(on_host).any(|leak| {
                        matches!(
                            leak.case.subject.what,
                            What::Gauge(Gauge::Threads | Gauge::Mapped(_) | Gauge::Peak(_))
                        )
                    })
            }
            // Copying or otherwise processing a growing value needs ever more temporary memory, which lifts the peak.
            What::Gauge(Gauge::Peak(space)) => self.earlier.iter().any(|other| {
                let is_beside = other.case.subject.space == space || !space.is_device() && on_host(&other);
                is_beside && other.piles_up() && other.case.growth.is_some() && bytes(other) > case.bytes() / 4.0
            }),
            What::Gauge(_) => false,
        }
    }

    /// Whether this heap growth is only the *wrappers* of kept tensors: their Python objects and metadata, which come
    /// from many lines and have no holder of their own. It is not, if what the tensors cannot explain is a leak by
    /// itself. Heap growth without a holder on the same line as a capped buffer counts as that buffer's wrappers too.
    fn are_wrappers(&self, case: &Case, claimed: f64) -> bool {
        let is_capped = |other: &&Judged| other.ruling == Ruling::Excused(Excuse::Capped);
        let mut on_its_line =
            self.earlier.iter().filter(is_capped).filter(|other| other.case.subject.what == case.subject.what);
        let (allowance, full_at) = self.wrappers_allowance();
        let others = self.unclaimed.iter().copied().filter(|other| !std::ptr::eq(*other, case));
        let (mut grown, mut while_filling) = (0.0, 0.0);
        for (each, unclaimed) in others.map(|other| (other, 1.0)).chain([(case, 1.0 - claimed)]) {
            let levels = levels(&each.subject.by_floor, each.end);
            grown += each.bytes();
            while_filling +=
                each.bytes() * unclaimed * (levels[full_at.min(each.end)] / levels[each.end].max(1.0)).min(1.0);
        }
        let explained = while_filling.min(allowance);
        claimed < 0.5
            && (on_its_line.any(|other| case.bytes() < other.case.bytes())
                || explained > grown / 4.0 && grown - explained < self.sizes.least_leak(Space::Heap))
    }

    /// The most heap that the wrappers of kept tensors can explain, and the tick by which those tensors stopped coming.
    pub fn wrappers_allowance(&self) -> (f64, Tick) {
        let tensors =
            || self.earlier.iter().filter(|other| other.case.subject.space != Space::Heap && other.piles_up());
        (
            tensors().map(Judged::blocks).sum::<f64>() * HEAP_PER_TENSOR,
            tensors().map(Judged::full_at).max().unwrap_or(0),
        )
    }

    /// Whether RSS only catches up with earlier allocations: it is still not above them, and it began far below them.
    fn is_first_touch(&self, case: &Case) -> bool {
        let residual =
            || self.sizes.evidence.readings(Gauge::Residual, case.stretch.start, case.end).map(|reading| reading.1);
        case.subject.what == What::Gauge(Gauge::Residual)
            && residual().last() < Some(LEAK_IN_ALL)
            && residual().any(|level| -level > case.bytes() / 2.0)
    }

    /// Whether malloc's free space has grown too briefly, and by too little, to be called a leak. A buffer that is
    /// filling fragments the heap too, so only the growth after it became full counts.
    fn is_settling(&self, case: &Case) -> bool {
        let (Sizes { clock, evidence, .. }, stretch) = (self.sizes, case.stretch);
        let fills = self.earlier.iter().filter(|other| !other.case.subject.space.is_device() && other.piles_up());
        // What a pool keeps beside a leak is a companion if it is small, and otherwise no passing matter.
        let fills =
            fills.filter(|other| other.ruling != Ruling::Leak || case.subject.what == What::Gauge(Gauge::Residual));
        let full_at =
            fills.filter(|other| other.case.bytes() > LEAK_IN_ALL / 32.0).map(Judged::full_at).max().unwrap_or(0);
        let since = full_at.clamp(stretch.start + (case.end - stretch.start) / 3, case.end);
        let loaded =
            evidence.readings(Gauge::Resident, stretch.start + (case.end - stretch.start) / 10, case.end).next();
        let What::Gauge(gauge) = case.subject.what else { return false };
        is_fragmentation(self.sizes.evidence, case)
            && evidence.rise(gauge, since, case.end) < loaded.map_or(0.0, |reading| reading.1 / 2.0)
            && clock.seconds_of(stretch) < SETTLING_SECONDS
    }
}

/// Whether RSS has risen with the space that malloc, or a library's pool, keeps free.
pub fn is_fragmentation(evidence: &Evidence, case: &Case) -> bool {
    // Reading malloc's free space can be slow, so it may be read only at the end. The range therefore runs to the end.
    let risen = evidence.rise(Gauge::MallocFree, case.stretch.start.saturating_sub(1), Tick::MAX);
    matches!(case.subject.what, What::Gauge(Gauge::KeptBy(_)))
        || case.subject.what == What::Gauge(Gauge::Residual) && risen >= case.bytes() / 2.0
}
