//! The files. None is kept open, so the program can close or reuse any descriptor it likes.

use super::tails::{self, Mapping};
use crate::state::config;
use crate::sys::context::Afresh;
use crate::sys::{self, lock::Lock};
use leakline_trace::encode::{self, Encoder};
use leakline_trace::{Header, MARKS_FILE, Nanos, PROCESS_EXTENSION, Record, TAIL_EXTENSIONS};
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

pub static OUTPUT: Lock<Option<Output>> = Lock::new(None);

#[derive(Default)]
pub struct Output {
    /// Host, process id and start time, so that no two processes anywhere share a name.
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
    buffer: Vec<u8>,
}

pub fn open(header: &Header) {
    let host: String = header.host.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let stem = format!("{host}-{}-{:x}", header.pid, header.started);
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
    fn path(&self, extension: &str) -> PathBuf {
        config::get().folder.join(format!("{}.{extension}", self.stem))
    }

    fn open(&self, extension: &str, create: bool) -> io::Result<File> {
        let mut options = OpenOptions::new();
        let is_mapped = extension != PROCESS_EXTENSION;
        options.read(is_mapped).write(true).create_new(create).append(!is_mapped);
        let file = options.mode(0o600).custom_flags(libc::O_NOFOLLOW).open(self.path(extension))?;
        if create {
            // The program's umask may have taken the owner's own rights away. Some file systems have none to set.
            let _ = file.set_permissions(Permissions::from_mode(0o600));
        }
        Ok(file)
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
        self.buffer.clear();
        if is_new {
            DirBuilder::new().recursive(true).mode(0o700).create(&config::get().folder)?;
            self.buffer.extend(encode::preamble());
            self.new_marks();
        }
        self.waiting.drain_into(&mut self.buffer);
        self.length += self.buffer.len() as u64;
        check_size_limit(self.length)?;
        self.open(PROCESS_EXTENSION, is_new)?.write_all(&self.buffer)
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
            let _ = fs::remove_file(self.path(extension));
        }
    }

    /// The bytes and the number of the folder's files.
    pub fn folder_size(&self) -> (u64, u64) {
        let entries = sys::folder::entries(&config::get().folder);
        entries
            .filter_map(|entry| entry.symlink_metadata().ok())
            .fold((0, 0), |(bytes, count), about| (bytes + about.len(), count + 1))
    }

    /// The names that `leakline mark` has added since the last call.
    pub fn new_marks(&mut self) -> Vec<String> {
        let path = config::get().folder.join(MARKS_FILE);
        let length = path.metadata().map_or(0, |about| about.len());
        let start = self.marks_read.replace(length).unwrap_or(length);
        let mut added = vec![0; length.saturating_sub(start).min(4096) as usize];
        if added.is_empty() || File::open(path).and_then(|file| file.read_exact_at(&mut added, start)).is_err() {
            return Vec::new();
        }
        String::from_utf8_lossy(&added).lines().map(str::to_owned).collect()
    }
}
