//! A holder as the report gives it.

use crate::growth::holders::Holding;
use leakline_trace::{Bytes, Hold};
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Holder {
    pub path: String,
    pub bytes: Bytes,
    pub count: u64,
    pub cause: Cause,
    pub container: Option<Container>,
    /// What its views show of `bytes`, where that is little.
    pub view_bytes: Option<Bytes>,
    pub shapes: Vec<ShapeCount>,
    /// When these figures were taken, if the memory went on growing afterwards.
    pub counted_at: Option<CountedAt>,
}

#[derive(Clone, Serialize)]
pub struct CountedAt {
    pub seconds: f64,
    pub step: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Reference,
    AutogradGraph,
    View,
    Traceback,
    Hook,
    Cache,
    Garbage,
    NativeCycle,
    NativeReference,
}

#[derive(Clone, Serialize)]
pub struct Container {
    pub kind: String,
    pub length: u64,
    pub capacity: Option<u64>,
}

#[derive(Clone, Serialize)]
pub struct ShapeCount {
    pub shape: String,
    pub count: u64,
}

impl From<Holding> for Holder {
    fn from(holding: Holding) -> Holder {
        let arrays = holding.shapes.values().fold(0u64, |sum, &count| sum.saturating_add(count));
        let is_view = holding.visible <= holding.shaped / 4 && holding.shaped / arrays.max(1) > 2048;
        let cause = match holding.hold {
            Hold::Graph => Cause::AutogradGraph,
            Hold::Garbage => Cause::Garbage,
            Hold::NativeCycle => Cause::NativeCycle,
            Hold::Native => Cause::NativeReference,
            Hold::Traceback => Cause::Traceback,
            Hold::Hook => Cause::Hook,
            Hold::Cache => Cause::Cache,
            Hold::Reference if is_view => Cause::View,
            Hold::Reference => Cause::Reference,
        };
        let mut shapes: Vec<_> = holding.shapes.into_iter().map(|(shape, count)| ShapeCount { shape, count }).collect();
        shapes.sort_by_key(|shape| std::cmp::Reverse(shape.count));
        Holder {
            path: holding.path,
            bytes: holding.bytes,
            count: holding.count,
            cause,
            container: holding.container.map(|found| Container {
                kind: found.kind,
                length: found.length,
                capacity: found.capacity,
            }),
            view_bytes: is_view.then_some(holding.visible),
            shapes,
            counted_at: None,
        }
    }
}
