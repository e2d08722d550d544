//! How memory moved: which loop is the step, each site's floor over it, and the shape of that floor.
//! `docs/method.md` explains the rules.

pub mod blame;
pub mod history;
pub mod holders;
pub(crate) mod judge;
pub(crate) mod path;
pub mod series;
pub mod shape;

pub use crate::replay::{loops, phases};
