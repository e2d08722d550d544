//! The edges of tensors and autograd graphs, which the garbage collector cannot see.

use super::classes::Kind;
use super::graph::{Graph, What};
use super::memory::Address;
use super::shapes::Shape;
use super::torch::Class;
use crate::cpython::layout::{class, object};
use crate::cpython::object::Object;

/// A graph node's vector of edges lies within this many words of its start.
const EDGES_WITHIN: usize = 20;

impl Graph {
    pub(super) fn expand_wrapper(&mut self, object: Object) {
        // SAFETY: see `Graph::new`. Each of these types has its C++ pointer in one of its first two fields.
        let words = unsafe { object.field::<[usize; 2]>(object::FIRST) };
        if let Some(tensor) = self.torch.find(&words, Class::is_tensor) {
            self.link(tensor, What::Tensor);
        } else if let Some(storage) = self.torch.find(&words, |class| class == Class::Storage) {
            self.own_storage(storage, None);
        } else if let Some(node) = self.torch.find(&words, Class::is_node) {
            self.link(node, What::GraphNode);
        }
    }

    pub(super) fn expand_context(&mut self, context: Object) {
        let words = self.torch.memory.words(context.address(), 40);
        self.link_saved(&words);
    }

    fn own_storage(&mut self, storage: Address, shape: Option<Shape>) {
        self.has_shared_tensors |= self.torch.is_shared(storage);
        self.own(self.targets.at(storage), None);
        let data = self
            .torch
            .data_of(storage)
            .into_iter()
            .find_map(|word| self.targets.in_crowd(word).or_else(|| self.targets.around(word)));
        let data = data.or_else(|| self.earlier_storage(storage));
        self.own(data, shape);
    }

    pub(super) fn expand_tensor(&mut self, tensor: Address) {
        let words = self.torch.memory.words(tensor.0, 26);
        self.has_shared_tensors |= self.torch.is_shared(tensor);
        self.own(self.targets.at(tensor), None);
        let fields = words.get(2..5).unwrap_or_default();
        if let Some(storage) = self.torch.find(fields, |class| class == Class::Storage) {
            let shape = self.torch.shape(&words);
            self.own_storage(storage, shape);
        }
        if self.torch.class_of(tensor.0) == Class::CompoundTensor {
            let (_, words) = self.torch.contents(tensor);
            let first = self.edges.len();
            for &word in words.get(20..).unwrap_or_default() {
                if self.torch.class_of(word).is_tensor() {
                    self.link(Address(word), What::Tensor);
                }
            }
            self.parts.extend(&self.edges[first..]);
        }
        if let Some(meta) = self.torch.find(fields, |class| class == Class::AutogradMeta) {
            self.own(self.targets.at(meta), None);
            let (grad, grad_fn) = self.torch.autograd_links(meta);
            grad.into_iter().for_each(|grad| self.link(grad, What::Tensor));
            grad_fn.into_iter().for_each(|node| self.link(node, What::GraphNode));
        }
    }

    fn link_saved(&mut self, words: &[usize]) {
        self.torch.saved_tensors(words).into_iter().for_each(|tensor| self.link(tensor, What::Tensor));
        let packed = self.torch.packed_objects(words);
        self.packed.extend(packed);
    }

    /// A node holds its saved tensors directly or in vectors, and the nodes before it in a vector.
    /// Its direct pointers to other nodes are weak, but for that of `CopySlices`.
    pub(super) fn expand_graph_node(&mut self, node: Address) {
        let (start, words) = self.torch.contents(node);
        self.own(self.targets.at(start), None);
        // The edges come before any field that could hold stale bytes.
        let (head, rest) = words.split_at(words.len().min(EDGES_WITHIN));
        let class = self.torch.class_of(node.0);
        if class == Class::AccumulateGrad {
            return self.torch.leaf_of(node, rest).into_iter().for_each(|leaf| self.link(leaf, What::Tensor));
        }
        self.link_saved(rest);
        self.torch.next_nodes(head).into_iter().for_each(|next| self.link(next, What::GraphNode));
        if class == Class::CopySlices
            && let Some(inner) = self.torch.wrapped_node(rest)
        {
            self.link(inner, What::GraphNode);
        }
        if class == Class::PythonNode
            && let Some(context) = words.iter().copied().find(|&word| self.is_context(word))
        {
            self.link(Address(context), What::Python(Kind::Context));
        }
    }

    /// Whether a word found in C++ memory is a live `ctx`. A freed object's count is 0 or a link in a free list.
    fn is_context(&mut self, word: usize) -> bool {
        let memory = &mut self.torch.memory;
        let alive =
            Object::at(word).count_through(|at| memory.word(at)).is_some_and(|count| (1..1 << 20).contains(&count));
        let mut class = memory.word(word.wrapping_add(object::TYPE.offset())).filter(|_| alive);
        for _ in 0..8 {
            let Some(current) = class else { break };
            let name = memory.word(current.wrapping_add(class::NAME.offset())).and_then(|name| memory.text(name));
            if name.is_some_and(|name| name == b"torch._C._FunctionBase") {
                return true;
            }
            class = memory.word(current.wrapping_add(class::BASE.offset()));
        }
        false
    }
}
