//! Records to bytes.

use crate::{MAGIC, MAX_CHUNK_BYTES, Record, VERSION};

/// What every trace file starts with.
pub fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// A record without its framing.
pub fn body(record: &Record) -> Option<Vec<u8>> {
    postcard::to_allocvec(record).ok()
}

/// A whole file, for those that are written in one go.
pub fn file<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<u8> {
    let mut encoder = Encoder::default();
    for record in records {
        encoder.push(record);
    }
    let mut bytes = preamble();
    encoder.drain_into(&mut bytes);
    bytes
}

/// Gathers records, to be drained as chunks.
#[derive(Default)]
pub struct Encoder {
    records: Vec<u8>,
    /// Where each full chunk ends in `records`.
    ends: Vec<usize>,
}

const CHUNK_TARGET: usize = 1 << 20;

impl Encoder {
    /// Returns the record's size before compression, or 0 for one too large for any chunk.
    pub fn push(&mut self, record: &Record) -> usize {
        let Some(body) = body(record) else { return 0 };
        if body.len() > MAX_CHUNK_BYTES - 2 * CHUNK_TARGET {
            return 0;
        }
        self.records.extend_from_slice(&(body.len() as u32).to_le_bytes());
        self.records.extend_from_slice(&body);
        if self.records.len() - self.ends.last().unwrap_or(&0) >= CHUNK_TARGET {
            self.ends.push(self.records.len());
        }
        body.len() + 4
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        self.copy_into(out);
        self.records.clear();
        self.ends.clear();
    }

    /// Takes over the records of another.
    pub fn append(&mut self, other: Encoder) {
        let start = self.records.len();
        self.ends.extend((!other.ends.is_empty() || other.len() + start >= CHUNK_TARGET).then_some(start));
        self.ends.extend(other.ends.iter().map(|end| start + end));
        self.records.extend(other.records);
    }

    pub fn copy_into(&self, out: &mut Vec<u8>) {
        let mut start = 0;
        for end in self.ends.iter().copied().chain([self.records.len()]) {
            if end > start {
                write_chunk(&self.records[start..end], out);
            }
            start = end;
        }
    }
}

/// Wraps bytes that are already a run of records.
pub fn write_chunk(raw: &[u8], out: &mut Vec<u8>) {
    let stored = lz4_flex::block::compress(raw);
    let start = out.len();
    out.extend_from_slice(&(stored.len() as u32).to_le_bytes());
    out.extend_from_slice(&(raw.len() as u32).to_le_bytes());
    out.extend_from_slice(&stored);
    let checksum = crc32fast::hash(&out[start..]);
    out.extend_from_slice(&checksum.to_le_bytes());
}
