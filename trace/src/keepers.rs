//! What keeps a census's holders alive, and the statements that store into it.

use crate::record::{Address, Bytes, Container, Pool};
use serde::{Deserialize, Serialize};

/// A container on a holder's path, or the last variable or attribute of that path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keeper {
    pub path: String,
    /// The class and attribute that it belongs to, as in `EventBus._items`.
    pub owner: Option<String>,
    /// The longest of those that the path reaches, and its address.
    pub container: Option<Container>,
    pub object: Address,
    /// It belongs to a weak dictionary or set.
    pub is_weak: bool,
    /// Those of the next census that lie behind it, as indices.
    pub holders: Vec<u32>,
    /// What no name would reach any more if it were emptied or dropped.
    pub frees: Vec<(Pool, Bytes)>,
    pub wraps: Option<Wrappers>,
    /// The one statement of the source that can store into it.
    pub statement: Option<Statement>,
}

/// Objects of an extension's type, whose memory the census cannot see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wrappers {
    pub class: String,
    /// The path of the extension.
    pub library: String,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub file: String,
    pub line: u32,
    pub function: String,
    pub text: String,
}
