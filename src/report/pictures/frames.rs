//! A process's frames, each once.

use crate::replay::sites::Frame;
use rustc_hash::FxHashMap;

/// The innermost frames are kept of a deeper stack.
const MAX_DEPTH: usize = 128;

#[derive(Default)]
pub(super) struct Frames {
    list: Vec<Frame>,
    indices: FxHashMap<Frame, usize>,
}

impl Frames {
    pub fn index(&mut self, frame: &Frame) -> usize {
        self.indices.get(frame).copied().unwrap_or_else(|| {
            self.indices.insert(frame.clone(), self.list.len());
            self.list.push(frame.clone());
            self.list.len() - 1
        })
    }

    /// Takes a stack with its innermost frame first, and gives it with the outermost first.
    pub fn path(&mut self, stack: &[Frame]) -> Vec<usize> {
        stack.iter().take(MAX_DEPTH).rev().map(|frame| self.index(frame)).collect()
    }

    pub fn into_list(self) -> Vec<Frame> {
        self.list
    }
}
