//! The shapes of tensors and arrays. A million tensors have few, so each is kept once.

use rustc_hash::FxHashMap;
use std::fmt;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    pub is_numpy: bool,
    pub dtype: &'static str,
    /// The bytes of an element.
    pub width: u64,
    pub sizes: Vec<usize>,
}

impl Shape {
    pub fn elements(&self) -> u64 {
        self.sizes.iter().fold(1, |product, &size| product.saturating_mul(size as u64))
    }

    /// A view can have far fewer than its storage.
    pub fn bytes(&self) -> u64 {
        self.elements().saturating_mul(self.width)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{:?}", if self.is_numpy { "numpy " } else { "" }, self.dtype, self.sizes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ShapeId(u32);

#[derive(Default)]
pub struct Shapes {
    all: Vec<Shape>,
    ids: FxHashMap<Shape, ShapeId>,
}

impl Shapes {
    pub fn intern(&mut self, shape: Shape) -> ShapeId {
        *self.ids.entry(shape).or_insert_with_key(|shape| {
            self.all.push(shape.clone());
            ShapeId(self.all.len() as u32 - 1)
        })
    }

    pub fn get(&self, id: ShapeId) -> &Shape {
        &self.all[id.0 as usize]
    }
}
