//! Single allocations and frees. They outnumber all other records, so they are delta-coded.

use crate::{Account, Address, Bytes, Nanos, Packed, Pool, StackId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub time: Nanos,
    pub thread: u32,
    pub account: Account,
    pub address: Address,
    pub size: Bytes,
    /// The bytes that this block stands for: its size, unless it was sampled.
    pub weight: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockEvent {
    Alloc(Block),
    Free { time: Nanos, pool: Pool, address: Address },
}

const POOL_BITS: u8 = 0x0f;
const FREE: u8 = 0x10;
const WEIGHTED: u8 = 0x20;
const NEW_THREAD: u8 = 0x40;

#[derive(Default)]
struct Previous {
    time: u64,
    address: u64,
    thread: u32,
}

#[derive(Default)]
pub struct Packer {
    bytes: Vec<u8>,
    previous: Previous,
}

/// Room for the longest event, so that the output grows once for each.
struct Scratch {
    bytes: [u8; 64],
    length: usize,
}

impl Scratch {
    #[inline]
    fn byte(&mut self, byte: u8) {
        self.bytes[self.length & 63] = byte;
        self.length += 1;
    }

    #[inline]
    fn number(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.byte(value as u8 | 0x80);
            value >>= 7;
        }
        self.byte(value as u8);
    }

    #[inline]
    fn change(&mut self, previous: &mut u64, value: u64) {
        let delta = value.wrapping_sub(std::mem::replace(previous, value)) as i64;
        self.number(((delta << 1) ^ (delta >> 63)) as u64);
    }
}

impl Packer {
    #[inline]
    pub fn push(&mut self, event: BlockEvent) {
        let (flags, time, pool, address) = match event {
            BlockEvent::Free { time, pool, address } => (FREE, time, pool, address),
            BlockEvent::Alloc(block) => {
                let weighted = if block.weight == block.size { 0 } else { WEIGHTED };
                let moved = if block.thread == self.previous.thread { 0 } else { NEW_THREAD };
                (weighted | moved, block.time, block.account.pool, block.address)
            }
        };
        let mut out = Scratch { bytes: [0; 64], length: 0 };
        let (number, device) = pool_number(pool);
        out.byte(number | flags);
        if let Some(device) = device {
            out.byte(device);
        }
        out.change(&mut self.previous.time, time);
        out.change(&mut self.previous.address, address);
        if let BlockEvent::Alloc(block) = event {
            out.number(block.size);
            out.number(block.account.stack.0.into());
            if flags & WEIGHTED != 0 {
                out.number(block.weight);
            }
            if flags & NEW_THREAD != 0 {
                out.number(block.thread.into());
                self.previous.thread = block.thread;
            }
        }
        let end = self.bytes.len() + out.length;
        self.bytes.extend_from_slice(&out.bytes);
        self.bytes.truncate(end);
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn take(&mut self) -> Packed {
        self.previous = Previous::default();
        let packed = Packed(self.bytes.clone());
        self.bytes.clear();
        packed
    }
}

fn pool_number(pool: Pool) -> (u8, Option<u8>) {
    match pool {
        Pool::Heap => (0, None),
        Pool::CpuTensor => (1, None),
        Pool::Pinned => (2, None),
        Pool::Arena => (3, None),
        Pool::CudaTensor(device) => (4, Some(device)),
        Pool::Segment(device) => (5, Some(device)),
        Pool::Direct(device) => (6, Some(device)),
        Pool::Pooled(device) => (7, Some(device)),
        Pool::Managed(device) => (8, Some(device)),
    }
}

/// The events of one `Record::Blocks`. It ends early at bytes that are no event.
pub struct Unpacker<'a> {
    bytes: &'a [u8],
    previous: Previous,
}

impl Packed {
    pub fn events(&self) -> Unpacker<'_> {
        Unpacker { bytes: &self.0, previous: Previous::default() }
    }
}

impl Unpacker<'_> {
    fn byte(&mut self) -> Option<u8> {
        let (&first, rest) = self.bytes.split_first()?;
        self.bytes = rest;
        Some(first)
    }

    fn number(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn changed(&mut self, previous: u64) -> Option<u64> {
        let coded = self.number()?;
        Some(previous.wrapping_add((coded >> 1) ^ (coded & 1).wrapping_neg()))
    }
}

impl Iterator for Unpacker<'_> {
    type Item = BlockEvent;

    fn next(&mut self) -> Option<BlockEvent> {
        let flags = self.byte()?;
        let pool = match flags & POOL_BITS {
            0 => Pool::Heap,
            1 => Pool::CpuTensor,
            2 => Pool::Pinned,
            3 => Pool::Arena,
            4 => Pool::CudaTensor(self.byte()?),
            5 => Pool::Segment(self.byte()?),
            6 => Pool::Direct(self.byte()?),
            7 => Pool::Pooled(self.byte()?),
            8 => Pool::Managed(self.byte()?),
            _ => return None,
        };
        let time = self.changed(self.previous.time)?;
        let address = self.changed(self.previous.address)?;
        (self.previous.time, self.previous.address) = (time, address);
        if flags & FREE != 0 {
            return Some(BlockEvent::Free { time, pool, address });
        }
        let size = self.number()?;
        let account = Account { stack: StackId(self.number()? as u32), pool };
        let weight = if flags & WEIGHTED != 0 { self.number()? } else { size };
        if flags & NEW_THREAD != 0 {
            self.previous.thread = self.number()? as u32;
        }
        Some(BlockEvent::Alloc(Block { time, thread: self.previous.thread, account, address, size, weight }))
    }
}
