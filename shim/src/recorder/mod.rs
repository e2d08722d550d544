//! From events to records. The writer thread does this work; a thread of the program does it only
//! at a mark, when its ring is full, or when its memory is growing too fast to wait.

pub mod accounts;
pub mod attention;
mod block_map;
mod budget;
pub mod channel;
mod checkpoints;
pub mod event;
mod journal;
pub mod ledger;
mod loops;
mod output;
mod rhythm;
pub mod sampler;
mod source;
pub mod tracked;
pub mod writer;

use crate::gauges::host::HostGauges;
use crate::sys::{self, clock, lock::Lock};
use crate::thread::{self, Thread};
use crate::{config, lifecycle, moments, python, stack};
use event::{Event, Kind, Precision};
use leakline_trace::{ChildEnded, Ending, Header, Nanos, Pool, Record, StackId};
use loops::Turn;
use rhythm::Signature;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

static RECORDER: Lock<Option<Box<Recorder>>> = Lock::new(None);
/// The surplus of exact blocks at which a thread looks at growth itself. It rises, so that a thread
/// whose blocks are freed by another soon stops paying.
static MILESTONE: AtomicI32 = AtomicI32::new(16);

/// What may wait in memory for a stalled disk. Past this the rings fill, and then events are lost.
const MAX_PENDING: usize = 16 << 20;

#[derive(Default)]
pub struct Recorder {
    pub ledger: ledger::Ledger,
    pub journal: journal::Journal,
    pub attention: attention::Attention,
    loops: loops::Loops,
    schedule: checkpoints::Schedule,
    host: HostGauges,
    /// The first reading of both clocks, from which ticks are scaled.
    origin: (u64, Nanos),
    time: Nanos,
    /// Allocation events outside imports, and the allocations that they stand for.
    events: u64,
    work: u64,
    steps: u64,
    counts_early_blocks: bool,
    /// The thread that last allocated, whose frames a census will need.
    pub busy_thread: u32,
}

pub fn open(header: Header) {
    output::open(&header);
    let mut recorder = Box::new(Recorder { origin: (clock::ticks(), clock::now()), ..Recorder::default() });
    recorder.host.forked = header.forked;
    recorder.attention.objects.has_arenas = header.forked && python::is_present();
    // Under a small cap, single blocks would crowd out what a verdict needs.
    recorder.journal.writes_every_block = header.exact && recorder.journal.budget.fits(4 << 20);
    recorder.journal.write(&Record::Header(header));
    recorder.describe_python();
    *RECORDER.lock() = Some(recorder);
}

/// # Safety
/// Only for the one thread of a newly forked child.
pub unsafe fn forget_parent() {
    // SAFETY: the caller's promise.
    unsafe {
        RECORDER.abandon(None);
        output::forget_parent();
    }
    channel::forget_parent();
    writer::WRITER.forget();
    let thread = thread::current();
    thread.random.set(0);
    thread.heap.reset();
}

/// Runs `job` once the recorder has caught up with every event so far.
pub fn with<T>(job: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let mut guard = RECORDER.lock_within(lifecycle::PATIENCE).filter(|_| !lifecycle::is_off())?;
    let recorder = guard.as_mut()?;
    recorder.drain();
    Some(job(recorder))
}

pub fn write(record: Record) {
    with(|recorder| recorder.journal.write(&record));
}

/// Does the writer's work on a thread of the program, unless somebody is at it already.
#[cold]
fn help(thread: &Thread) -> bool {
    let helped = thread.with_room(|| {
        let urge = RECORDER.try_lock()?.as_mut().map(|recorder| recorder.drain_and_look())?;
        moments::consider_census(urge, sys::tid());
        writer::flush_if_absent();
        Some(())
    });
    helped.flatten().is_some()
}

/// Sends an event that has no stack, from outside the shim. Says whether it went.
#[inline(always)]
pub fn send_plain(event: Event) -> bool {
    #[inline(always)]
    fn send(thread: &Thread, event: Event) {
        if event.kind == Kind::Free && event.pool != Pool::Heap {
            thread.surplus.set(thread.surplus.get().saturating_sub(1));
        }
        channel::send(thread, event);
        if thread.exiting.get() {
            channel::leave(thread);
        }
    }
    lifecycle::is_recording()
        && thread::enter(
            #[inline(always)]
            move |thread| send(thread, event),
        )
        .is_some()
}

/// A loop can be over before the writer next wakes, so growth is also noticed by counting.
#[inline(always)]
pub fn send_alloc(thread: &Thread, mut event: Event) {
    if thread.borrowed_stack.get() && event.precision == Precision::EXACT {
        event.precision = Precision::BORROWED;
    }
    channel::send(thread, event);
    sampler::retune(thread, event.stack);
    let counted = event.pool != Pool::Heap || event.size >= sampler::LARGE as u64;
    thread.surplus.set(thread.surplus.get().saturating_add(counted.into()));
    if thread.surplus.get() >= MILESTONE.load(Relaxed) {
        thread.surplus.set(0);
        MILESTONE.fetch_add(1, Relaxed);
        help(thread);
    } else if writer::is_absent() {
        help(thread);
    }
    if thread.exiting.get() {
        channel::leave(thread);
    }
}

impl Recorder {
    pub fn describe_python(&mut self) {
        python::description().for_each(|record| self.journal.write(&record));
    }

    fn drain(&mut self) {
        if self.journal.pending.len() > MAX_PENDING || self.schedule.closed {
            return;
        }
        let (ticks, now) = (clock::ticks(), clock::now());
        let scale = (now - self.origin.1) as f64 / ticks.saturating_sub(self.origin.0).max(1) as f64;
        channel::receive(
            ticks,
            #[inline(always)]
            |thread, event| {
                self.time =
                    self.time.max(now.saturating_sub(((ticks - event.ticks) as i64 as f64 * scale) as i64 as u64));
                self.apply(thread, event);
            },
        );
        self.time = self.time.max(now);
    }

    /// Drains, and adjusts the sampling to what came.
    fn drain_and_look(&mut self) -> attention::Urge {
        self.drain();
        assert!(!config::get().fault || self.events < 100, "LEAKLINE_FAULT asked for this");
        self.attention.notice_loops(self.loops.found);
        self.attention.adjust_sampling(self.time, self.ledger.live_samples, self.journal.budget.is_squeezed());
        let objects = &mut self.attention.objects;
        let wanted = objects.wanted(self.time, self.ledger.object_bytes, self.loops.found);
        if wanted != objects.on {
            objects.on = python::objects::set_sampling(wanted);
            if !objects.on && self.ledger.object_bytes > 0 {
                self.ledger.forget_objects(self.time, &mut self.journal);
            }
        }
        self.attention.urge
    }

    #[inline(always)]
    fn apply(&mut self, thread: u32, event: &Event) {
        let mut event = *event;
        let objects = &mut self.attention.objects;
        match event.kind {
            Kind::Step => {
                self.steps += 1;
                self.at_step();
            }
            Kind::ChildKilled => self.child_killed(&event),
            Kind::Object if !objects.on => return,
            Kind::Object => objects.allocated += event.precision.weight(event.size) / event.size.max(1),
            Kind::ArenaMapped => {
                objects.has_arenas = true;
                objects.arenas += i64::from(!stack::is_import(event.stack));
                event.pool = if objects.on && !stack::is_import(event.stack) { Pool::Arena } else { Pool::Heap };
            }
            Kind::Unmapped if python::is_arena_size(event.size as usize) => objects.arenas -= 1,
            _ => {}
        }
        let stack = stack::table::stack(event.stack);
        if event.stack != StackId::NONE && !stack.importing {
            self.follow(thread, &event, stack);
        } else if event.kind == Kind::Object {
            // The arenas that imports fill are counted whole.
            return;
        }
        self.ledger.apply(&event, thread, self.time, &mut self.journal);
    }

    /// Follows the program's progress, just before an allocation is entered.
    #[inline(always)]
    fn follow(&mut self, thread: u32, event: &Event, stack: stack::table::Stack) {
        let (leaf, mut turn) = (stack.leaf(), Turn::None);
        self.events += 1;
        self.busy_thread = thread;
        self.attention.objects.program_started |= stack.python == leaf;
        if event.precision.is_sampled() {
            self.work += event.precision.weight(event.size) / event.size.max(1);
            self.attention.sampled();
            if std::mem::take(&mut self.counts_early_blocks) {
                self.loops.withdraw();
            }
        } else if matches!(event.kind, Kind::Alloc | Kind::Shared | Kind::Mapped)
            && event.precision != Precision::BORROWED
        {
            self.counts_early_blocks |= event.precision == Precision::EARLY;
            let tensor = matches!(event.pool, Pool::CpuTensor | Pool::CudaTensor(_));
            turn = self.loops.observe(thread, leaf, Signature { tensor, stack: event.stack.0, size: event.size });
        }
        self.work += u64::from(!event.precision.is_sampled());
        self.consider_checkpoint(turn);
    }

    #[cold]
    fn child_killed(&mut self, event: &Event) {
        let (pid, ending) = (event.address as u32, Ending::Signal(event.size as i32));
        let ended = ChildEnded { pid, ending, at: clock::since_epoch(), oom_kills: self.host.oom_kills() };
        self.journal.write(&Record::ChildEnded(ended));
    }
}
