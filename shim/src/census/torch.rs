//! Tensors and autograd graphs, read from memory. Torch's Python API would run the user's modes and
//! hooks, leave wrappers behind, and race with `backward()`. Every pointer is instead recognised by
//! the C++ type information behind it, so nothing rests on one version's layout being right.

use super::dtypes::DTYPES;
use super::memory::{Address, Memory, is_pointer};
use super::shapes::Shape;
use crate::cpython::layout::{class, object};
use crate::cpython::object::Object;
use crate::sys::malloc;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Tensor,
    /// Sparse, nested and other tensors that keep their data in further tensors.
    CompoundTensor,
    /// What an empty `Tensor` points to.
    Undefined,
    Storage,
    AutogradMeta,
    Node,
    /// The node of a `torch.autograd.Function`, which owns its `ctx`.
    PythonNode,
    /// The node of an in-place change to a view, whose last field owns the operation's own node.
    CopySlices,
    /// Where a graph ends in a leaf, such as a parameter, which it keeps alive.
    AccumulateGrad,
    /// Owns what a pack hook of `saved_tensors_hooks` returned.
    SavedHooks,
    /// The header of a `make_shared` block.
    SharedCount,
    Other,
}

pub struct Torch {
    pub memory: Memory,
    classes: FxHashMap<usize, Class>,
    vtables: FxHashMap<usize, bool>,
    /// Where `TensorImpl` keeps its sizes, once a tensor has shown it.
    sizes_at: Option<usize>,
}

/// The most words that are read of an object whose size is not known.
const LONGEST_GUESSED: usize = 160;

/// The words of a `SavedVariable` by which it is recognised.
const SAVED_VARIABLE_HEAD: usize = 8;

impl Torch {
    pub fn new() -> Torch {
        Torch { memory: Memory::new(), classes: FxHashMap::default(), vtables: FxHashMap::default(), sizes_at: None }
    }

    pub fn class_of(&mut self, object: usize) -> Class {
        let Some(vtable) = self.memory.word(object).filter(|&vtable| is_pointer(vtable)) else { return Class::Other };
        if let Some(&class) = self.classes.get(&vtable) {
            return class;
        }
        let class = self.classify(vtable).unwrap_or(Class::Other);
        self.classes.insert(vtable, class);
        class
    }

    fn type_name(&mut self, type_info: usize) -> Option<Vec<u8>> {
        let name = self.memory.word(type_info.checked_add(8)?)?;
        self.memory.text(name)
    }

    /// Follows first base classes, as the Itanium ABI lays them out, to one that is known.
    fn classify(&mut self, vtable: usize) -> Option<Class> {
        let mut type_info =
            self.memory.word(vtable - 16).filter(|&offset| offset == 0).and(self.memory.word(vtable - 8))?;
        for depth in 0..8 {
            match &self.type_name(type_info)?[..] {
                b"N3c1010TensorImplE" => return Some(if depth == 0 { Class::Tensor } else { Class::CompoundTensor }),
                b"N3c1019UndefinedTensorImplE" => return Some(Class::Undefined),
                b"N3c1011StorageImplE" => return Some(Class::Storage),
                b"N3c1021AutogradMetaInterfaceE" => return Some(Class::AutogradMeta),
                b"N5torch8autograd6PyNodeE" => return Some(Class::PythonNode),
                b"N5torch8autograd10CopySlicesE" => return Some(Class::CopySlices),
                b"N5torch8autograd14AccumulateGradE" => return Some(Class::AccumulateGrad),
                b"N5torch8autograd20PySavedVariableHooksE" => return Some(Class::SavedHooks),
                b"N5torch8autograd4NodeE" => return Some(Class::Node),
                name if name.starts_with(b"St23_Sp_counted_ptr_inplace") => return Some(Class::SharedCount),
                _ => {}
            }
            let own_vtable = self.memory.word(type_info)?;
            let own_type = self.memory.word(own_vtable.checked_sub(8)?)?;
            type_info = match &self.type_name(own_type)?[..] {
                b"N10__cxxabiv120__si_class_type_infoE" => self.memory.word(type_info + 16)?,
                b"N10__cxxabiv121__vmi_class_type_infoE" => self.memory.word(type_info + 24)?,
                _ => return None,
            };
        }
        None
    }

    /// The first of `words` that points to an object which `wanted` accepts.
    pub fn find(&mut self, words: &[usize], wanted: fn(Class) -> bool) -> Option<Address> {
        words.iter().copied().find(|&word| wanted(self.class_of(word))).map(Address)
    }

    /// All the words of a heap object, and where its block starts.
    pub fn contents(&mut self, Address(object): Address) -> (Address, Vec<usize>) {
        // A header left over in the block before is followed by this block's size, and not by two counts.
        let has_counts = self.memory.word(object - 8).is_some_and(|counts| counts >> 32 != 0);
        let start = if has_counts && self.class_of(object - 16) == Class::SharedCount { object - 16 } else { object };
        if malloc::is_glibcs() {
            let usable = self.memory.word(start - 8).map_or(0, |chunk| (chunk & !15).saturating_sub(8));
            return (Address(start), self.memory.words(object, usable.min(4096).saturating_sub(object - start) / 8));
        }
        // Other allocators crash when asked the size of a block that is not theirs, and `object` is a guess.
        // They keep blocks of one size together, so the object is taken to end where the next one begins.
        let mut words = self.memory.words(object, LONGEST_GUESSED);
        let next = (1..words.len()).find(|&at| (object + 8 * at).is_multiple_of(16) && self.is_vtable(words[at]));
        words.truncate(next.unwrap_or(LONGEST_GUESSED));
        (Address(start), words)
    }

    fn is_vtable(&mut self, word: usize) -> bool {
        if let Some(&known) = self.vtables.get(&word) {
            return known;
        }
        let mut kind_of_type_info = || {
            self.memory.word(word.checked_sub(16)?).filter(|&offset| offset == 0)?;
            let type_info = self.memory.word(word - 8)?;
            let own_vtable = self.memory.word(type_info)?;
            let own_type = self.memory.word(own_vtable.checked_sub(8)?)?;
            self.type_name(own_type)
        };
        let is_vtable = kind_of_type_info().is_some_and(|name| name.starts_with(b"N10__cxxabiv1"));
        if is_pointer(word) {
            self.vtables.insert(word, is_vtable);
        }
        is_vtable
    }

    /// The nodes before the one whose first `words` these are.
    pub fn next_nodes(&mut self, words: &[usize]) -> Vec<Address> {
        let edges =
            self.vector_elements(words, |torch, first| first[0] == 0 || torch.class_of(first[0]) != Class::Other);
        edges.into_iter().filter(|&word| self.class_of(word).is_node()).map(Address).collect()
    }

    /// Among the `words` of an `AccumulateGrad`, the tensor that points back to it.
    pub fn leaf_of(&mut self, node: Address, words: &[usize]) -> Option<Address> {
        let mut points_back = |tensor: Address| {
            let meta = self.class_of(tensor.0).is_tensor().then(|| self.autograd_meta(tensor)).flatten();
            meta.is_some_and(|meta| self.memory.words(meta.0, 10).contains(&node.0))
        };
        words.iter().rev().take(4).copied().map(Address).find(|&tensor| points_back(tensor))
    }

    fn autograd_meta(&mut self, tensor: Address) -> Option<Address> {
        let fields = self.memory.words(tensor.0 + 16, 3);
        self.find(&fields, |class| class == Class::AutogradMeta)
    }

    /// The fields of an `AutogradMeta` after its name, whose inline buffer holds stale bytes. The old string ABI
    /// has no such buffer.
    fn after_name(&mut self, Address(meta): Address, count: usize) -> Vec<usize> {
        let first = if self.memory.word(meta + 8) == Some(meta + 24) { 5 } else { 2 };
        self.memory.words(meta + 8 * first, count)
    }

    /// For a leaf. Its flags follow eleven pointers, or thirteen where nodes are held by `shared_ptr`, and the first
    /// three are `requires_grad`, `retains_grad` and `is_view`. The word between the two places can hold stale bytes.
    pub fn requires_grad(&mut self, leaf: Address) -> bool {
        let words = self.autograd_meta(leaf).map_or(Vec::new(), |meta| self.after_name(meta, 14));
        [11, 13].into_iter().filter_map(|at| words.get(at)).any(|word| word & 0xffff_ffff_00fe_ffff == 1)
    }

    /// What pack hooks returned for the `SavedVariable`s among `words`.
    pub fn packed_objects(&mut self, words: &[usize]) -> Vec<Address> {
        let mut candidates = words.to_vec();
        candidates.retain(|&word| self.class_of(word) == Class::SavedHooks);
        candidates.into_iter().filter_map(|hooks| self.packed_by(hooks)).collect()
    }

    /// The hooks' fields are bare pointers or wrappers, by version. Either way they lead to three Python objects: two
    /// that can be called, and then the result.
    fn packed_by(&mut self, hooks: usize) -> Option<Address> {
        let (_, words) = self.contents(Address(hooks));
        let objects =
            Vec::from_iter(words.into_iter().filter_map(|word| Some((word, self.python_type(word)?))).take(3));
        let [(_, pack), (_, unpack), (packed, _)] = objects[..] else { return None };
        let can_be_called = |class: usize| self.memory.word(class + class::CALL.offset()).is_some_and(|call| call != 0);
        [pack, unpack].into_iter().all(can_be_called).then_some(Address(packed))
    }

    /// The type of the Python object at `word`, if there is one: it starts with a count, and its type's type makes types.
    fn python_type(&mut self, word: usize) -> Option<usize> {
        const MAKES_TYPES: usize = 1 << 31;
        let count = Object::at(word).count_through(|at| self.memory.word(at)).filter(|&count| count != 0)?;
        let own = self
            .memory
            .word(word + object::TYPE.offset())
            .filter(|&own| is_pointer(own) && self.memory.word(count).is_none())?;
        let meta = self.memory.word(own + object::TYPE.offset()).filter(|&meta| is_pointer(meta))?;
        (self.memory.word(meta + class::FLAGS.offset())? & MAKES_TYPES != 0).then_some(own)
    }

    /// `words` end a `CopySlices`: an optional pointer, the pointer to the node, and up to four words more.
    pub fn wrapped_node(&mut self, words: &[usize]) -> Option<Address> {
        let pairs = words[words.len().saturating_sub(6)..].windows(2);
        let after_pointer = pairs.filter(|pair| pair[0] == 0 || is_pointer(pair[0])).map(|pair| pair[1]);
        self.find(&Vec::from_iter(after_pointer), Class::is_node)
    }

    /// The tensors of the `SavedVariable`s among `words`, and in the vectors among them. A node's unused
    /// bytes point to blocks of the past, whose addresses others now have, so a pointer alone proves nothing.
    pub fn saved_tensors(&mut self, words: &[usize]) -> Vec<Address> {
        let listed = self.vector_elements(words, |torch, first| {
            let class = torch.class_of(first[0]);
            (class.is_tensor() || class == Class::Undefined) && is_saved_variable(first)
        });
        let candidates = words.windows(SAVED_VARIABLE_HEAD).chain(listed.windows(SAVED_VARIABLE_HEAD));
        let pointers = candidates.filter(|fields| is_saved_variable(fields)).map(|fields| fields[0]);
        pointers.filter(|&word| self.class_of(word).is_tensor()).map(Address).collect()
    }

    /// The elements, as words, of every `std::vector` among `words` whose start is `wanted`.
    fn vector_elements(&mut self, words: &[usize], wanted: fn(&mut Torch, &[usize]) -> bool) -> Vec<usize> {
        let is_vector = |w: &&[usize]| {
            w.iter().all(|&end| is_pointer(end)) && w[0] < w[1] && w[1] <= w[2] && w[2] - w[0] <= 1 << 20
        };
        let mut elements = Vec::new();
        for ends in words.windows(3).filter(is_vector) {
            let length = (ends[1] - ends[0]) / 8;
            let first = self.memory.words(ends[0], length.min(SAVED_VARIABLE_HEAD));
            if !first.is_empty() && wanted(self, &first) {
                elements.extend(self.memory.words(ends[0], length));
            }
        }
        elements
    }

    /// For a tensor or a storage, whose count of references follows the pointer to its virtual table.
    pub fn is_shared(&mut self, object: Address) -> bool {
        self.memory.word(object.0 + 8).is_none_or(|counts| counts as u32 != 1)
    }

    /// The words of a storage that may be its data pointer.
    pub fn data_of(&mut self, storage: Address) -> [Address; 2] {
        [16, 24].map(|offset| Address(self.memory.word(storage.0 + offset).unwrap_or(0)))
    }

    /// A tensor's `.grad` and `.grad_fn`.
    pub fn autograd_links(&mut self, meta: Address) -> (Option<Address>, Option<Address>) {
        let links = self.after_name(meta, 2);
        (self.find(&links, Class::is_tensor), self.find(&links, Class::is_node))
    }

    /// `words` are a `TensorImpl`. From torch 1.8 it has a count, five sizes, five strides, an offset,
    /// the number of elements and the type, in a row; the place is the one where these agree.
    pub fn shape(&mut self, words: &[usize]) -> Option<Shape> {
        let read_at = |at: usize| {
            let fields = words.get(at..at + 14)?;
            let sizes = fields[1..6].get(..fields[0])?;
            let elements = sizes.iter().try_fold(1usize, |product, &size| product.checked_mul(size))?;
            (elements == fields[12]).then_some((sizes, elements as u64, DTYPES.get(fields[13] & 0xffff)))
        };
        if self.sizes_at.is_none() {
            self.sizes_at =
                (4..12).find(|&at| read_at(at).is_some_and(|(_, elements, dtype)| elements > 1 && dtype.is_some()));
        }
        let (sizes, _, dtype) = read_at(self.sizes_at?)?;
        // Without its width, a tensor of a later type would pass for a small view of its storage.
        let &(dtype, width) = dtype?;
        Some(Shape { is_numpy: false, dtype, width, sizes: sizes.to_vec() })
    }
}

/// A `SavedVariable` has its tensor, a `shared_ptr`, and, two to four words on by version, five flags.
fn is_saved_variable(fields: &[usize]) -> bool {
    let is_flags = |word: &usize| {
        let [is_empty, is_in_place, is_original, is_leaf, is_output, ..] = word.to_le_bytes();
        (is_in_place | is_leaf) <= 1 && matches!((is_empty, is_original | is_output), (0, 1) | (1, 0))
    };
    fields.len() == SAVED_VARIABLE_HEAD
        && (fields[1..3] == [0, 0] || fields[1..3].iter().all(|&word| is_pointer(word)))
        && fields[5..].iter().any(is_flags)
}

impl Class {
    pub fn is_tensor(self) -> bool {
        matches!(self, Class::Tensor | Class::CompoundTensor)
    }

    pub fn is_node(self) -> bool {
        matches!(self, Class::Node | Class::PythonNode | Class::CopySlices | Class::AccumulateGrad)
    }
}
