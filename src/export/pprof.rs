//! A pprof heap profile. The messages are the parts of pprof's `profile.proto` that we fill.

use super::Selection;
use crate::render::words;
use crate::replay::moment::Moment;
use crate::replay::sites::Frame;
use crate::replay::usage;
use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::Write;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

/// pprof shows the last by default.
const VALUES: [(&str, &str); 4] =
    [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_objects", "count"), ("inuse_space", "bytes")];

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: FxHashMap<String, u64>,
    locations: FxHashMap<Frame, u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.string_table.push(text.to_owned());
            self.profile.string_table.len() as u64 - 1
        })
    }

    /// Each location gets a function of its own; pprof merges those with one name.
    fn location(&mut self, frame: Frame) -> u64 {
        if let Some(&id) = self.locations.get(&frame) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        let name = self.string(&frame.function.as_deref().map_or_else(|| words::location(&frame), str::to_owned));
        let filename = self.string(frame.file.as_ref().or(frame.module.as_ref()).map_or("", String::as_str));
        self.profile.function.push(Function { id, name, filename });
        let line = vec![Line { function_id: id, line: frame.line.unwrap_or(0).into() }];
        self.profile.location.push(Location { id, line });
        self.locations.insert(frame, id);
        id
    }
}

/// In-use figures are those of `moment`, and allocated ones of the whole run.
pub fn encode(selection: &Selection, moment: &Moment) -> Result<Vec<u8>> {
    let mut builder = Builder::default();
    builder.string("");
    for (kind, unit) in VALUES {
        let value_type = ValueType { kind: builder.string(kind), unit: builder.string(unit) };
        builder.profile.sample_type.push(value_type);
    }
    for (process, snapshot) in selection.at(moment, |_| false)? {
        let (sites, mut usages) = (selection.sites(process), usage::of(process).accounts);
        for &account in snapshot.state.accounts.keys() {
            usages.entry(account).or_default();
        }
        for (account, usage) in usages {
            let Some(space) = selection.space_of(process, account.pool) else { continue };
            let live = snapshot.state.accounts.get(&account).copied().unwrap_or_default().0;
            let value = vec![usage.allocated.count, usage.allocated.bytes, live.count, live.bytes];
            let labels = [("space", space), ("pid", process.header.pid.to_string())];
            let rank = process.role.rank.map(|rank| ("rank", rank.to_string()));
            let label = labels.into_iter().chain(rank);
            let label =
                label.map(|(key, text)| Label { key: builder.string(key), text: builder.string(&text) }).collect();
            let mut frames = sites.stack(account.stack);
            frames.resize_with(frames.len().max(1), Frame::default);
            let location_id = frames.into_iter().map(|frame| builder.location(frame)).collect();
            builder.profile.sample.push(Sample { location_id, value, label });
        }
    }
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&builder.profile.encode_to_vec())?;
    Ok(packed.finish()?)
}
