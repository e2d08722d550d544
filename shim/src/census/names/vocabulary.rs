//! Tells the names that the program's code spells out from those that came with its data. Only the first kind may be
//! recorded: a dictionary's key, or a name given to `setattr`, can be a person's name or a token.
//!
//! Code is read only when a name is in doubt, the user's first, and each module once. The unsafe blocks rest on the
//! promise of `Graph::new`.

use crate::capture::stack::table::{CODES, TABLE};
use crate::census::classes;
use crate::census::graph::{Graph, NodeId};
use crate::census::roots::running_frames;
use crate::cpython::layout::class;
use crate::cpython::object::Object;
use crate::recorder::{self, source};
use crate::state::config;
use crate::sys::{clock, kept::Kept};
use leakline_trace::mask;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::cell::RefCell;
use std::hash::BuildHasher;

/// Longer constants are sentences, and no names.
const LONGEST_WORD: usize = 64;
/// Through how many wrappers a function is looked for: a property, a decorator's closure, its cell, and so on.
const MOST_WRAPPERS: u8 = 8;
/// An object with more references than this is a collection, and no wrapper.
const MOST_WRAPPED: usize = 24;
/// A program that makes code without end must not make these sets grow with it.
const MOST_REMEMBERED: usize = 400_000;
/// As in `layer12`. A longer number may be somebody's.
const MOST_COUNTER_DIGITS: usize = 3;

/// What has been read so far. Words are kept as their hashes.
#[derive(Default)]
struct Words {
    users: FxHashSet<u64>,
    libraries: FxHashSet<u64>,
    /// Each namespace with its length when it was read, so that one which was still being imported is read again.
    modules: FxHashSet<(Object, usize)>,
    files: FxHashSet<String>,
}

static KEPT: Kept<Words> = Kept::new();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Code {
    Users,
    Libraries,
    /// The methods of one class and its bases, wherever they were defined.
    Class(Object),
}

/// One census's use of the words.
#[derive(Default)]
pub struct Vocabulary(RefCell<Option<Reader>>);

struct Reader {
    words: Box<Words>,
    has_read: FxHashSet<Code>,
    /// The namespaces of the libraries that this census has yet to read, the next one last.
    unread: Option<Vec<Object>>,
    seen: FxHashSet<Object>,
    /// The last code's file, and whether it is the user's. Most functions share theirs with the one before.
    last_file: (Object, bool),
    /// The offsets of a code object's constants and names, as its type declares them.
    code_fields: Vec<usize>,
    reading_time: u64,
}

impl Vocabulary {
    /// The processor time that this census has spent on reading code. Later ones will not have to, so it is not
    /// taken from the time for finding holders.
    pub fn reading_time(&self) -> u64 {
        self.0.borrow().as_ref().map_or(0, |reader| reader.reading_time)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        KEPT.put(std::mem::take(&mut self.words));
    }
}

fn hash(word: &str) -> u64 {
    FxBuildHasher.hash_one(word)
}

/// `layer` for `layer_3`.
fn stem(word: &str) -> &str {
    let counter = word.bytes().rev().take_while(u8::is_ascii_digit).take(MOST_COUNTER_DIGITS).count();
    word[..word.len() - counter].trim_end_matches('_')
}

/// `layer_` for the `layer_%d` or `layer_{i}` from which numbered names are made.
fn before_fields(constant: &str) -> &str {
    constant.split(['%', '{']).next().unwrap_or(constant)
}

impl Graph {
    fn with_reader(&self, ask: impl FnOnce(&mut Reader) -> bool) -> bool {
        config::get().privacy.is_revealed
            || ask(self.vocabulary.0.borrow_mut().get_or_insert_with(|| Reader::new(self)))
    }

    /// Libraries have so many constants that a person's name may be among them by chance. So their word counts
    /// only for a dictionary that has no other kind of key.
    pub fn may_show_key(&self, key: &str, all_keys: impl IntoIterator<Item = String>) -> bool {
        self.with_reader(|reader| {
            reader.knows(self, key, &[Code::Users], false)
                || all_keys.into_iter().all(|key| reader.knows(self, &key, &[Code::Users, Code::Libraries], true))
        })
    }

    /// Whether the user's code, and not only a library's, refers to this attribute of the object at `owner`.
    pub fn is_users_attribute(&self, owner: NodeId, name: &str) -> bool {
        let mut reader = self.vocabulary.0.borrow_mut();
        (!name.starts_with('_') || self.is_of_users_class(owner))
            && reader.get_or_insert_with(|| Reader::new(self)).knows(self, name, &[Code::Users], false)
    }

    /// The name of one of `owner`'s attributes or submodules, or else `*`.
    pub fn shown_attribute<'a>(&self, owner: Object, name: &'a str) -> &'a str {
        // SAFETY: see above.
        let places = [Code::Users, Code::Class(unsafe { owner.class() }), Code::Libraries];
        if self.with_reader(|reader| reader.knows(self, name, &places, true)) { name } else { "*" }
    }

    /// The name of a global of the module that `file` holds, or else `*`. One that `globals()` made may be data.
    pub fn shown_global<'a>(&self, file: &str, name: &'a str) -> &'a str {
        let has_source = file.ends_with(".py") && self.own_files.iter().any(|own| own == file);
        let is_known = |reader: &mut Reader| reader.knows(self, name, &[Code::Users, Code::Libraries], true);
        if !has_source || self.with_reader(is_known) { name } else { "*" }
    }
}

impl Reader {
    fn new(graph: &Graph) -> Reader {
        let has_room =
            |words: &Words| words.users.len() + words.libraries.len() + words.modules.len() < MOST_REMEMBERED;
        // SAFETY: see above.
        let members = unsafe { classes::members(graph.api.PyCode_Type) }.into_iter();
        let fields = members.filter(|(name, _)| name == "co_consts" || name == "co_names");
        Reader {
            words: KEPT.take().filter(|words| has_room(words)).unwrap_or_default(),
            has_read: FxHashSet::default(),
            unread: None,
            seen: FxHashSet::default(),
            last_file: (Object::NULL, false),
            code_fields: fields.map(|(_, offset)| offset).collect(),
            reading_time: 0,
        }
    }

    /// Reads one place after another until the word is found.
    fn knows(&mut self, graph: &Graph, word: &str, places: &[Code], trusts_libraries: bool) -> bool {
        let stem = hash(stem(word));
        let has = |words: &Words| words.users.contains(&stem) || trusts_libraries && words.libraries.contains(&stem);
        has(&self.words)
            || places.iter().any(|&code| {
                !self.has_read.contains(&code) && {
                    let start = clock::on_this_thread();
                    while !has(&self.words) && !self.has_read.contains(&code) {
                        self.read_more(graph, code);
                    }
                    self.reading_time += clock::on_this_thread() - start;
                    has(&self.words)
                }
            })
    }

    fn add(&mut self, word: &str, is_users: bool) {
        if word.len() <= LONGEST_WORD {
            let words = if is_users { &mut self.words.users } else { &mut self.words.libraries };
            words.insert(hash(stem(before_fields(word))));
        }
    }

    /// Reading all the libraries takes a tenth of a second, so they are read a module at a time.
    fn read_more(&mut self, graph: &Graph, code: Code) {
        match code {
            Code::Users => {
                self.read_sources(graph);
                // SAFETY: see above.
                unsafe { running_frames(graph.api) }.into_iter().for_each(|frame| self.read_code(graph, frame.code));
                for (name, module) in graph.modules.iter().filter(|(_, module)| module.is_users) {
                    // A prompt defines its functions again under the same names.
                    self.read_module(graph, module.globals, &**name == "__main__");
                }
            }
            Code::Libraries => {
                if let Some(namespace) = self.unread.get_or_insert_with(|| likeliest_last(graph)).pop() {
                    return self.read_module(graph, namespace, false);
                }
            }
            Code::Class(class) => self.read_object(graph, class, 0),
        }
        self.has_read.insert(code);
    }

    /// The code of a module's top level, or of a notebook's cell, is freed once it has run. Its source is still there.
    fn read_sources(&mut self, graph: &Graph) {
        let cells = recorder::with(|recorder| recorder.journal.sources.take_unread()).unwrap_or_default();
        let files =
            graph.own_files.iter().filter(|&file| file.ends_with(".py") && self.words.files.insert(file.clone()));
        for text in Vec::from_iter(files).into_iter().filter_map(|file| source::text_of(file)).chain(cells) {
            mask::words(&text).for_each(|word| self.add(word, true));
        }
    }

    fn read_module(&mut self, graph: &Graph, namespace: Object, even_if_known: bool) {
        // SAFETY: see above.
        unsafe {
            if self.words.modules.insert((namespace, namespace.length())) || even_if_known {
                graph.api.entries(namespace).for_each(|(_, value)| self.read_object(graph, value, 0));
            }
        }
    }

    /// Finds the code of a function, of a class's methods, or of the function that an object wraps.
    fn read_object(&mut self, graph: &Graph, object: Object, depth: u8) {
        const IS_TYPE: u64 = 1 << 31;
        const IS_COLLECTED: u64 = 1 << 14;
        let api = graph.api;
        // SAFETY: see above. Each object's type is checked before its fields are read.
        unsafe {
            let (class, flags) = (object.class(), object.class().field::<u64>(class::FLAGS));
            if flags & IS_COLLECTED == 0 || depth > MOST_WRAPPERS || class == api.PyCFunction_Type {
                return;
            }
            let mut inside = Vec::new();
            if flags & IS_TYPE != 0 {
                for base in object.ancestors().iter().filter(|&&base| self.seen.insert(base)) {
                    let namespace = base.field::<Object>(class::DICT).non_null();
                    inside.extend(namespace.into_iter().flat_map(|dict| api.entries(dict)).map(|(_, value)| value));
                }
            } else if class == api.PyFunction_Type && self.seen.insert(object) {
                // A dataclass's methods are compiled from a string, and its fields may have come from data.
                let code = (api.PyFunction_GetCode)(object);
                if api.borrowed_text(code.field(api.layout.code_file)).is_some_and(|file| file != "<string>") {
                    self.read_code(graph, code);
                }
                inside.extend(
                    (api.PyFunction_GetClosure)(object).non_null().map_or(&[][..], |cells| cells.tuple_items()),
                );
            } else if is_wrapper(class) && self.seen.insert(object) {
                graph.referents(object, MOST_WRAPPED, &mut inside);
            }
            inside.into_iter().for_each(|child| self.read_object(graph, child, depth + 1));
        }
    }

    fn read_code(&mut self, graph: &Graph, code: Object) {
        let api = graph.api;
        // SAFETY: see above. A code object owns its fields, and its constants never change.
        unsafe {
            let file = code.field(api.layout.code_file);
            if self.last_file.0 != file {
                let path = api.borrowed_text(file).unwrap_or_default();
                self.last_file = (file, TABLE.lock().installed.is_users_file(&path));
            }
            let is_users = self.last_file.1;
            let mut pending = vec![code];
            while let Some(object) = pending.pop() {
                let class = object.class();
                if class == api.PyUnicode_Type {
                    let word = (object.length() <= LONGEST_WORD).then(|| api.borrowed_text(object)).flatten();
                    word.inspect(|word| self.add(word, is_users));
                } else if class == api.PyCode_Type {
                    pending.extend(self.code_fields.iter().filter_map(|&at| object.field::<Object>(at).non_null()));
                } else if matches!(class.type_name(), "tuple" | "frozenset") {
                    graph.referents(object, usize::MAX, &mut pending);
                }
            }
        }
    }
}

/// The namespaces of all modules. A key is most likely spelt out in one whose code has allocated something.
fn likeliest_last(graph: &Graph) -> Vec<Object> {
    let files = FxHashSet::from_iter((1..=CODES.len() as u32).filter_map(|id| Some(&*CODES.get(id)?.file)));
    let (used, unused): (Vec<_>, Vec<_>) = graph.modules.values().partition(|module| files.contains(&*module.file));
    unused.into_iter().chain(used).map(|module| module.globals).collect()
}

/// # Safety
/// `class` must be a live type.
unsafe fn is_wrapper(class: Object) -> bool {
    const WRAPPERS: [&str; 7] = [
        "cell",
        "method",
        "classmethod",
        "staticmethod",
        "property",
        "functools.partial",
        "functools._lru_cache_wrapper",
    ];
    // SAFETY: the caller's promise.
    WRAPPERS.contains(&unsafe { class.type_name() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_names_share_the_stem_of_their_pattern() {
        assert_eq!(["layer_3", "layer12", "layer%d", "layer_{}", "layer"].map(before_fields).map(stem), ["layer"; 5]);
        assert!(["user48213", "user%Jane"].map(stem).iter().all(|&stem| stem != "user"));
    }
}
