//! Settings and identity, read as a recording starts, before the program can change its environment.

use crate::sys;
use leakline_trace::mask::{self, Privacy};
use leakline_trace::{Header, LocalRank, attachment, settings};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{
    AtomicPtr,
    Ordering::{Acquire, Release},
};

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
    /// Given when the process has been attached to.
    pub lease: Option<PathBuf>,
    pub privacy: Privacy,
    /// Not masked, so it must not be written: `header` gives the one that may be.
    pub header: Header,
    pub local_rank: Option<LocalRank>,
}

/// Each attachment leaves its settings behind, as a thread may still be reading them.
static CONFIG: AtomicPtr<Config> = AtomicPtr::new(std::ptr::null_mut());

#[inline]
fn loaded() -> Option<&'static Config> {
    // SAFETY: what is stored is never freed.
    unsafe { CONFIG.load(Acquire).as_ref() }
}

#[inline]
pub fn get() -> &'static Config {
    static UNSET: LazyLock<Config> = LazyLock::new(Config::default);
    loaded().unwrap_or_else(|| &UNSET)
}

#[inline]
pub fn seed() -> Option<u64> {
    loaded()?.seed
}

fn command_of(process: &str) -> Vec<String> {
    let arguments = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    let arguments = arguments.strip_suffix(b"\0").unwrap_or(&arguments).split(|&byte| byte == 0);
    arguments.map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

/// `setting` looks one up by its variable's name.
pub fn load(setting: impl Fn(&str) -> Option<OsString>) -> Result<(), String> {
    let setting = |name: &str| setting(name).filter(|value| !value.is_empty());
    let text = |name: &str| setting(name)?.into_string().ok();
    let flag = |name: &str| text(name).is_some_and(|value| settings::is_on(&value));
    let given = setting(settings::OUT);
    let given = given.ok_or_else(|| format!("{} is not set; set it to a folder for the trace", settings::OUT))?;
    let folder = std::path::absolute(given).map_err(|error| format!("{}: {error}", settings::OUT))?;
    let max_size = text(settings::MAX_SIZE).map(|size| settings::parse_size(&size)).transpose();
    let ranks = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
    let header = Header {
        run: text(settings::RUN).unwrap_or_default(),
        host: sys::host_name(),
        command: command_of("self"),
        directory: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
        rank: ranks.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()),
        exact: flag(settings::EXACT),
        started: sys::clock::since_epoch(),
        ..Header::default()
    };
    let number = |name: &str| std::env::var(name).ok()?.parse().ok();
    let is_revealed = flag(settings::REVEAL);
    let hides_difference_from_parent = !is_revealed && header.rank.is_some() && {
        let parents = command_of(&std::os::unix::process::parent_id().to_string());
        parents != header.command && mask::command(&parents) == mask::command(&header.command)
    };
    let config = Config {
        folder,
        exact: header.exact,
        native: flag(settings::NATIVE),
        holders: !flag(settings::NO_HOLDERS),
        max_size: max_size.map_err(|error| format!("{}: {error}", settings::MAX_SIZE))?,
        seed: settings::seed()?,
        fault: text("LEAKLINE_FAULT").is_some_and(|fault| fault == "panic"),
        lease: setting(attachment::LEASE).map(PathBuf::from),
        privacy: Privacy { is_revealed, hides_difference_from_parent },
        header,
        local_rank: number("LOCAL_RANK").map(|local| LocalRank { local, node: number("NODE_RANK").unwrap_or(0) }),
    };
    CONFIG.store(Box::into_raw(Box::new(config)), Release);
    Ok(())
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
    let mut header = get().header.clone();
    if !get().privacy.is_revealed {
        (header.command, header.directory) = (mask::command(&header.command), String::new());
    }
    Header {
        pid: sys::pid(),
        parent_pid: forked_from.unwrap_or_else(std::os::unix::process::parent_id),
        started: sys::clock::since_epoch() - sys::clock::now(),
        forked: forked_from.is_some(),
        ..header
    }
}
