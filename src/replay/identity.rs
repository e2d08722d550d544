//! Who a process was, as every JSON output names it.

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
}

impl Identity {
    pub fn of(process: &Process) -> Identity {
        let header = process.header.clone();
        let leakline_trace::Header { pid, parent_pid, host, rank, run, command, forked, .. } = header;
        Identity { pid, parent_pid, host, rank, run, command, forked }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
        let worker = if self.forked { format!(", forked from {}", self.parent_pid) } else { String::new() };
        write!(f, "{rank}process {}{worker}", self.pid)
    }
}

pub fn hostname() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}
