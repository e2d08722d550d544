//! Finds the caps that code puts on containers. A wrong cap would clear a leak, so in doubt there is none.
//!
//! Each file is read once: `syntax` parses it, `functions` lists its functions, `effects` finds what each does to
//! containers, and `rules` decides which of them it keeps within a limit. At each census, `values` evaluates the rules'
//! expressions, which gives the very container and its limit now. The source is read, and not the bytecode, because a
//! condition and its block are spelt alike in every version of Python, while their instructions differ in each.
//!
//! The unsafe blocks rest on the promise of `Graph::new`.

mod effects;
mod functions;
mod rules;
mod syntax;
mod tallies;
mod values;

use super::classes::Kind;
use super::graph::{Graph, NodeId, What};
use super::names::Collection;
use super::paths::{PathId, Paths};
use super::roots;
use super::walk::MAX_CHILDREN;
use crate::cpython::frames::{RawFrame, TAG_BITS};
use crate::cpython::layout::{class, object};
use crate::cpython::object::Object;
use crate::recorder;
use crate::sys::lock::Lock;
use crate::sys::{clock, headroom, read};
use functions::{Callers, Name};
use leakline_trace::Container;
use rules::{Needs, Rule};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;
use std::sync::Arc;
use syntax::expression;
use values::{Environment, Evaluator, ancestors, attribute, entry, in_class};

/// No more files are read after this many lines, which bounds the memory for what is kept of them.
const MAX_LINES: usize = 200_000;
/// How many objects before a container, on the path to it, are asked whether their code caps it.
const OWNERS: usize = 3;

/// Types that keep a limit in ways too roundabout to read: the package, the class, its containers, and their limit.
const ENFORCED: [(&str, &str, &str, &str); 4] = [
    ("queue", "Queue", "queue", "self.maxsize"),
    ("asyncio", "Queue", "_queue", "self._maxsize"),
    // Without a limit it has the largest that a semaphore can count to.
    ("multiprocessing", "Queue", "_buffer", "self._maxsize < 2**31 - 1 and self._maxsize"),
    (
        "cachetools",
        "Cache",
        "_Cache__data _Cache__size _FIFOCache__order _LRUCache__order _LFUCache__links \
         _RRCache__index _TTLCache__links",
        // Its sizes need not count items.
        "self._Cache__maxsize * len(self._Cache__data) / self._Cache__currsize",
    ),
];

struct File {
    rules: Vec<Rule>,
    /// The calls in a library's file, which say nothing of the user's functions of the same names.
    callers: Option<Callers>,
}

#[derive(Default)]
struct Program {
    files: FxHashMap<String, Arc<File>>,
    /// The calls in all the user's files.
    callers: Callers,
    lines: usize,
}

static PROGRAM: Lock<Option<Program>> = Lock::new(None);

/// Rules, and where to evaluate them.
struct Setting {
    file: Arc<File>,
    environment: Environment,
    /// Only the rules of this class apply. Without one, those in and under the environment's function do.
    class: Option<Object>,
}

struct Search<'a> {
    graph: &'a mut Graph,
    program: &'a mut Program,
    /// The globals of the user's files.
    own: FxHashMap<String, Object>,
    settings: Vec<Setting>,
    /// The file and the globals of each class's methods.
    homes: FxHashMap<Object, Option<(String, Object)>>,
    caps: FxHashMap<Object, u64>,
}

impl Search<'_> {
    fn text(&self, string: Option<Object>) -> Option<String> {
        // SAFETY: see above.
        unsafe { self.graph.api.text(string?) }
    }

    /// A file for which there is no time now is read at a later census.
    fn read(&mut self, file: &str) -> Option<Arc<File>> {
        let program = &mut *self.program;
        if !program.files.contains_key(file) {
            if program.lines > MAX_LINES || clock::on_this_thread() > self.graph.deadline || headroom::is_tight() {
                return None;
            }
            let text = recorder::with(|recorder| recorder.journal.sources.unchanged(file).map(<[_]>::to_vec))?;
            let text = text.unwrap_or_default();
            program.lines += 1 + text.len();
            let statements = syntax::statements(&text);
            let functions = functions::all(&statements);
            let rules = rules::of(&functions);
            let mut callers = (!self.own.contains_key(file)).then(Callers::default);
            if callers.is_none() || !rules.is_empty() {
                functions.iter().for_each(|function| callers.as_mut().unwrap_or(&mut program.callers).add(function));
            }
            program.files.insert(file.to_owned(), Arc::new(File { rules, callers }));
        }
        program.files.get(file).cloned()
    }

    fn add(&mut self, file: &str, environment: Environment, class: Option<Object>) {
        let file = self.read(file);
        self.settings.extend(file.map(|file| Setting { file, environment, class }));
    }

    /// `is_live` tells the variables from what a frame that has ended may have left in its slots.
    fn add_frame(&mut self, frame: RawFrame, is_live: impl Fn(&Object) -> bool) {
        let (api, code) = (self.graph.api, frame.code_info());
        // SAFETY: see above.
        let slots = unsafe { roots::slots(api, frame) }.into_iter().filter(|(_, slot)| is_live(slot));
        // SAFETY: the frame refers to the slot's object.
        let variable =
            |(name, slot)| Some((self.text(Some(name))?, unsafe { roots::unwrap_cell(api, slot) }.non_null()?));
        let (variables, globals) = (slots.filter_map(variable).collect(), self.own.get(&code.file).copied());
        let line = if code.function == "<module>" { 0 } else { code.first_line };
        self.add(&code.file, Environment { globals, line, variables }, None);
    }

    fn add_generator(&mut self, frame: usize, holder: Object) {
        let (api, mut referents) = (self.graph.api, Vec::new());
        self.graph.referents(holder, MAX_CHILDREN, &mut referents);
        // SAFETY: the frame lies in the object, and its code is checked to be live.
        let frame = unsafe {
            let code = Object::at(read::<usize>(frame + api.layout.frame_code) & !TAG_BITS);
            referents.contains(&code).then(|| RawFrame::at(api, frame)).flatten()
        };
        frame.into_iter().for_each(|frame| self.add_frame(frame, |slot| referents.contains(slot)));
    }

    /// A function's file, and its globals with the variables of its closure.
    fn closure(&mut self, function: Object) -> Option<(String, Environment)> {
        let api = self.graph.api;
        // SAFETY: these only read a function's fields.
        unsafe {
            let code = (function.class() == api.PyFunction_Type).then(|| (api.PyFunction_GetCode)(function))?;
            let variable = |(name, cell): (Object, Object)| {
                Some((api.text(name)?, cell.field::<Object>(object::CELL_VALUE).non_null()?))
            };
            let variables = api.closure(function).filter_map(variable).collect();
            let (globals, line) =
                (attribute(self.graph, function, "__globals__"), code.field(api.layout.code_first_line));
            Some((api.text(code.field(api.layout.code_file))?, Environment { globals, line, variables }))
        }
    }

    fn add_function(&mut self, function: Object) {
        self.closure(function).into_iter().for_each(|(file, environment)| self.add(&file, environment, None));
    }

    /// Goes by a method that no decorator from elsewhere has wrapped, as a notebook's class has no module with a file.
    fn home(&mut self, class: Object) -> Option<(String, Object)> {
        let module = in_class(self.graph, class, "__module__").and_then(|name| self.text(Some(name)))?;
        // SAFETY: see above; a class that has `__module__` has a dict.
        let values = unsafe { self.graph.api.entries(class.field(class::DICT)) };
        values.into_iter().find_map(|(_, value)| {
            let (file, Environment { globals, .. }) = self.closure(value)?;
            (self.text(entry(self.graph, globals?, "__name__"))? == module).then_some((file, globals?))
        })
    }

    fn add_instance(&mut self, instance: Object) {
        let environment = |globals| Environment { globals, line: 0, variables: vec![("self".to_owned(), instance)] };
        for &class in ancestors(self.graph, instance) {
            let module = self.text(in_class(self.graph, class, "__module__")).unwrap_or_default();
            // SAFETY: see above.
            let name = (module.split('.').next().unwrap_or_default(), unsafe { class.type_name() });
            if let Some((_, _, containers, limit)) = ENFORCED.iter().find(|known| (known.0, known.1) == name) {
                let rule = |container: &str| {
                    let mut rule = Rule { container: expression(&format!("self.{container}")), ..Rule::default() };
                    rule.bound.limits.push(expression(limit));
                    rule
                };
                containers.split(' ').for_each(|container| self.apply(&rule(container), &environment(None)));
                return;
            }
            if !self.homes.contains_key(&class) {
                let home = self.home(class);
                self.homes.insert(class, home);
            }
            if let Some((file, globals)) = self.homes[&class].clone() {
                self.add(&file, environment(Some(globals)), Some(class));
            }
        }
    }

    /// The user's running frames and modules, and a notebook's cells.
    fn add_own_code(&mut self) {
        let api = self.graph.api;
        // SAFETY: see above.
        let frames = unsafe { roots::running_frames(api) };
        let modules = Vec::from_iter(self.graph.modules.values().filter(|own| own.is_users).map(|own| own.globals));
        let files = FxHashSet::from_iter(self.graph.own_files.clone());
        let cells =
            recorder::with(|recorder| Vec::from_iter(recorder.journal.sources.given().cloned())).unwrap_or_default();
        let mut main = None;
        for globals in modules {
            let mut file = self.text(entry(self.graph, globals, "__file__")).filter(|file| files.contains(file));
            if self.text(entry(self.graph, globals, "__name__")).is_some_and(|name| name == "__main__") {
                // SAFETY: see above.
                (file, main) = (file.or_else(|| unsafe { roots::script_of(self.graph.api, globals) }), Some(globals));
            }
            self.own.extend(file.map(|file| (file, globals)));
        }
        let modules = self.own.clone();
        self.own.extend(cells.iter().filter_map(|cell| Some((cell.clone(), main?))));
        for frame in frames {
            if self.own.contains_key(&frame.code_info().file) {
                self.add_frame(frame, |_| true);
            }
        }
        for (file, globals) in modules {
            self.add(&file, Environment { globals: Some(globals), ..Environment::default() }, None);
        }
        // A later cell may have replaced what an earlier one defined, so only functions that are still there count.
        if let Some(main) = main.filter(|_| !cells.is_empty()) {
            cells.iter().for_each(|cell| drop(self.read(cell)));
            // SAFETY: see above.
            unsafe { api.entries(main) }.for_each(|(_, value)| self.add_function(value));
        }
    }

    fn add_owner(&mut self, owner: NodeId) {
        let (Some(object), layout) = (self.graph.object(owner), self.graph.api.layout) else { return };
        match self.graph.what(owner) {
            What::Python(Kind::Function) => self.add_function(object),
            What::Python(Kind::Frame) if layout.minor <= 10 => self.add_generator(object.address(), object),
            What::Python(Kind::Generator) if layout.minor > 10 => {
                self.add_generator(object.address() + layout.generator_frame, object)
            }
            _ => self.add_instance(object),
        }
    }

    fn is_in_use(&self, rule: &Rule, file: &File) -> bool {
        let callers = &self.program.callers;
        let is_repeated = |&name: &Name| file.callers.iter().chain([callers]).any(|each| each.is_repeated(name));
        let is_called = match rule.needs {
            Needs::Nothing => true,
            Needs::OneCall | Needs::CallsToAdd if file.callers.is_some() => true,
            Needs::OneCall => callers.is_called(rule.function),
            Needs::CallsToAdd | Needs::RepeatedCalls => is_repeated(&rule.function),
        };
        is_called && !rule.rivals.iter().any(is_repeated)
    }

    /// Whether a subclass has replaced one of the rule's methods with one that does not call it.
    fn is_overridden(&mut self, rule: &Rule, instance: Object) -> bool {
        let api = self.graph.api;
        let subclasses = ancestors(self.graph, instance).iter();
        // SAFETY: see above.
        let subclasses =
            Vec::from_iter(subclasses.take_while(|class| Some(unsafe { class.type_name() }) != rule.class.as_deref()));
        let mut replaces = |method: &String, class: Object| {
            let Some(function) = in_class(self.graph, class, method) else { return false };
            // SAFETY: see above. A code object's names are a tuple.
            let names =
                unsafe { (function.class() == api.PyFunction_Type).then(|| (api.PyFunction_GetCode)(function)) };
            let names = names.and_then(|code| attribute(self.graph, code, "co_names"));
            // SAFETY: as above.
            !names.is_some_and(|names| unsafe {
                names.tuple_items().iter().any(|&name| api.text(name).as_ref() == Some(method))
            })
        };

        rule.methods.iter().any(|method| subclasses.iter().any(|&&class| replaces(method, class)))
    }

    fn apply(&mut self, rule: &Rule, environment: &Environment) {
        let mut evaluator = Evaluator { graph: self.graph, rule, environment };
        let containers = evaluator.containers();
        if containers.is_empty()
            || rule.bound.conditions.iter().any(|(test, holds)| evaluator.truth(test) != Some(*holds))
        {
            return;
        }
        let limit = |most: f64, limit| Some(most.max(evaluator.number(limit).filter(|limit| limit.is_finite())?));
        let Some(limit) = rule.bound.limits.iter().try_fold(0.0, limit).filter(|&limit| limit >= 1.0) else { return };
        let instance = evaluator.variable("self").filter(|_| rule.class.is_some());
        if !instance.is_some_and(|instance| self.is_overridden(rule, instance)) {
            for container in containers {
                let cap = self.caps.entry(container).or_default();
                *cap = (*cap).max(limit as u64);
            }
        }
    }

    fn conclude(mut self) -> FxHashMap<Object, u64> {
        for Setting { file, environment, class } in std::mem::take(&mut self.settings) {
            // SAFETY: see above.
            let class = class.map(|class| unsafe { class.type_name() });
            let applies = |rule: &&Rule| {
                if class.is_some() { rule.class.as_deref() == class } else { rule.lines.contains(&environment.line) }
            };
            for rule in file.rules.iter().filter(applies) {
                if self.is_in_use(rule, &file) {
                    self.apply(rule, &environment);
                }
            }
        }
        self.caps
    }
}

/// Gives the containers on the holders' paths their caps, where their type has given them none.
pub fn find(graph: &mut Graph, paths: &mut Paths, holders: &[PathId]) {
    let chains = Vec::from_iter(holders.iter().flat_map(|&holder| paths.chain(holder)));
    let (mut seen, mut owners) = (FxHashSet::default(), Vec::new());
    for path in chains.iter().map(|&id| paths.get(id)) {
        let is_open = |(collection, _): &&(Rc<Collection>, _)| {
            collection.container.capacity.is_none() && graph.what(collection.node) != What::Python(Kind::Tuple)
        };
        let trails = path.taken_from.iter().chain(&path.ends_in).filter(is_open).map(|(_, visit)| paths.trail(*visit));
        owners.extend(
            trails.flat_map(|trail| trail.take(1 + OWNERS)).map(|visit| visit.node).filter(|&node| seen.insert(node)),
        );
    }
    let Some(mut program) = PROGRAM.try_lock().filter(|_| !owners.is_empty()) else { return };
    let (own, settings, homes, caps) = Default::default();
    let mut search = Search { graph, program: program.get_or_insert_default(), own, settings, homes, caps };
    search.add_own_code();
    owners.into_iter().for_each(|owner| search.add_owner(owner));
    let caps = search.conclude();
    for id in chains {
        let path = &mut paths.all[id as usize];
        for (collection, _) in path.taken_from.iter_mut().chain(&mut path.ends_in) {
            let (node, old) = (collection.node, &collection.container);
            // The census may fall between an addition and its trim. Anything longer disproves the cap.
            let cap = graph
                .object(node)
                .and_then(|object| caps.get(&object))
                .filter(|&&cap| old.length <= cap.saturating_add(1));
            if let Some(&cap) = cap.filter(|_| old.capacity.is_none()) {
                let container = Container { capacity: Some(cap.max(old.length)), ..old.clone() };
                *collection = Rc::new(Collection { node, container });
            }
        }
    }
}
