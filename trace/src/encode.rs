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
    /// Each is a buffer of its own, as one buffer of many megabytes would be copied whenever it grew.
    chunks: Vec<Vec<u8>>,
    length: usize,
}

const CHUNK_TARGET: usize = 1 << 20;

impl Encoder {
    /// Returns the record's size before compression, or 0 for one too large for any chunk.
    pub fn push(&mut self, record: &Record) -> usize {
        let Some(body) = body(record) else { return 0 };
        if body.len() > MAX_CHUNK_BYTES - 2 * CHUNK_TARGET {
            return 0;
        }
        self.add([&(body.len() as u32).to_le_bytes(), &body[..]].concat());
        body.len() + 4
    }

    fn add(&mut self, records: Vec<u8>) {
        self.length += records.len();
        match self.chunks.last_mut().filter(|last| last.len() + records.len() <= CHUNK_TARGET) {
            Some(last) => last.extend(records),
            None => self.chunks.push(records),
        }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        std::mem::take(self).chunks.into_iter().for_each(|chunk| write_chunk(&chunk, out));
    }

    /// Takes over the records of another.
    pub fn append(&mut self, other: Encoder) {
        other.chunks.into_iter().for_each(|chunk| self.add(chunk));
    }

    pub fn copy_into(&self, out: &mut Vec<u8>) {
        self.chunks.iter().for_each(|chunk| write_chunk(chunk, out));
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
