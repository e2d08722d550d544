//! The files. None is kept open, so the program can close or reuse any descriptor it likes.

use super::folder::{Access, Folder};
use super::tails::{self, Mapping};
use crate::sys::context::Afresh;
use crate::sys::{self, lock::Lock};
use leakline_trace::encode::{self, Encoder};
use leakline_trace::gaps::Stem;
use leakline_trace::{Header, Nanos, PROCESS_EXTENSION, Record, TAIL_EXTENSIONS};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

pub static OUTPUT: Lock<Option<Output>> = Lock::new(None);

#[derive(Default)]
pub struct Output {
    folder: Folder,
    stem: String,
    length: u64,
    /// Records that are in the tail, and not yet in the file.
    pub waiting: Encoder,
    /// The newest state, which ends each tail, and the lengths of the file and of `waiting` at the last one.
    newest: (Vec<Record>, (u64, usize)),
    tails: [Option<Mapping>; 2],
    tails_written: usize,
    /// How much of the marks file was there before, or has been acted on.
    marks_read: Option<u64>,
}

pub fn open(header: &Header) {
    let stem = Stem { host: &header.host, pid: header.pid, time: header.started }.to_string();
    *OUTPUT.lock() = Some(Output { stem, ..Output::default() });
}

pub fn start_afresh(why: Afresh) {
    OUTPUT.abandon(why, None);
}

/// Writing past `RLIMIT_FSIZE` raises a signal that would end the program.
fn check_size_limit(length: u64) -> io::Result<()> {
    let is_over = sys::soft_limit(libc::RLIMIT_FSIZE).is_some_and(|limit| length > limit);
    if is_over { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

impl Output {
    fn open(&mut self, extension: &str, create: bool) -> io::Result<File> {
        let access = if extension == PROCESS_EXTENSION { Access::Append } else { Access::Map };
        self.folder.open(&format!("{}.{extension}", self.stem), access, create)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Moves what is waiting to the file.
    pub fn append(&mut self) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let is_new = self.length == 0;
        let mut bytes = if is_new { encode::preamble() } else { Vec::new() };
        // Pages that are never written cost nothing, and growing would copy.
        bytes.reserve(self.waiting.len());
        self.waiting.drain_into(&mut bytes);
        self.length += bytes.len() as u64;
        check_size_limit(self.length)?;
        let mut file = self.open(PROCESS_EXTENSION, is_new)?;
        if is_new {
            self.new_marks();
        }
        file.write_all(&bytes)
    }

    /// Overwrites the older of the two tails, so that one is whole whenever the process dies. Without `newest`, the
    /// state is as it was. `touch` goes through the file system, which shows other hosts that the process lives.
    pub fn write_tail(&mut self, newest: Option<Vec<Record>>, time: Nanos, touch: bool) -> io::Result<()> {
        let lengths = (self.length, self.waiting.len());
        if std::mem::replace(&mut self.newest.1, lengths) == lengths && newest.is_none() && !touch {
            return Ok(());
        }
        self.newest.0 = newest.unwrap_or_else(|| std::mem::take(&mut self.newest.0));
        let mut bytes = encode::file(&[Record::TailAt { length: self.length, time }]);
        self.waiting.copy_into(&mut bytes);
        bytes.extend(&encode::file(&self.newest.0)[encode::preamble().len()..]);
        bytes.extend(tails::TERMINATOR);
        let (turn, is_new) = (self.tails_written % 2, self.tails_written < 2);
        self.tails_written += 1;
        if touch || !self.tails[turn].as_ref().is_some_and(|tail| tail.write(&bytes)) {
            check_size_limit(tails::room_for(bytes.len()) as u64)?;
            self.tails[turn] = None;
            self.tails[turn] = Mapping::write_and_map(&self.open(TAIL_EXTENSIONS[turn], is_new)?, &bytes)?;
        }
        Ok(())
    }

    pub fn remove_tails(&mut self) {
        (self.tails, self.newest) = Default::default();
        for extension in TAIL_EXTENSIONS.iter().take(std::mem::take(&mut self.tails_written)) {
            self.folder.remove(&format!("{}.{extension}", self.stem));
        }
    }

    /// The bytes and the number of the folder's files.
    pub fn folder_size(&self) -> (u64, u64) {
        self.folder.size()
    }

    /// The names that `leakline mark` has added since the last call.
    pub fn new_marks(&mut self) -> Vec<String> {
        let file = self.folder.marks();
        let length = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |about| about.len());
        // Marks that could not be opened this time must not be taken for new ones the next.
        let start = self.marks_read.unwrap_or(length);
        self.marks_read = Some(length.max(start));
        let mut added = vec![0; length.saturating_sub(start).min(4096) as usize];
        if added.is_empty() || file.is_none_or(|file| file.read_exact_at(&mut added, start).is_err()) {
            return Vec::new();
        }
        String::from_utf8_lossy(&added).lines().map(str::to_owned).collect()
    }
}
