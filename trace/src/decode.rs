//! Bytes to records. Nothing in a file is trusted: every length is bounded before it is used.

use crate::{MAGIC, MAX_CHUNK_BYTES, Record, VERSION};
use std::fmt;
use std::io::{self, Read};

#[derive(Debug)]
pub enum Error {
    Empty,
    NotATrace,
    NewerVersion(u32),
    /// The file ends inside a chunk. If it is still being written, asking again may succeed.
    Truncated,
    Damaged {
        offset: u64,
    },
    Io(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Empty => write!(f, "the file is empty"),
            Error::NotATrace => write!(f, "the file is not a leakline trace"),
            Error::NewerVersion(version) => {
                write!(f, "the trace has format version {version} and this leakline reads up to {VERSION}: upgrade it")
            }
            Error::Truncated => write!(f, "the file is cut short"),
            Error::Damaged { offset } => write!(f, "the file is damaged at byte {offset}"),
            Error::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

pub struct Decoder<R> {
    input: R,
    /// The chunk being read, as far as the file has it yet.
    stored: Vec<u8>,
    records: Vec<u8>,
    position: usize,
    offset: u64,
}

/// A record without its framing.
pub fn body(bytes: &[u8]) -> Option<Record> {
    postcard::from_bytes(bytes).ok()
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.get(at..at + 4)?.try_into().ok()?))
}

impl<R: Read> Decoder<R> {
    pub fn new(input: R) -> Result<Self, Error> {
        let mut decoder = Decoder { input, stored: Vec::new(), records: Vec::new(), position: 0, offset: 12 };
        decoder.fill(12)?;
        let preamble = std::mem::take(&mut decoder.stored);
        match u32_at(&preamble, 8) {
            _ if preamble.is_empty() => Err(Error::Empty),
            _ if !MAGIC.starts_with(&preamble[..preamble.len().min(8)]) => Err(Error::NotATrace),
            None => Err(Error::Truncated),
            Some(0) => Err(Error::NotATrace),
            Some(version) if version > VERSION => Err(Error::NewerVersion(version)),
            Some(_) => Ok(decoder),
        }
    }

    /// How much of the file has been decoded.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next record, or `None` at the present end of the file.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        while self.position == self.records.len() {
            if !self.next_chunk()? {
                return Ok(None);
            }
        }
        let start = self.position + 4;
        let body = u32_at(&self.records, self.position)
            .and_then(|length| self.records.get(start..start + length as usize))
            .ok_or(Error::Damaged { offset: self.offset })?;
        let record = self::body(body).ok_or(Error::Damaged { offset: self.offset })?;
        self.position = start + body.len();
        Ok(Some(record))
    }

    fn fill(&mut self, length: usize) -> Result<bool, Error> {
        let missing = length.saturating_sub(self.stored.len());
        self.stored.reserve(missing);
        (&mut self.input).take(missing as u64).read_to_end(&mut self.stored).map_err(Error::Io)?;
        Ok(self.stored.len() >= length)
    }

    fn next_chunk(&mut self) -> Result<bool, Error> {
        let damaged = Error::Damaged { offset: self.offset };
        self.fill(8)?;
        let (Some(stored), Some(raw)) = (u32_at(&self.stored, 0), u32_at(&self.stored, 4)) else {
            return if self.stored.is_empty() { Ok(false) } else { Err(Error::Truncated) };
        };
        let (end, raw) = (8 + stored as usize, raw as usize);
        if raw > MAX_CHUNK_BYTES || stored as usize > lz4_flex::block::get_maximum_output_size(raw) {
            return Err(damaged);
        }
        if !self.fill(end + 4)? {
            return Err(Error::Truncated);
        }
        if u32_at(&self.stored, end) != Some(crc32fast::hash(&self.stored[..end])) {
            return Err(damaged);
        }
        self.records.resize(raw, 0);
        self.position = raw;
        if lz4_flex::block::decompress_into(&self.stored[8..end], &mut self.records).ok() != Some(raw) {
            return Err(damaged);
        }
        self.position = 0;
        self.offset += self.stored.len() as u64;
        self.stored.clear();
        Ok(true)
    }
}
