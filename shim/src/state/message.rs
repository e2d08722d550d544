//! Messages for the user. The writer has no stderr, so a thread of the program prints them.
//! Nothing here allocates, because the message may be that memory has run out.

use super::PATIENCE;
use crate::sys::{self, context::Afresh, lock::Lock};
use std::fmt::Display;
use std::io::{Cursor, Write};

const ROOM: usize = 2 << 10;

static PENDING: Lock<Cursor<[u8; ROOM]>> = Lock::new(Cursor::new([0; ROOM]));

/// Leaves a message for `deliver`.
pub fn say(message: impl Display) {
    if let Some(mut pending) = PENDING.lock_within(PATIENCE) {
        let _ = writeln!(pending, "leakline: {message}");
    }
}

pub fn deliver() {
    let Some(mut pending) = PENDING.try_lock().filter(|pending| pending.position() > 0) else { return };
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    let mut no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointers are valid for the calls. Raw calls are no cancellation points.
    unsafe {
        sys::syscall!(SYS_ppoll, &raw mut stderr, 1, &raw mut no_wait, 0, 0);
        // A full pipe would hold the program up, and one without a reader would end it with SIGPIPE.
        if stderr.revents == libc::POLLOUT {
            sys::syscall!(SYS_write, stderr.fd, pending.get_ref().as_ptr(), pending.position());
            pending.set_position(0);
        }
    }
}

pub fn start_afresh(why: Afresh) {
    PENDING.abandon(why, Cursor::new([0; ROOM]));
}
