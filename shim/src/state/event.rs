//! What a hook sends to the recorder.

use leakline_trace::{Pool, StackId};

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Kind {
    Alloc,
    Free,
    /// A block has entered `realloc`. One of the next two follows on the same thread.
    Resizing,
    /// Its address is 0 if the new block is not recorded.
    Resized,
    NotResized,
    Object,
    ObjectFreed,
    /// A small object of a free-threaded interpreter. It lies in no arena, so it counts as a block of malloc's does.
    MimallocObject,
    Shared,
    Unshared,
    Mapped,
    ArenaMapped,
    /// A large mapping, as the ledger keeps it.
    Reserved,
    /// `size` is how much of a large mapping was in memory just before it was unmapped.
    Touched,
    FileMapped,
    /// The file just mapped at `address` is a new block of named shared memory, whose inode is `size`.
    Named,
    Unmapped,
    Remapping,
    Remapped,
    /// Host memory, perhaps counted already, has been page-locked.
    Registered,
    /// `size` is the block's new address.
    Moved,
    /// The lane now belongs to the thread whose id is `address`.
    Thread,
    Step,
    /// A reading of a `for` loop's iterator. `stack` is the node of its frame, `precision` its place among
    /// that frame's loops, `address` tells its passes apart, and `size` is a packed `Place`.
    Iterated,
    /// `address` is the number of a watched container, which has outgrown its table.
    Stored,
    /// `address` is the child's id, and `size` the signal.
    ChildKilled,
    /// `size` is how many moves of the cycle have been counted. See `capture::cycle`.
    Counted,
}

/// Where a loop's iterator stands.
#[derive(Clone, Copy)]
pub struct Place {
    /// Goes up by one each turn, from any start, and wraps.
    pub position: u32,
    /// The turns still to begin, if the iterator says.
    pub left: Option<u32>,
}

impl Place {
    pub fn pack(self) -> u64 {
        u64::from(self.left.unwrap_or(u32::MAX)) << 32 | u64::from(self.position)
    }

    pub fn unpack(packed: u64) -> Place {
        Place { position: packed as u32, left: Some((packed >> 32) as u32).filter(|&left| left != u32::MAX) }
    }
}

/// How a block came to be recorded.
#[derive(Clone, Copy, PartialEq)]
pub struct Precision(pub u8);

impl Precision {
    pub const EXACT: Self = Self(0);
    /// Exact, under the stack of the `backward()` that another thread is in, and so no sign of this thread's loops.
    pub const BORROWED: Self = Self(1);
    /// Exact only because the process is young.
    pub const EARLY: Self = Self(2);

    #[inline(always)]
    pub fn is_sampled(self) -> bool {
        self.0 > Self::EARLY.0
    }

    /// The bytes that a block stands for. Other values are the log of the mean bytes between samples.
    #[inline]
    pub fn weight(self, size: u64) -> u64 {
        if !self.is_sampled() || size == 0 {
            return size;
        }
        let chance = -libm::expm1(-(size as f64) / (1u64 << self.0) as f64);
        (size as f64 / chance).round() as u64
    }
}

#[derive(Clone, Copy)]
pub struct Event {
    pub ticks: u64,
    pub address: u64,
    pub size: u64,
    pub stack: StackId,
    pub kind: Kind,
    pub pool: Pool,
    pub precision: Precision,
}

impl Event {
    #[inline(always)]
    pub fn new(kind: Kind, pool: Pool, address: usize) -> Event {
        Event {
            ticks: 0,
            address: address as u64,
            size: 0,
            stack: StackId::NONE,
            kind,
            pool,
            precision: Precision::EXACT,
        }
    }
}
