//! A script may start thousands of system tools that each end in a millisecond. None of them gets a thread or a file
//! until it has allocated enough to matter, or has seen a child killed.

use crate::state::config;
use crate::sys::elf;
use leakline_trace::settings;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// A sixteenth of what a program that is not the user's must grow by to be reported.
const ALLOWANCE: usize = 1 << 20;
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/sbin", "/sbin"];

static IS_TOOL: AtomicBool = AtomicBool::new(false);
static LEFT: AtomicUsize = AtomicUsize::new(0);

/// Says whether this process begins dormant. The command that `leakline run` was given never does; its forks do.
pub fn decide() -> bool {
    let (config, program) = (config::get(), std::fs::read_link("/proc/self/exe").unwrap_or_default());
    let is_system =
        program.parent().is_some_and(|folder| SYSTEM_FOLDERS.iter().any(|system| folder.as_os_str() == *system));
    let launcher = settings::launcher_of(&config.header.run)
        .filter(|_| is_system && !config.exact && elf::first_symbol(b"Py_GetVersion").is_none());
    IS_TOOL.store(launcher.is_some(), Relaxed);
    renew();
    launcher.is_some_and(|pid| pid != std::os::unix::process::parent_id())
}

pub fn renew() {
    LEFT.store(if IS_TOOL.load(Relaxed) { ALLOWANCE } else { 0 }, Relaxed);
}

/// For a process that is not yet recorded: says whether it stays so in spite of this allocation.
pub fn absorbs(bytes: usize) -> bool {
    LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes.max(1))).is_ok()
}

/// Its next allocation starts the recording.
pub fn end() {
    LEFT.store(0, Relaxed);
}
