//! An attached recording lasts while `leakline attach` keeps a file locked. The kernel unlocks it however that ends.

use crate::state::config;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static HAS_ENDED: AtomicBool = AtomicBool::new(false);

/// Returns `has_ended`, which is false where there is no lease.
pub fn check() -> bool {
    let is_held = |path| match File::open(path) {
        // SAFETY: the descriptor is open. A shared lock is had only where nobody has the exclusive one.
        Ok(file) => (unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_SH | libc::LOCK_NB) }) != 0,
        Err(_) => false,
    };
    HAS_ENDED.store(config::get().lease.as_ref().is_some_and(|path| !is_held(path)), SeqCst);
    has_ended()
}

pub fn has_ended() -> bool {
    HAS_ENDED.load(SeqCst)
}

pub fn start_afresh() {
    HAS_ENDED.store(false, SeqCst);
}

/// `leakline attach` removes the file when it ends the lease itself.
pub fn was_abandoned() -> bool {
    config::get().lease.as_ref().is_some_and(|path| path.exists())
}

pub fn tidy_up() {
    if let Some(path) = config::get().lease.as_ref().filter(|_| has_ended() && was_abandoned()) {
        let _ = fs::remove_file(path).map(|()| path.parent().map(fs::remove_dir));
    }
}
