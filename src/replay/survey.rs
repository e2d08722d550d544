//! The first pass over a process: who it was, how it ended, and what later passes need to know ahead.

use super::busy::{BusyClock, Interval};
use super::catalog::Catalog;
use super::files::ProcessFile;
use indicatif::ProgressBar;
use leakline_trace::decode::Error;
use leakline_trace::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// A checkpoint's place on each of the run's clocks.
#[derive(Clone, Copy, Default, Debug)]
pub struct Position {
    /// From 1; 0 is the start of the process.
    pub checkpoint: u64,
    pub time: Nanos,
    pub work: u64,
}

/// When a count began and ceased to rise.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub turns: Turns,
    /// The checkpoint before the first that shows it.
    pub start: Position,
    /// The checkpoint before the last that shows it rising, which may itself be long after the loop.
    pub end: Position,
}

#[derive(Clone, Copy, Default)]
pub struct SpaceSummary {
    pub level: Level,
    pub peak: Bytes,
    pub peak_time: Nanos,
}

pub struct Process {
    pub file: ProcessFile,
    pub header: Header,
    pub catalog: Catalog,
    pub loops: FxHashMap<NodeId, (Loop, Activity)>,
    /// Calls of `leakline.step()`.
    pub steps: Activity,
    /// The last checkpoint before any work, and the last of all.
    pub first: Position,
    pub last: Position,
    pub spaces: BTreeMap<Space, SpaceSummary>,
    /// Devices whose tensors were reported one by one.
    pub tensor_devices: BTreeSet<u8>,
    pub devices: BTreeMap<u8, DeviceInfo>,
    /// The last that was seen on each.
    pub neighbours: BTreeMap<u8, Neighbour>,
    pub host: Option<HostGauge>,
    pub marks: BTreeMap<String, u64>,
    /// The last refused allocation, and how far the program had come.
    pub failure: Option<(Failure, Position)>,
    /// Each recorded refusal: the checkpoint before its mark, and its time. Both only rise.
    pub(super) refusals: Vec<(u64, Nanos)>,
    pub uncaught: Option<String>,
    pub lost: u64,
    pub notes: BTreeSet<String>,
    pub children: Vec<ChildEnded>,
    pub ending: Option<Ending>,
    /// What its parent saw of its end.
    pub witnessed: Option<ChildEnded>,
    /// Why its recording stopped before it ended.
    pub stopped: Option<String>,
    /// Nobody saw its end, which came as its cgroup reached its limit.
    pub vanished_at_limit: bool,
    pub(super) pressure: super::pressure::Pressure,
    pub resident: super::resident::Resident,
    /// The latest of each outermost loop, with the time of the checkpoint before it.
    pub(crate) countdowns: BTreeMap<NodeId, (outlook::Countdown, Nanos)>,
    /// When its ending was written.
    end_time: Nanos,
    pub damage: Option<String>,
    /// The last reading.
    pub vitals: Vitals,
    busy: BusyClock,
    /// By censuses, since the last checkpoint.
    held_up: Nanos,
    /// The last checkpoint before which each stack had allocated.
    pub(crate) last_active: FxHashMap<StackId, u64>,
    /// All that each stack has allocated, whether or not it was freed.
    pub(super) allocated: FxHashMap<StackId, Bytes>,
    /// The most blocks that any one account has had.
    pub(super) most_blocks: u64,
    /// For each head of a loop, every new count and the checkpoint before it.
    pub(crate) loop_readings: FxHashMap<NodeId, Vec<(u64, Turns)>>,
    /// Likewise for `leakline.step()`.
    pub step_readings: Vec<(u64, Turns)>,
    /// Of each checkpoint.
    times: Vec<Nanos>,
    pub(crate) keepers: super::keepers::Keepers,
    /// The stack that has started most threads.
    pub thread_starter: Option<StackId>,
    /// The last checkpoint before any `nn.Module` was called.
    pub(crate) first_model_call: Option<u64>,
    /// Those whose segments are expandable.
    pub(crate) mapping_devices: Vec<u8>,
    /// The one that the program has set to configure PyTorch's CUDA allocator.
    pub(crate) allocator_variable: Option<String>,
    pub(crate) local_rank: Option<leakline_trace::LocalRank>,
    /// It has records of what its tensors are for.
    pub(crate) has_models: bool,
    /// It was running before the recording began.
    pub(crate) is_attached: bool,
    /// Known once its relatives have been read too.
    pub(crate) role: super::roles::Role,
}

impl Activity {
    fn advance(&mut self, turns: Turns, previous: Position) {
        if turns != self.turns {
            self.start = if self.turns == Turns::default() { previous } else { self.start };
            (self.turns, self.end) = (turns, previous);
        }
    }
}

impl Process {
    pub fn new(file: ProcessFile) -> Process {
        Process {
            file,
            header: Header::default(),
            catalog: Catalog::default(),
            loops: FxHashMap::default(),
            steps: Activity::default(),
            first: Position::default(),
            last: Position::default(),
            spaces: BTreeMap::new(),
            tensor_devices: BTreeSet::new(),
            devices: BTreeMap::new(),
            neighbours: BTreeMap::new(),
            host: None,
            marks: BTreeMap::new(),
            failure: None,
            refusals: Vec::new(),
            uncaught: None,
            lost: 0,
            notes: BTreeSet::new(),
            children: Vec::new(),
            ending: None,
            witnessed: None,
            stopped: None,
            vanished_at_limit: false,
            pressure: Default::default(),
            resident: Default::default(),
            countdowns: BTreeMap::new(),
            end_time: 0,
            damage: None,
            vitals: Vitals::default(),
            busy: BusyClock::default(),
            held_up: 0,
            last_active: FxHashMap::default(),
            allocated: FxHashMap::default(),
            most_blocks: 0,
            loop_readings: FxHashMap::default(),
            step_readings: Vec::new(),
            times: Vec::new(),
            keepers: Default::default(),
            thread_starter: None,
            first_model_call: None,
            mapping_devices: Vec::new(),
            allocator_variable: None,
            local_rank: None,
            has_models: false,
            is_attached: false,
            role: Default::default(),
        }
    }

    /// The error says why the file is of no use at all.
    pub fn survey(mut file: ProcessFile, progress: &ProgressBar) -> Result<Process, String> {
        let (mut process, mut shown) = (Process::new(ProcessFile::new(&file.path)), 0);
        let reading = file.read_first(|record, bytes| {
            if bytes > shown {
                progress.inc(bytes - std::mem::replace(&mut shown, bytes));
            }
            process.learn(record);
        });
        let describe = |problem: Error| format!("{}: {problem}", file.path.display());
        if process.header.started == 0 {
            return Err(describe(reading.problem.unwrap_or(Error::Truncated)));
        }
        process.damage = reading.problem.map(describe);
        // A large job has thousands of processes, which are all kept.
        process.loop_readings.values_mut().for_each(Vec::shrink_to_fit);
        Ok(Process { file, ..process })
    }

    pub fn learn(&mut self, record: Record) {
        if matches!(&record, Record::Code { file, function, .. } if function.ends_with("_call_impl") && file.contains("/torch/nn/"))
        {
            self.first_model_call.get_or_insert(self.last.checkpoint);
        }
        match self.catalog.learn(record) {
            Some(Record::Header(header)) => self.header = header,
            Some(Record::Loop(head)) => drop(self.loops.insert(head.node, (head, Activity::default()))),
            Some(Record::Checkpoint(checkpoint)) => self.checkpoint(checkpoint),
            Some(Record::Totals(totals)) => {
                for total in totals {
                    self.saw(total.account.pool);
                    let bytes = self.allocated.entry(total.account.stack).or_default();
                    *bytes = bytes.saturating_add(total.bytes);
                }
            }
            Some(Record::Peak(peak)) => {
                peak.rows.iter().for_each(|(account, _)| self.saw(account.pool));
                let summary = self.spaces.entry(peak.space).or_default();
                (summary.peak, summary.peak_time) = (summary.peak.max(peak.bytes), peak.time);
            }
            Some(Record::Keepers(keepers)) => self.keepers.announce(keepers),
            Some(Record::Contents(contents)) => self.keepers.describe(contents),
            Some(Record::Lengths { time, lengths }) => self.keepers.measure(time, &lengths),
            Some(Record::ThreadStarter(stack)) => self.thread_starter = Some(stack),
            Some(Record::Census(census)) => {
                self.held_up = self.held_up.saturating_add(census.pause);
                self.keepers.add(&census);
            }
            Some(Record::Stored { path, stack }) => self.keepers.store(path, stack, self.last.time),
            Some(Record::Model(model)) => {
                (self.has_models, self.held_up) = (true, self.held_up.saturating_add(model.pause))
            }
            Some(Record::MappedSegments(device)) => self.mapping_devices.push(device),
            Some(Record::AllocatorVariable(name)) => self.allocator_variable = Some(name),
            Some(Record::LocalRank(rank)) => self.local_rank = Some(rank),
            Some(Record::Attached) => self.is_attached = true,
            Some(Record::Host(gauge)) => {
                self.pressure.add(&gauge);
                self.resident.read(&gauge);
                self.host = Some(gauge);
            }
            Some(Record::PeakResident(bytes)) => self.resident.raise(bytes),
            Some(Record::Countdown(own)) => drop(self.countdowns.insert(own.head, (own, self.last.time))),
            Some(Record::Vitals(vitals)) => {
                self.busy.processor(self.host.map_or(0, |gauge| gauge.time), vitals.processor);
                self.vitals = vitals;
            }
            Some(Record::Device(info)) => drop(self.devices.insert(info.device, info)),
            Some(Record::Neighbour(other)) => drop(self.neighbours.insert(other.device, other)),
            Some(Record::Failure(failure)) => {
                let time = self.refusals.last().map_or(0, |before| before.1).max(failure.time);
                self.refusals.push((self.last.checkpoint, time));
                self.failure = Some((failure, self.last));
            }
            Some(Record::Uncaught(name)) => self.uncaught = Some(name),
            Some(Record::Lost(count)) => self.lost = count,
            Some(Record::Note(note)) => drop(self.notes.insert(note)),
            Some(Record::ChildEnded(child)) => self.children.push(child),
            Some(Record::End { ending, time }) => (self.ending, self.end_time) = (Some(ending), time),
            _ => {}
        }
    }

    fn saw(&mut self, pool: Pool) {
        if let Pool::CudaTensor(device) = pool {
            self.tensor_devices.insert(device);
        }
    }

    fn checkpoint(&mut self, checkpoint: Checkpoint) {
        let previous = self.last;
        let (time, work) = (checkpoint.time.max(previous.time), checkpoint.work.max(previous.work));
        self.last = Position { checkpoint: previous.checkpoint + 1, time, work };
        self.first = if work == 0 { self.last } else { self.first };
        self.ending = None;
        let imports = |row: &Row| row.balance.bytes > row.floor && self.catalog.is_import(row.account.stack);
        let is_importing = checkpoint.rows.iter().any(imports);
        let nanos = (time - previous.time).saturating_sub(std::mem::take(&mut self.held_up));
        self.busy.checkpoint(Interval { end: time, nanos, allocations: work - previous.work, is_importing });
        self.times.push(time);
        let steps = Turns { visits: checkpoint.steps, repeats: 0 };
        self.step_readings.extend((steps != self.steps.turns).then_some((previous.checkpoint, steps)));
        self.steps.advance(steps, previous);
        for (node, turns) in checkpoint.turns {
            self.loops.entry(node).and_modify(|(_, activity)| activity.advance(turns, previous));
            self.loop_readings.entry(node).or_default().push((previous.checkpoint, turns));
        }
        for (space, level) in checkpoint.levels {
            let summary = self.spaces.entry(space).or_default();
            (summary.level, summary.peak) = (level, summary.peak.max(level.ceiling));
        }
        let active = checkpoint.rows.iter().filter(|row| row.balance.bytes > row.floor);
        self.last_active.extend(active.map(|row| (row.account.stack, previous.checkpoint)));
        for row in &checkpoint.rows {
            self.saw(row.account.pool);
            self.most_blocks = self.most_blocks.max(row.balance.count);
        }
        if let Reason::Mark(name) = checkpoint.reason {
            *self.marks.entry(name).or_default() += 1;
        }
    }

    /// Checkpoints count from 1.
    pub fn time_of(&self, checkpoint: u64) -> Nanos {
        *self.times[..self.times.len().min(checkpoint as usize)].last().unwrap_or(&0)
    }

    /// The seconds between two checkpoints that were spent computing or allocating.
    pub(crate) fn busy_between(&self, from: u64, to: u64) -> f64 {
        (self.busy.at(to) - self.busy.at(from)).max(0.0)
    }

    /// The space in which users see a pool's blocks. Where tensors were not reported, each segment is one.
    pub fn space_of(&self, pool: Pool) -> Option<Space> {
        match pool.space() {
            Space::Segments(device) if !self.tensor_devices.contains(&device) => Some(Space::Cuda(device)),
            Space::Segments(_) | Space::Arenas | Space::Handles | Space::LibrarySegments => None,
            space => Some(space),
        }
    }

    pub(crate) fn shown_as(&self, space: Space) -> Option<Space> {
        match space {
            Space::Segments(device) => self.space_of(Pool::Segment(device)),
            space => {
                Some(space).filter(|space| !matches!(space, Space::Arenas | Space::Handles | Space::LibrarySegments))
            }
        }
    }

    /// The spaces that users see, with their figures. What was never touched is no part of a peak.
    pub fn visible_spaces(&self) -> BTreeMap<Space, SpaceSummary> {
        let mut visible = BTreeMap::<Space, SpaceSummary>::new();
        for (&space, summary) in &self.spaces {
            if let Some(total) = self.shown_as(space).map(|space| visible.entry(space).or_default()) {
                total.peak_time = if summary.peak > total.peak { summary.peak_time } else { total.peak_time };
                total.peak = total.peak.saturating_add(self.touched_of(space, summary.peak));
                total.level.bytes = total.level.bytes.saturating_add(summary.level.bytes);
                total.level.allocations = total.level.allocations.saturating_add(summary.level.allocations);
            }
        }
        visible
    }

    pub fn touched_of(&self, space: Space, allocated: Bytes) -> Bytes {
        if matches!(space, Space::Heap | Space::Cpu) { self.resident.touched_of(allocated) } else { allocated }
    }

    pub fn ended(&self) -> Option<Ending> {
        self.ending
            .filter(|&ending| ending != Ending::Exec)
            .or(self.witnessed.map(|child| child.ending))
            .or(self.ending)
    }

    /// The refused allocation that it died of.
    pub fn fatal_refusal(&self) -> Option<&Failure> {
        let (failure, then) = self.failure.as_ref()?;
        let failed =
            self.ended().is_some_and(|ending| !matches!(ending, Ending::Exit(0) | Ending::Exec | Ending::Detached));
        let turned_since =
            |node: &Activity| node.end.checkpoint > then.checkpoint + 2 && node.start.checkpoint < then.checkpoint;
        let fatal = match self.uncaught.as_deref() {
            Some(name) if name.contains("MemoryError") => true,
            Some(name) if !name.contains("RuntimeError") && !name.contains("AcceleratorError") => false,
            // Caught and reported by the program itself, unless it went on working afterwards.
            _ => {
                !self.loops.values().any(|(_, activity)| turned_since(activity))
                    && self.last.time.saturating_sub(failure.time) < 30_000_000_000
            }
        };
        (failed && fatal).then_some(failure)
    }

    /// Raising the error, printing it and shutting down can take far longer than a quick loop did. That time is no
    /// sign that growth had stopped, or that the loop was set-up for other work.
    pub(super) fn stop_the_clock_at_death(&mut self) {
        if let Some(refused_at) = self.fatal_refusal().map(|failure| failure.time) {
            self.busy.stop_at(self.times.partition_point(|&time| time <= refused_at) as u64);
        }
    }

    /// The last moment of which its file tells, in nanoseconds since the Unix epoch.
    pub fn recorded_until(&self) -> u64 {
        let measured = self.host.map_or(0, |gauge| gauge.time);
        self.header.started.saturating_add(self.last.time.max(measured).max(self.end_time))
    }

    /// When it was known to be gone, in nanoseconds since the Unix epoch.
    pub fn gone_by(&self) -> u64 {
        self.ending.map(|_| self.recorded_until()).or(self.witnessed.map(|child| child.at)).unwrap_or(u64::MAX)
    }

    /// A running process writes at least a gauge every second, from whichever host.
    pub fn is_running(&self) -> bool {
        let written = |extension: &str| self.file.path.with_extension(extension).metadata().ok()?.modified().ok();
        let newest = TAIL_EXTENSIONS.into_iter().chain([PROCESS_EXTENSION]).filter_map(written).max();
        let fresh = newest.is_some_and(|time| time.elapsed().map_or(true, |age| age.as_secs() < 15));
        let here = self.header.host == super::identity::hostname();
        let state = std::fs::read_to_string(format!("/proc/{}/stat", self.header.pid)).unwrap_or_default();
        let alive = state.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z'));
        self.ended().is_none() && fresh && (alive || !here)
    }
}
