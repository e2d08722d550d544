//! Whether a stopped thread can be borrowed, and how it goes on afterwards.

use crate::attach::target::Mapping;
use libc::*;

/// What the kernel leaves in `rax` of a call that it will make again. After the last it makes `restart_syscall`.
const RESTARTS: [i64; 4] = [-512, -513, -514, RESUMES];
const RESUMES: i64 = -516;
/// `dlopen` takes a tenth of this.
const STACK_ROOM: u64 = 96 << 10;

/// Calls that neither malloc nor the loader makes while it holds a lock.
#[rustfmt::skip]
const WAITS: [c_long; 30] = [
    SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_wait, SYS_epoll_pwait,
    SYS_epoll_pwait2, SYS_nanosleep, SYS_clock_nanosleep, SYS_pause, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_wait4, SYS_waitid,
    SYS_accept, SYS_accept4, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_flock, SYS_semop, SYS_semtimedop, SYS_msgrcv,
    SYS_restart_syscall, SYS_futex,
];
/// Code that may hold those locks, or be called under them.
const DELICATE: [&str; 11] = [
    "libc.so",
    "libc-2.",
    "libpthread",
    "libdl",
    "ld-",
    "libgcc_s",
    "libleakline",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
    "libtbbmalloc",
];

fn is_waiting(registers: &user_regs_struct) -> bool {
    let result = registers.rax as i64;
    WAITS.contains(&(registers.orig_rax as c_long)) && (RESTARTS.contains(&result) || result == -i64::from(EINTR))
}

/// The registers with which the thread makes its system call again. Stopping it has made some, such as `epoll_wait`, fail.
pub fn rewound(registers: &user_regs_struct) -> user_regs_struct {
    let restarts = registers.orig_rax as i64 >= 0 && RESTARTS.contains(&(registers.rax as i64));
    match restarts || is_waiting(registers) {
        true => user_regs_struct { rax: registers.orig_rax, rip: registers.rip - 2, orig_rax: u64::MAX, ..*registers },
        false => *registers,
    }
}

/// Whether the kernel has kept the time that is left of its wait.
pub fn can_resume(registers: &user_regs_struct) -> bool {
    registers.orig_rax as i64 >= 0 && registers.rax as i64 == RESUMES
}

pub fn is_safe(registers: &user_regs_struct, mappings: &[Mapping]) -> bool {
    let around = |address| mappings.iter().find(|mapping| mapping.range.contains(&address));
    let Some((code, stack)) = around(registers.rip).zip(around(registers.rsp)) else { return false };
    // A thread's own block lies at the top of its stack. A coroutine's stack may have live neighbours just below.
    let is_own_stack =
        (registers.rsp..stack.range.end).contains(&registers.fs_base) && registers.rsp - stack.range.start > STACK_ROOM;
    let is_delicate = code.path == "[vdso]" || DELICATE.iter().any(|start| code.name().starts_with(start));
    // A mutex is waited for with the value 2, and may be one of two that malloc takes.
    let awaits_mutex = registers.orig_rax == SYS_futex as u64
        && registers.rsi as c_int & FUTEX_CMD_MASK == FUTEX_WAIT
        && registers.rdx as u32 == 2;
    let is_clear = if is_waiting(registers) { !awaits_mutex && !code.name().contains("malloc") } else { !is_delicate };
    is_clear && (stack.path == "[stack]" || is_own_stack)
}
