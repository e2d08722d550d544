//! Has one thread of another process call `dlopen`, and then a function of that library.
//!
//! At every instant the thread is in a state from which it returns to its own work unaided: the calls are made on top
//! of a signal `frame`, and no code or data of the program is changed.

mod frame;
mod glibc;
mod moment;
mod tracee;

use super::target::{Mapping, Memory, Target};
use anyhow::{Context, Result, bail};
use frame::Frame;
use glibc::Glibc;
use libc::user_regs_struct as Registers;
use nix::sys::ptrace;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};
use tracee::{Stop, Tracee};

const PATIENCE: Duration = Duration::from_secs(10);

struct Injection<'a> {
    target: Target,
    memory: Memory,
    glibc: Glibc,
    library: Option<&'a Path>,
    argument: &'a [u8],
    entry: &'a dyn Fn(&[Mapping]) -> Option<u64>,
}

/// `library` is None if it is loaded already. `entry` finds the function, which gets a pointer to `argument`.
pub(super) fn call(
    target: Target,
    library: Option<&Path>,
    argument: &[u8],
    entry: impl Fn(&[Mapping]) -> Option<u64>,
) -> Result<()> {
    let (memory, deadline) = (target.memory()?, Instant::now() + PATIENCE);
    let glibc = Glibc::find(target.pid, &memory, &target.mappings()?)?;
    let injection = Injection { target, memory, glibc, library, argument, entry: &entry };
    while Instant::now() < deadline {
        let mappings = target.mappings()?;
        for thread in candidates(target) {
            match Tracee::seize(thread) {
                Ok(tracee) => {
                    if injection.try_on(tracee, &mappings)? {
                        return Ok(());
                    }
                }
                Err(error) if !target.is_alive() || error == nix::Error::EPERM && thread == target.pid => {
                    return Err(target.refusal(&error.into()));
                }
                Err(_) => {}
            }
        }
        target.check()?;
        std::thread::sleep(Duration::from_millis(1));
    }
    bail!(
        "no thread of process {} left malloc, the loader or its locks for {} s; try again",
        target.pid,
        PATIENCE.as_secs()
    )
}

/// Sleeping threads come first: they hold the fewest locks, and lose no time. One that waits for a disk would not stop.
fn candidates(target: Target) -> Vec<i32> {
    let rank = |thread: i32| {
        let stat = std::fs::read(target.path(&format!("task/{thread}/stat"))).ok()?;
        let text = String::from_utf8_lossy(&stat);
        let (_, state) = text.rsplit_once(") ").filter(|(name, _)| !name.contains(" (leakline"))?;
        Some(("SR".find(state.get(..1)?)?, thread))
    };
    let mut ranked = Vec::from_iter(target.threads().into_iter().filter_map(rank));
    ranked.sort();
    ranked.into_iter().map(|(.., thread)| thread).collect()
}

impl Injection<'_> {
    /// Says whether the calls were made.
    fn try_on(&self, mut tracee: Tracee, mappings: &[Mapping]) -> Result<bool> {
        let (Some(Stop::Interrupted), Ok(found)) = (tracee.interrupt(), ptrace::getregs(tracee.id)) else {
            return Ok(false);
        };
        let resumed = moment::rewound(&found);
        if found.rax as i64 == -i64::from(libc::EINTR) {
            ptrace::setregs(tracee.id, resumed)?;
        }
        if !moment::is_safe(&found, mappings) || self.glibc.is_loading(&self.memory)? {
            return Ok(false);
        }
        let (mask, mut state) = (tracee.signal_mask()?, vec![0; 32 << 10]);
        tracee.extended_state(&mut state, false)?;
        let data = [self.argument, self.library.map_or(&[], |path| path.as_os_str().as_bytes()), b"\0"].concat();
        let frame = Frame::new(&resumed, mask, state.clone(), self.glibc.sigreturn, &data);
        if self.memory.write(frame.start, &frame.bytes).is_err() {
            return Ok(false);
        }
        let errno = self.glibc.errno_offset.map(|offset| found.fs_base.wrapping_add_signed(offset));
        let errno = errno.and_then(|address| Some((address, self.memory.read(address, 4).ok()?)));
        let is_called = self.make_calls(&mut tracee, &found, &frame)?;
        if let Some((address, bytes)) = errno {
            self.memory.write(address, &bytes)?;
        }
        if moment::can_resume(&found) {
            // `sigreturn` would forget how much of the wait is left, so the call that it has just entered becomes the rest of the wait.
            tracee.extended_state(&mut state, true)?;
            tracee.set_signal_mask(mask)?;
            ptrace::setregs(tracee.id, Registers { orig_rax: libc::SYS_restart_syscall as u64, ..found })?;
        }
        if !is_called {
            bail!(
                "process {} could not load the shim: it needs libgcc_s.so.1, and a glibc as new as the one that leakline was built with (the wheel needs 2.28)",
                self.target.pid
            );
        }
        Ok(true)
    }

    /// Leaves the thread entering `sigreturn`. Says whether the library was there to be called.
    fn make_calls(&self, tracee: &mut Tracee, found: &Registers, frame: &Frame) -> Result<bool> {
        const DIRECTION: u64 = 1 << 10;
        // After the first call the thread is entering `sigreturn`, which is turned into a call that does nothing.
        let mut pending_call = u64::MAX;
        let mut call = |rip, rdi, rsi| {
            let orig_rax = std::mem::replace(&mut pending_call, libc::SYS_getpid as u64);
            ptrace::setregs(
                tracee.id,
                Registers {
                    rip,
                    rdi,
                    rsi,
                    orig_rax,
                    rax: 0,
                    rsp: frame.start,
                    eflags: found.eflags & !DIRECTION,
                    ..*found
                },
            )?;
            tracee.set_signal_mask(u64::MAX)?;
            self.run_until_return(tracee, frame)
        };
        if self.library.is_some() {
            call(self.glibc.dlopen.0, frame.data + self.argument.len() as u64, self.glibc.dlopen.1)?;
        }
        let entry = (self.entry)(&self.target.mappings()?);
        entry.map(|entry| call(entry, frame.data, 0)).transpose().map(|called| called.is_some())
    }

    fn run_until_return(&self, tracee: &mut Tracee, frame: &Frame) -> Result<()> {
        let (pid, deadline) = (self.target.pid, Instant::now() + PATIENCE);
        loop {
            let stop = tracee
                .run_to_system_call(deadline)
                .with_context(|| format!("process {pid} took too long to load the shim, and goes on unrecorded"))?;
            match stop {
                Stop::Gone => bail!("process {pid} has ended"),
                Stop::Signalled(_) => {
                    bail!("process {pid} was sent a signal just then, and goes on unrecorded; try again")
                }
                _ => {}
            }
            let registers = ptrace::getregs(tracee.id)?;
            if registers.orig_rax == libc::SYS_rt_sigreturn as u64 && registers.rsp == frame.start + 8 {
                return Ok(());
            }
        }
    }
}
