//! All of leakline that runs inside the traced process. It records and never judges, and whatever
//! goes wrong in it, the program runs on. `docs/architecture.md` has the tour.

// Unit tests leave the hooks out, so that the test runner is not itself traced.
#![cfg_attr(test, allow(dead_code, unused_imports))]

mod census;
mod config;
mod exports;
mod gauges;
mod hooks;
mod installed;
mod lifecycle;
mod moments;
mod python;
mod recorder;
mod stack;
mod sys;
mod thread;
