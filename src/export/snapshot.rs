//! One process's tensors in the form of `torch.cuda.memory._dump_snapshot()`.

use super::Selection;
use super::pickle::Pickler;
use crate::replay::moment::Moment;
use crate::replay::sites::Sites;
use crate::replay::survey::Process;
use crate::replay::usage;
use anyhow::{Context, Result};
use leakline_trace::blocks::Block;
use leakline_trace::{Address, Nanos, Pool, Space, StackId};
use std::collections::BTreeMap;

/// PyTorch's small pool has segments of this size.
const SMALL_SEGMENT: u64 = 2 << 20;

struct Segment {
    start: Address,
    end: Address,
    stack: StackId,
    tensors: Vec<Block>,
}

#[derive(Default)]
struct Device {
    is_expandable: bool,
    live: Vec<Block>,
    history: Vec<(Nanos, &'static str, Block)>,
}

pub struct Encoded {
    pub bytes: Vec<u8>,
    /// What the user should know of the choices made.
    pub notes: Vec<String>,
}

fn is_kept(pool: Pool) -> bool {
    matches!(pool, Pool::CudaTensor(_) | Pool::Segment(_) | Pool::CpuTensor)
}

/// The peaks of its selected CUDA spaces and of its CPU tensors.
fn peaks(selection: &Selection, process: &Process) -> (u64, u64) {
    let spaces = process.visible_spaces();
    let highest = |wanted: fn(Space) -> bool| {
        let selected = spaces.iter().filter(|&(&space, _)| wanted(space) && selection.name(space).is_some());
        selected.map(|(_, summary)| summary.peak).max().unwrap_or(0)
    };
    (highest(|space| space.device().is_some()), highest(|space| space == Space::Cpu))
}

pub fn encode(selection: &Selection, moment: &Moment) -> Result<Encoded> {
    let mut candidates = selection.at(moment, is_kept)?;
    candidates.retain(|(process, _)| peaks(selection, process) != (0, 0));
    candidates.sort_by_key(|(process, _)| peaks(selection, process));
    let (process, snapshot) =
        candidates.pop().context("a snapshot shows tensors, and there are none here; try --format pprof")?;
    let on_cpu = peaks(selection, process).0 == 0;
    let device_of = |block: &Block| match block.account.pool {
        Pool::CpuTensor if on_cpu => Some(0),
        Pool::CudaTensor(device) | Pool::Segment(device) if !on_cpu => {
            selection.name(Space::Cuda(device)).map(|_| device)
        }
        _ => None,
    };
    let (mut devices, now) = (BTreeMap::<u8, Device>::new(), snapshot.state.time);
    for block in snapshot.blocks.values() {
        if let Some(device) = device_of(block) {
            devices.entry(device).or_default().live.push(*block);
        }
    }
    usage::each_block(process, |block, freed| {
        let Some(device) = device_of(&block).filter(|_| block.time <= now) else { return };
        let (starts, ends): (&[_], &[_]) = match block.account.pool {
            Pool::Segment(device) if process.mapping_devices.contains(&device) => {
                (&["segment_map"], &["segment_unmap"])
            }
            Pool::Segment(_) => (&["segment_alloc"], &["segment_free"]),
            // The viewer draws a tensor only inside a segment, and on the CPU each is its own.
            Pool::CpuTensor => (&["segment_alloc", "alloc"], &["free_requested", "free_completed", "segment_free"]),
            _ => (&["alloc"], &["free_requested", "free_completed"]),
        };
        let history = &mut devices.entry(device).or_default().history;
        history.extend(starts.iter().map(|&action| (block.time, action, block)));
        if let Some(time) = freed.filter(|&time| time <= now) {
            history.extend(ends.iter().map(|&action| (time, action, block)));
        }
    });
    for (number, device) in &mut devices {
        device.history.sort_by_key(|event| event.0);
        device.is_expandable = process.mapping_devices.contains(number);
    }

    let pid = process.header.pid;
    let notes = [
        (!candidates.is_empty()).then(|| format!("a snapshot holds one process, here {pid}; choose with --pid")),
        on_cpu.then(|| "CPU tensors are shown as those of device 0".to_owned()),
        (!snapshot.state.complete && !process.header.exact)
            .then(|| format!("short-lived tensors are missing at `{moment}`; record with --exact to have them")),
    ];
    let bytes = write(&devices, &selection.sites(process), process.header.started);
    Ok(Encoded { bytes, notes: notes.into_iter().flatten().collect() })
}

/// A tensor that lies in no segment gets one, and the adjoining pieces of an expandable segment become one.
fn segments(mut blocks: Vec<Block>, is_expandable: bool) -> Vec<Segment> {
    let is_tensor = |block: &Block| !matches!(block.account.pool, Pool::Segment(_));
    blocks.sort_by_key(|block| (block.address, is_tensor(block)));
    let mut segments: Vec<Segment> = Vec::new();
    for block in blocks {
        let (start, end) = (block.address, block.address.saturating_add(block.size));
        if segments.last().is_none_or(|last| last.end < start || last.end == start && !is_expandable) {
            segments.push(Segment { start, end, stack: block.account.stack, tensors: Vec::new() });
        }
        if let Some(last) = segments.last_mut() {
            last.end = last.end.max(end);
            last.tensors.extend(is_tensor(&block).then_some(block));
        }
    }
    segments
}

fn write(devices: &BTreeMap<u8, Device>, sites: &Sites, started: u64) -> Vec<u8> {
    Pickler::dump(|out| {
        out.dict(|out| {
            let all = devices.iter().flat_map(|(&number, device)| {
                segments(device.live.clone(), device.is_expandable).into_iter().map(move |segment| (number, segment))
            });
            out.text("segments").list(all, |out, (device, segment)| {
                write_segment(out, sites, device, &segment, devices[&device].is_expandable)
            });
            let numbers = 0..=devices.keys().copied().max().unwrap_or(0);
            out.text("device_traces").list(numbers, |out, number| {
                out.list(devices.get(&number).into_iter().flat_map(|device| &device.history), |out, event| {
                    let &(time, action, block) = event;
                    out.dict(|out| {
                        out.text("action").text(action);
                        out.text("addr").number(block.address);
                        out.text("size").number(block.size);
                        out.text("stream").number(0);
                        out.text("time_us").number(started.saturating_add(time) / 1000);
                        write_frames(out, sites, block.account.stack);
                    });
                });
            });
        });
    })
}

fn write_segment(out: &mut Pickler, sites: &Sites, device: u8, segment: &Segment, is_expandable: bool) {
    // Tensors and the gaps between them, as start, end and stack.
    let (mut parts, mut cursor) = (Vec::new(), segment.start);
    for tensor in &segment.tensors {
        let (start, end) = (tensor.address.max(cursor), tensor.address.saturating_add(tensor.size).max(cursor));
        parts.extend([(cursor, start, None), (start, end, Some(tensor.account.stack))]);
        cursor = end;
    }
    parts.push((cursor, segment.end, None));
    parts.retain(|(start, end, _)| start < end);
    let size = segment.end - segment.start;
    let active = parts.iter().filter(|part| part.2.is_some()).map(|(start, end, _)| end - start).sum();
    out.dict(|out| {
        out.text("device").number(device.into());
        out.text("address").number(segment.start);
        out.text("total_size").number(size);
        for key in ["allocated_size", "active_size", "requested_size"] {
            out.text(key).number(active);
        }
        out.text("stream").number(0);
        out.text("segment_type").text(if size <= SMALL_SEGMENT { "small" } else { "large" });
        out.text("segment_pool_id").list([0, 0], Pickler::number);
        out.text("is_expandable").boolean(is_expandable);
        write_frames(out, sites, segment.stack);
        out.text("blocks").list(parts, |out, (start, end, stack)| {
            out.dict(|out| {
                out.text("address").number(start);
                out.text("size").number(end - start);
                out.text("requested_size").number(end - start);
                out.text("state").text(if stack.is_some() { "active_allocated" } else { "inactive" });
                write_frames(out, sites, stack.unwrap_or(StackId::NONE));
            });
        });
    });
}

fn write_frames(out: &mut Pickler, sites: &Sites, stack: StackId) {
    out.text("frames").shared(stack.0, |out| {
        out.list(sites.stack(stack), |out, frame| {
            out.dict(|out| {
                out.text("filename").text(frame.file.or(frame.module).as_deref().unwrap_or("??"));
                out.text("line").number(frame.line.unwrap_or(0).into());
                out.text("name").text(frame.function.as_deref().unwrap_or("??"));
            });
        });
    });
}
