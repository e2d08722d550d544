//! Counter tracks and marks for Perfetto. The messages are the parts of `perfetto_trace.proto` that we fill.

use super::Selection;
use crate::render::words;
use crate::replay::survey::Process;
use crate::replay::timeline;
use crate::report::model::Identity;
use leakline_trace::Nanos;
use prost::Message;
use std::cmp::Reverse;

/// Enough to keep every checkpoint of all but the longest runs.
const DETAIL: u64 = 100_000;
const SITES_PER_SPACE: usize = 8;

const UNIT_COUNT: i32 = 2;
const UNIT_BYTES: i32 = 3;
const TYPE_INSTANT: i32 = 3;
const TYPE_COUNTER: i32 = 4;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packet: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<Event>,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<Track>,
}

#[derive(Message)]
struct Event {
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(uint64, optional, tag = "30")]
    counter_value: Option<u64>,
}

#[derive(Message)]
struct Track {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent_uuid: Option<u64>,
    #[prost(message, optional, tag = "8")]
    counter: Option<Counter>,
}

#[derive(Message)]
struct Counter {
    #[prost(int32, tag = "3")]
    unit: i32,
}

#[derive(Default)]
struct Writer {
    bytes: Vec<u8>,
    tracks: u64,
    /// The current process's group of tracks, and when it started. A group, not a process track, because
    /// Perfetto would merge processes that have the same id on different hosts.
    group: Option<u64>,
    started: Nanos,
}

impl Writer {
    /// Traces concatenate, so each packet is written as a trace of its own.
    fn packet(&mut self, packet: Packet) {
        self.bytes.extend(Trace { packet: vec![Packet { trusted_packet_sequence_id: 1, ..packet }] }.encode_to_vec());
    }

    fn track(&mut self, name: String, counter: Option<Counter>) -> u64 {
        self.tracks += 1;
        let track = Track { uuid: self.tracks, name, parent_uuid: self.group, counter };
        self.packet(Packet { track_descriptor: Some(track), ..Packet::default() });
        self.tracks
    }

    fn event(&mut self, time: Nanos, event: Event) {
        let timestamp = Some(self.started.saturating_add(time));
        self.packet(Packet { timestamp, track_event: Some(event), ..Packet::default() });
    }

    /// A counter without values gets no track.
    fn counter(&mut self, name: &str, unit: i32, values: impl Iterator<Item = (Nanos, u64)>) {
        let (mut track, mut last) = (None, None);
        for (time, value) in values.filter(|&(_, value)| last.replace(value) != Some(value)) {
            let track_uuid = *track.get_or_insert_with(|| self.track(name.to_owned(), Some(Counter { unit })));
            self.event(time, Event { kind: TYPE_COUNTER, track_uuid, counter_value: Some(value), ..Event::default() });
        }
    }

    fn process(&mut self, selection: &Selection, process: &Process) {
        let (identity, mut sites) = (Identity::of(process), selection.sites(process));
        let timeline = timeline::of(process, &mut sites, DETAIL);
        self.group = None;
        self.group = Some(self.track(format!("{}: {}", words::process(&identity), words::command(&identity)), None));
        let times = || timeline.times.iter().copied();
        let known =
            |values: &[Option<u64>]| times().zip(values.to_vec()).filter_map(|(time, value)| Some((time, value?)));
        self.counter("step", UNIT_COUNT, times().zip(timeline.steps.iter().copied()));
        self.counter("RSS", UNIT_BYTES, known(&timeline.rss));
        for (&space, track) in &timeline.tracks {
            let Some(name) = selection.name(space) else { continue };
            self.counter(&name, UNIT_BYTES, times().zip(track.bytes.iter().copied()));
            // A counter holds from its time on, and a ceiling is that of the stretch before.
            let starts = [0].into_iter().chain(times());
            self.counter(&format!("{name} highest"), UNIT_BYTES, starts.zip(track.ceilings.iter().copied()));
            self.counter(&format!("{name} reserved"), UNIT_BYTES, known(&track.reserved));
            self.counter(&format!("{name} nvidia-smi"), UNIT_BYTES, known(&track.nvml));
            let mut largest: Vec<_> = track.sites.iter().collect();
            largest.sort_by_cached_key(|&(&site, _)| Reverse(track.highest(site)));
            for (&site, changes) in largest.into_iter().take(SITES_PER_SPACE) {
                let values = changes.iter().map(|&(index, bytes)| (timeline.times[index], bytes));
                self.counter(&format!("{name} at {}", words::place(&sites.frame(site))), UNIT_BYTES, values);
            }
        }
        let mut marks = None;
        for (time, name) in timeline.marks {
            let track_uuid = *marks.get_or_insert_with(|| self.track("marks".to_owned(), None));
            self.event(time, Event { kind: TYPE_INSTANT, track_uuid, name, counter_value: None });
        }
    }
}

/// Time counts from the start of the first process.
pub fn encode(selection: &Selection) -> Vec<u8> {
    let mut writer = Writer::default();
    for process in &selection.processes {
        writer.started = process.header.started.saturating_sub(selection.trace.processes[0].header.started);
        writer.process(selection, process);
    }
    writer.bytes
}
