//! One library or program on this machine: its symbol table and its debug information.

use super::{Module, Symbol, hex};
use addr2line::Loader;
use memmap2::Mmap;
use object::read::elf::{ElfFile64, Sym};
use object::{LittleEndian, Object, elf};
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Binary {
    bytes: Mmap,
    /// Start, size and index of each function, in order.
    functions: Vec<(u64, u32, u32)>,
    uses_dynamic_table: bool,
    debug: Option<Loader>,
    resolved: FxHashMap<u64, Vec<Symbol>>,
}

fn map(path: &Path) -> Option<Mmap> {
    let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    // SAFETY: libraries are replaced, not rewritten in place, while they are in use.
    unsafe { Mmap::map(&file) }.ok()
}

impl Binary {
    /// None unless the file is the build that was traced.
    pub fn open(module: &Module) -> Option<Binary> {
        let id = hex(&module.build_id);
        let separate =
            id.split_at_checked(2).map(|(a, b)| PathBuf::from(format!("/usr/lib/debug/.build-id/{a}/{b}.debug")));
        separate
            .into_iter()
            .chain([OsStr::from_bytes(&module.path).into()])
            .find_map(|path| Binary::read(&path, &module.build_id))
    }

    fn read(path: &Path, build_id: &[u8]) -> Option<Binary> {
        let bytes = map(path)?;
        let file = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
        let by_layout = leakline_trace::layout_id(object::pod::bytes_of_slice(file.elf_program_headers()));
        if file.build_id().ok().flatten() != Some(build_id) && by_layout != build_id {
            return None;
        }
        let uses_dynamic_table = file.elf_symbol_table().is_empty();
        let table = if uses_dynamic_table { file.elf_dynamic_symbol_table() } else { file.elf_symbol_table() };
        let defined = table
            .enumerate()
            .filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC && symbol.st_size(LittleEndian) > 0);
        let mut functions: Vec<_> = defined
            .map(|(index, symbol)| (symbol.st_value(LittleEndian), symbol.st_size(LittleEndian) as u32, index.0 as u32))
            .collect();
        functions.sort_unstable_by_key(|function| function.0);
        let debug = file.has_debug_symbols().then(|| Loader::new(path).ok()).flatten();
        Some(Binary { bytes, functions, uses_dynamic_table, debug, resolved: FxHashMap::default() })
    }

    pub fn resolve(&mut self, offset: u64) -> Vec<Symbol> {
        if let Some(symbols) = self.resolved.get(&offset) {
            return symbols.clone();
        }
        let mut symbols = self.inlined(offset).unwrap_or_default();
        if symbols.is_empty() {
            symbols.push(Symbol::default());
        }
        if let Some(outermost) = symbols.last_mut().filter(|symbol| symbol.function.is_none()) {
            outermost.function = self.function(offset);
        }
        self.resolved.insert(offset, symbols.clone());
        symbols
    }

    fn inlined(&self, offset: u64) -> Option<Vec<Symbol>> {
        let (mut frames, mut symbols) = (self.debug.as_ref()?.find_frames(offset).ok()?, Vec::new());
        while let Ok(Some(frame)) = frames.next() {
            symbols.push(Symbol {
                function: frame.function.and_then(|name| name.demangle().ok().map(String::from)),
                file: frame.location.as_ref().and_then(|place| place.file).map(String::from),
                line: frame.location.and_then(|place| place.line),
            });
        }
        Some(symbols)
    }

    /// The address must lie inside the function: in a stripped library the nearest name is usually wrong.
    fn function(&self, offset: u64) -> Option<String> {
        let &(start, size, index) =
            self.functions[..self.functions.partition_point(|function| function.0 <= offset)].last()?;
        let file = ElfFile64::<LittleEndian>::parse(&*self.bytes).ok().filter(|_| offset - start < size.into())?;
        let table = if self.uses_dynamic_table { file.elf_dynamic_symbol_table() } else { file.elf_symbol_table() };
        let name = table.symbol_name(LittleEndian, table.symbol(object::SymbolIndex(index as usize)).ok()?).ok()?;
        Some(addr2line::demangle_auto(String::from_utf8_lossy(name), None).into_owned())
    }
}
