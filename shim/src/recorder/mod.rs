//! From events to records. The writer thread does this work; a thread of the program does it only
//! at a mark, when its ring is full, or when its memory is growing too fast to wait.

pub mod accounts;
mod activity;
pub mod attention;
mod block_map;
mod budget;
pub mod censuses;
pub mod channel;
pub mod checkpoints;
mod cycles;
mod deaths;
pub mod earlier;
mod folder;
mod iterations;
mod journal;
pub mod ledger;
pub mod lengths;
mod libraries;
mod loops;
mod mapped_files;
mod objects;
pub mod output;
mod private;
mod recent;
pub mod reservations;
mod rhythm;
pub mod source;
pub mod stores;
mod tails;

use crate::capture::{cycle, stack};
use crate::cpython;
use crate::state::event::{Event, Kind, Precision};
use crate::state::{PATIENCE, phase};
use crate::sys::context::Afresh;
use crate::sys::{clock, lock::Lock};
use leakline_trace::{ChildEnded, Ending, Header, Nanos, NodeId, Pool, Record, Space, StackId};
use loops::Turn;
use rhythm::Signature;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub static RECORDER: Lock<Option<Box<Recorder>>> = Lock::new(None);
/// The records that describe the interpreter, which a forked child writes again.
static INTERPRETER: OnceLock<Vec<Record>> = OnceLock::new();

static TENSOR_PEAKS: AtomicU64 = AtomicU64::new(0);
static HEAP_BLOCKS_LOST: AtomicU64 = AtomicU64::new(0);

/// What may wait in memory for a stalled disk. Past this the rings fill, and then events are lost.
const MAX_PENDING: usize = 16 << 20;

#[derive(Default)]
pub struct Recorder {
    pub ledger: ledger::Ledger,
    pub journal: journal::Journal,
    pub attention: attention::Attention,
    pub censuses: censuses::Censuses,
    stores: stores::Stores,
    cycles: cycles::Cycles,
    loops: loops::Loops,
    iterations: iterations::Iterations,
    mapped_files: mapped_files::FileMappings,
    schedule: checkpoints::Schedule,
    sights: libraries::Sights,
    /// Children that were killed, for `control` to complete with a reading and write.
    pub killed_children: Vec<ChildEnded>,
    /// The first reading of both clocks, from which ticks are scaled.
    origin: (u64, Nanos),
    pub time: Nanos,
    /// Allocation events outside imports, and the allocations that they stand for.
    pub events: u64,
    work: u64,
    steps: u64,
    most_heap_blocks: u64,
    most_threads: u32,
    /// As last written.
    peak_resident: u64,
    counts_early_blocks: bool,
    /// Those whose segments are expandable.
    mapping_devices: Vec<u8>,
    /// The thread that last allocated, whose frames a census will need.
    pub busy_thread: u32,
}

pub fn open(header: Header) {
    clock::choose_source();
    output::open(&header);
    let mut recorder = Box::new(Recorder { origin: (clock::ticks(), clock::now()), ..Recorder::default() });
    recorder.attention.objects.has_arenas = header.forked && cpython::has_arenas();
    // Under a small cap, single blocks would crowd out what a verdict needs.
    recorder.journal.writes_every_block = header.exact && recorder.journal.budget.fits(4 << 20);
    recorder.journal.write(&Record::Header(header));
    recorder.journal.write(&Record::Privacy(crate::state::config::get().privacy));
    if let Some(rank) = crate::state::config::get().local_rank {
        recorder.journal.write(&Record::LocalRank(rank));
    }
    if let Some((_, size)) = crate::sys::shared_memory::used_and_size() {
        recorder.journal.write(&Record::SharedMemorySize(size));
    }
    recorder.write_interpreter();
    *RECORDER.lock() = Some(recorder);
}

pub fn start_afresh(why: Afresh) {
    RECORDER.abandon(why, None);
    output::start_afresh(why);
    channel::LOST.store(0, Relaxed);
}

/// Runs `job` once the recorder has caught up with every event so far.
pub fn with<T>(job: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let mut guard = RECORDER.lock_within(PATIENCE).filter(|_| !phase::is_off())?;
    let recorder = guard.as_mut()?;
    recorder.drain();
    Some(job(recorder))
}

/// Reads the recorder as it stands, which is quicker.
pub fn peek<T>(job: impl FnOnce(&Recorder) -> T) -> Option<T> {
    RECORDER.lock_within(PATIENCE)?.as_deref().map(job)
}

/// The peaks of all tensors' spaces added up, as of the last drain.
pub fn tensor_peaks() -> u64 {
    TENSOR_PEAKS.load(Relaxed)
}

/// How far the number of malloc's live blocks has fallen from its highest, as of the last drain.
pub fn heap_blocks_lost() -> u64 {
    HEAP_BLOCKS_LOST.load(Relaxed)
}

pub fn write(record: Record) {
    with(|recorder| recorder.journal.write(&record));
}

pub fn describe_interpreter(records: Vec<Record>) {
    let _ = INTERPRETER.set(records);
    with(Recorder::write_interpreter);
}

impl Recorder {
    fn write_interpreter(&mut self) {
        INTERPRETER.get().into_iter().flatten().for_each(|record| self.journal.write(record));
    }

    /// How many loops have become established.
    pub fn loops_found(&self) -> u64 {
        self.loops.found
    }

    fn takes_events(&self) -> bool {
        self.journal.pending.len() <= MAX_PENDING && !self.schedule.closed
    }

    pub fn drain(&mut self) {
        if !self.takes_events() {
            return;
        }
        let (ticks, now) = (self.ticks_and_progress(), clock::now());
        let scale = (now - self.origin.1) as f64 / ticks.saturating_sub(self.origin.0).max(1) as f64;
        channel::receive(
            ticks,
            #[inline(always)]
            |thread, event| {
                let time = now.saturating_sub(((ticks - event.ticks) as i64 as f64 * scale) as i64 as u64);
                if event.kind == Kind::Counted {
                    self.apply_moves(event.size, time);
                }
                self.time = self.time.max(time);
                self.apply(thread, event);
            },
        );
        self.apply_moves(cycle::ALL_MOVES, now);
        self.time = self.time.max(now);
        self.consider_cycle();
        TENSOR_PEAKS.store(self.ledger.accounts.tensor_peaks(), Relaxed);
        let blocks = self.ledger.accounts.blocks_in(Space::Heap).saturating_sub(self.ledger.object_count);
        self.most_heap_blocks = self.most_heap_blocks.max(blocks);
        HEAP_BLOCKS_LOST.store(self.most_heap_blocks - blocks, Relaxed);
        self.ledger.measure_reservations(self.time, false);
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
            Kind::Counted => return,
            Kind::Iterated => return self.iterated(thread, &event),
            Kind::Stored => return self.stored(event.address, event.stack),
            Kind::FileMapped => self.mapped_files.add(event.address, event.size, event.stack),
            Kind::Named => return self.mapped_files.name(event.address, event.size),
            Kind::Moved => self.notice_mapping(event.pool),
            Kind::ChildKilled => self.child_killed(&event),
            Kind::Object if !objects.on => return,
            Kind::Object => objects.allocated += event.precision.weight(event.size) / event.size.max(1),
            Kind::ArenaMapped => {
                objects.has_arenas = true;
                objects.arenas += i64::from(!stack::is_import(event.stack));
                let is_sampled = objects.on && !stack::is_import(event.stack);
                event.pool = if is_sampled { Pool::Arena } else { Pool::UnsampledArena };
            }
            Kind::Unmapped => {
                objects.arenas -= i64::from(cpython::is_arena_size(event.size as usize));
                self.mapped_files.unmap(event.address, event.size);
            }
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
        if stack.native != NodeId::NONE {
            self.ledger.reservations.notice(event.stack);
        }
        self.attention.objects.program_started |= stack.python == leaf;
        if event.precision.is_sampled() {
            // Objects may be sampled only now and then, so their number is no measure of work.
            let is_object = matches!(event.kind, Kind::Object | Kind::MimallocObject);
            self.work += if is_object { 1 } else { event.precision.weight(event.size) / event.size.max(1) };
            self.attention.sampled(event.precision, is_object);
            if std::mem::take(&mut self.counts_early_blocks) {
                self.loops.withdraw();
            }
        } else if matches!(event.kind, Kind::Alloc | Kind::Shared | Kind::Mapped | Kind::FileMapped)
            && event.precision != Precision::BORROWED
        {
            self.counts_early_blocks |= event.precision == Precision::EARLY;
            let tensor = event.pool.is_tensor();
            turn = self.loops.observe(thread, leaf, Signature { tensor, stack: event.stack.0, size: event.size });
        }
        if turn != Turn::None {
            self.attention.objects.last_sight = self.time;
        }
        self.work += u64::from(!event.precision.is_sampled());
        self.consider_checkpoint(turn);
    }

    fn iterated(&mut self, thread: u32, event: &Event) {
        if let Some((head, turns)) = self.iterations.observe(thread, event) {
            let turn = self.loops.set_count(head, turns);
            self.consider_checkpoint(turn);
        }
    }

    #[cold]
    fn notice_mapping(&mut self, pool: Pool) {
        if let Pool::Segment(device) = pool
            && !self.mapping_devices.contains(&device)
        {
            self.mapping_devices.push(device);
            self.journal.write(&Record::MappedSegments(device));
        }
    }

    #[cold]
    fn child_killed(&mut self, event: &Event) {
        let (pid, ending) = (event.address as u32, Ending::Signal(event.size as i32));
        self.killed_children.push(ChildEnded { pid, ending, at: clock::since_epoch(), oom_kills: None });
    }
}
