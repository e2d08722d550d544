//! The analyzer and the command. It judges traces and never touches the program.

mod attach;
pub mod cli;
pub mod diff;
pub mod export;
pub mod growth;
pub mod launch;
mod peak;
pub mod reconcile;
pub mod render;
pub mod replay;
pub mod report;
pub mod symbols;
mod thresholds;
mod units;
pub mod watch;
