//! Settings and identity, read once at start-up, before the program can change its environment.

use crate::sys;
use leakline_trace::{Header, settings};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

#[derive(Default)]
pub struct Config {
    pub folder: PathBuf,
    pub exact: bool,
    pub native: bool,
    pub holders: bool,
    pub max_size: Option<u64>,
    pub seed: Option<u64>,
    /// Makes the recorder panic, to show that the program survives it.
    pub fault: bool,
    pub header: Header,
}

static CONFIG: OnceLock<Config> = OnceLock::new();

#[inline]
pub fn get() -> &'static Config {
    CONFIG.get_or_init(Config::default)
}

/// Unlike `get`, this may be asked before the settings have been read.
#[inline]
pub fn seed() -> Option<u64> {
    CONFIG.get()?.seed
}

pub fn load() -> Result<(), String> {
    let text = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let flag = |name: &str| text(name).is_some_and(|value| settings::is_on(&value));
    let given = std::env::var_os(settings::OUT).filter(|value| !value.is_empty());
    let given = given.ok_or_else(|| format!("{} is not set; set it to a folder for the trace", settings::OUT))?;
    let folder = std::path::absolute(given).map_err(|error| format!("{}: {error}", settings::OUT))?;
    let max_size = text(settings::MAX_SIZE).map(|size| settings::parse_size(&size)).transpose();
    let arguments = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let arguments = arguments.strip_suffix(b"\0").unwrap_or(&arguments).split(|&byte| byte == 0);
    let ranks = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
    let header = Header {
        run: text(settings::RUN).unwrap_or_default(),
        host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned(),
        command: settings::mask_secrets(arguments.map(|word| String::from_utf8_lossy(word).into_owned())),
        directory: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
        rank: ranks.iter().find_map(|name| text(name)?.parse().ok()),
        exact: flag(settings::EXACT),
        started: sys::clock::since_epoch(),
        ..Header::default()
    };
    let config = Config {
        folder,
        exact: header.exact,
        native: flag(settings::NATIVE),
        holders: !flag(settings::NO_HOLDERS),
        max_size: max_size.map_err(|error| format!("{}: {error}", settings::MAX_SIZE))?,
        seed: settings::seed()?,
        fault: text("LEAKLINE_FAULT").is_some_and(|fault| fault == "panic"),
        header,
    };
    CONFIG.set(config).map_err(|_| "the settings were read too early".to_owned())
}

/// Keeps a relative folder right for children that start somewhere else.
pub fn export_absolute_folder() {
    if std::env::var_os(settings::OUT).is_some_and(|given| !given.as_bytes().starts_with(b"/")) {
        // SAFETY: called from the constructor, before the program has threads.
        unsafe { std::env::set_var(settings::OUT, &get().folder) };
    }
}

/// `forked_from` is the parent of a child that has not called exec.
pub fn header(forked_from: Option<u32>) -> Header {
    Header {
        pid: sys::pid(),
        parent_pid: forked_from.unwrap_or_else(std::os::unix::process::parent_id),
        started: sys::clock::since_epoch() - sys::clock::now(),
        forked: forked_from.is_some(),
        ..get().header.clone()
    }
}
