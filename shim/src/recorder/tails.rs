//! A tail file. It is rewritten several times a second, which a shared file system would not bear from many
//! processes, so it is mapped: the kernel keeps the newest bytes when the process is killed, and writes them when it likes.

use crate::sys;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

/// Ends what a reader takes for chunks, before the remains of a longer tail.
pub const TERMINATOR: [u8; 12] = [0xff; 12];

pub struct Mapping {
    start: usize,
    length: usize,
}

impl Mapping {
    /// Writes the file the usual way, with room to grow. None if the file system maps no files.
    pub fn write_and_map(file: &File, bytes: &[u8]) -> io::Result<Option<Mapping>> {
        let length = room_for(bytes.len());
        file.write_all_at(bytes, 0)?;
        file.set_len(length as u64)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping touches no existing memory, and only `Mapping` knows of it.
        unsafe {
            let start = sys::syscall!(SYS_mmap, 0, length, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
            Ok((start != -1).then(|| {
                libc::madvise(start as _, length, libc::MADV_DONTFORK);
                Mapping { start: start as usize, length }
            }))
        }
    }

    /// Says whether it could. The bytes go through a pipe, so that the kernel does the copying: a full disk or a file
    /// that has been cut short is then an error, and not the `SIGBUS` that would end the program.
    pub fn write(&self, bytes: &[u8]) -> bool {
        let Ok((outlet, mut inlet)) = io::pipe() else { return false };
        let copy = |(index, piece): (usize, &[u8])| {
            let place = self.start + index * libc::PIPE_BUF;
            // SAFETY: the kernel writes only within the mapping.
            inlet.write_all(piece).is_ok()
                && unsafe { libc::read(outlet.as_raw_fd(), place as _, piece.len()) } == piece.len() as isize
        };
        bytes.len() <= self.length && bytes.chunks(libc::PIPE_BUF).enumerate().all(copy)
    }
}

pub fn room_for(bytes: usize) -> usize {
    (bytes + bytes / 2).next_multiple_of(512)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing else refers to these pages.
        unsafe { sys::syscall!(SYS_munmap, self.start, self.length) };
    }
}
