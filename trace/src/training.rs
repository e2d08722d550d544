//! What a PyTorch program's tensors are for.

use crate::record::{Account, Bytes, Nanos, Pool, StackId};
use serde::{Deserialize, Serialize};

/// The modules, optimizers and autograd graphs of one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// At its end.
    pub time: Nanos,
    /// 0 beside a census of holders, which counts it.
    pub pause: Nanos,
    pub occasion: Occasion,
    /// It ran out of time or room.
    pub partial: bool,
    /// One for each account that has tensors alive.
    pub shares: Vec<Share>,
    /// Each after the one that contains it.
    pub layers: Vec<Layer>,
    pub optimizers: Vec<Optimizer>,
    /// The smallest first dimension of the tensors that are saved for backward.
    pub batch: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Occasion {
    /// Beside a census of holders.
    #[default]
    Census,
    /// Each with the stack that calls `backward()`.
    BeforeBackward(StackId),
    AfterBackward(StackId),
}

/// An account's bytes by what they are for. Each byte is in at most one of the five roles.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub account: Account,
    /// The innermost module that was running, as an index in `Model::layers`.
    pub layer: Option<u32>,
    pub bytes: Bytes,
    pub count: u64,
    pub roles: Roles,
    /// Of the gradients, those that were made before the peak of their space.
    pub gradients_at_peak: Bytes,
    /// Of the saved bytes, weights in another precision, which do not grow with the batch.
    pub weight_copies: Bytes,
    pub saved_count: u64,
    pub largest_saved: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roles {
    pub parameters: Bytes,
    pub buffers: Bytes,
    pub gradients: Bytes,
    pub optimizer: Bytes,
    pub saved: Bytes,
}

/// The modules that have one name once the numbers in it are folded, as in `model.layers.*.mlp`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub name: String,
    pub parent: Option<u32>,
    /// The commonest class among them, and how many are of it.
    pub class: String,
    pub instances: u64,
    pub is_training: bool,
    /// Their own, without those of the modules inside them.
    pub weights: Vec<Weights>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weights {
    pub pool: Pool,
    pub bytes: Bytes,
    pub trainable: Bytes,
    /// Those in `float32`.
    pub full_precision: Bytes,
    pub largest_trainable: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Optimizer {
    pub class: String,
    /// Its defaults that are `True` or a float other than zero, and those that are `False`.
    pub enabled: Vec<String>,
    pub disabled: Vec<String>,
    /// The bytes of its parameters that need gradients.
    pub trainable: Vec<(Pool, Bytes)>,
}

/// The allocations and frees of tensors that led up to the `Model` before it, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub accounts: Vec<Account>,
    /// An index in `accounts`, and the bytes that it gained.
    pub changes: Vec<(u32, i64)>,
}
