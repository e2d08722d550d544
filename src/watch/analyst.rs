//! Makes the usual report of a trace again and again, seldom enough that the machine does not notice.

use crate::replay::Trace;
use crate::report::{self, Options, model::Report};
use crossbeam_channel::{RecvTimeoutError, Sender, TryRecvError};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// After each analysis it rests this many times as long as the analysis worked.
const REST: u32 = 50;

pub struct Task {
    pub paths: Vec<PathBuf>,
    /// Only the processes of this run.
    pub run: Option<String>,
    pub user_code: Vec<String>,
    /// The least wait before the next analysis, given the time since the start.
    pub wait: fn(Duration) -> Duration,
}

/// The analyses stop when this is dropped.
pub struct Analyst {
    _alive: Sender<()>,
}

fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// None if no thread could be started.
pub fn start(task: Task, mut deliver: impl FnMut(Report) -> ControlFlow<()> + Send + 'static) -> Option<Analyst> {
    let (alive, dropped) = crossbeam_channel::bounded(0);
    // A pool of one keeps the analysis's parallel loops on this thread.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "background".to_owned());
    pool.panic_handler(drop).build().ok()?.spawn(move || {
        // SAFETY: no pointers are involved. On Linux this lowers only the calling thread's priority.
        unsafe { libc::nice(19) };
        let options = Options { user_code: task.user_code, ..Options::default() };
        let (started, mut rest, mut symbols) = (Instant::now(), Duration::ZERO, None);
        while dropped.recv_timeout((task.wait)(started.elapsed()).max(rest)) == Err(RecvTimeoutError::Timeout) {
            let before = thread_time();
            // A trace that cannot be read yet may be readable next time.
            if let Ok(mut trace) = Trace::open_run(&task.paths, task.run.as_deref()) {
                trace.symbols = symbols.take().unwrap_or(trace.symbols);
                let report = report::build(&trace, &options);
                let unwanted = dropped.try_recv() == Err(TryRecvError::Disconnected);
                if unwanted || report.is_ok_and(|report| deliver(report).is_break()) {
                    return;
                }
                symbols = Some(trace.symbols);
            }
            // The rest grows by degrees, so that one slow analysis, such as the first to read symbols, is no long silence.
            rest = ((thread_time() - before) * REST).min(started.elapsed() / 2 + rest);
        }
    });
    Some(Analyst { _alive: alive })
}
