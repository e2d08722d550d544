//! Who a process was, as every JSON output names it.

use super::roles::Kind;
use super::survey::Process;
use serde::Serialize;
use std::fmt;

/// The version of the JSON outputs.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Serialize)]
pub struct Identity {
    pub pid: u32,
    pub parent_pid: u32,
    pub host: String,
    pub rank: Option<u32>,
    pub run: String,
    pub command: Vec<String>,
    pub forked: bool,
    /// Such as `main`, `rank 3`, `DataLoader worker 1` or `launcher`.
    pub role: String,
    /// It only serves the program, so views leave it out unless it leaks or dies.
    pub auxiliary: bool,
    #[serde(skip)]
    pub(crate) kind: Kind,
}

impl Identity {
    pub fn of(process: &Process) -> Identity {
        let header = process.header.clone();
        let leakline_trace::Header { pid, parent_pid, host, run, command, forked, .. } = header;
        let role = &process.role;
        let (rank, auxiliary, kind) = (role.rank, role.is_auxiliary, role.kind);
        Identity { pid, parent_pid, host, rank, run, command, forked, role: role.name(), auxiliary, kind }
    }
}

/// Leaves out launchers and the like, unless there is nothing else.
pub(crate) fn without_auxiliary<T>(processes: &[T], identity: fn(&T) -> &Identity) -> impl Iterator<Item = &T> + Clone {
    let has_others = processes.iter().any(|process| !identity(process).auxiliary);
    processes.iter().filter(move |process| !(has_others && identity(process).auxiliary))
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
        match self.kind {
            Kind::Main | Kind::Rank => write!(f, "{rank}process {}", self.pid),
            Kind::Subprocess => write!(f, "{rank}subprocess {}", self.pid),
            _ => write!(f, "{rank}{}, process {}", self.role, self.pid),
        }
    }
}

pub fn hostname() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}
