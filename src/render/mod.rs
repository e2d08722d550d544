//! Views. Each draws from a finished value and computes nothing.

pub mod live;
pub mod page;
pub mod progress;
pub mod reconcile;
pub mod report;
pub mod words;
