//! Python source: lines to quote, and the loop statement around a line.

use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_CACHED_BYTES: usize = 4 << 20;
const MAX_LINE: usize = 200;

#[derive(Default)]
pub struct Sources {
    files: FxHashMap<String, Option<Source>>,
    bytes: usize,
    /// Text that is in no file, such as a notebook's cells.
    given: FxHashMap<String, Source>,
}

pub struct Source {
    lines: Vec<String>,
    loops: Vec<RangeInclusive<u32>>,
    /// The loops that are statements, and not comprehensions.
    repeated: Vec<RangeInclusive<u32>>,
    branches: Vec<RangeInclusive<u32>>,
}

impl Sources {
    pub fn give(&mut self, file: &str, text: &str) {
        if self.given.len() >= 4096 {
            self.given.clear();
        }
        self.given.insert(file.to_owned(), Source::parse(text));
    }

    pub fn get(&mut self, file: &str) -> Option<&Source> {
        if self.given.contains_key(file) {
            return self.given.get(file);
        }
        if !self.files.contains_key(file) {
            if self.bytes > MAX_CACHED_BYTES {
                (self.files, self.bytes) = Default::default();
            }
            let path = Path::new(&crate::state::config::get().header.directory)
                .join(OsStr::from_bytes(&crate::cpython::api::path_bytes(file)));
            // Never a pipe or a terminal: reading would take the program's input.
            let plain = path.metadata().is_ok_and(|about| about.is_file() && about.len() <= MAX_FILE_BYTES);
            let text = plain.then(|| std::fs::read(path).ok()).flatten();
            self.bytes += 256 + text.as_ref().map_or(0, Vec::len);
            self.files.insert(file.to_owned(), text.map(|text| Source::parse(&String::from_utf8_lossy(&text))));
        }
        self.files.get(file)?.as_ref()
    }
}

/// A logical line, with strings and comments blanked out.
struct Statement {
    lines: RangeInclusive<u32>,
    code: String,
}

fn statements(text: &str) -> Vec<Statement> {
    let (mut all, mut code, mut first, mut line, mut depth) = (Vec::new(), String::new(), 1, 1, 0usize);
    let mut rest = text.trim_start_matches('\u{feff}');
    while let Some(next) = rest.chars().next() {
        let length = match next {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '"' | '\'' => string_length(rest, next),
            '\\' => 1 + rest[1..].find('\n').filter(|&at| at <= 1).map_or(0, |at| at + 1),
            _ => next.len_utf8(),
        };
        match next {
            '\n' if depth == 0 => {
                all.push(Statement { lines: first..=line, code: std::mem::take(&mut code) });
                first = line + 1;
            }
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if next != '#' && (next != '\n' || depth > 0) {
            code.push(next);
        }
        line += rest[..length].matches('\n').count() as u32;
        rest = &rest[length..];
    }
    all.push(Statement { lines: first..=line, code });
    all.retain(|statement| !statement.code.trim().is_empty());
    all
}

fn string_length(text: &str, quote: char) -> usize {
    let bytes = text.as_bytes();
    let delimiter = if bytes.starts_with(&[quote as u8; 3]) { &bytes[..3] } else { &bytes[..1] };
    let mut at = delimiter.len();
    while at < bytes.len() && !bytes[at..].starts_with(delimiter) {
        if bytes[at] == b'\n' && delimiter.len() == 1 {
            return at;
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    (at + delimiter.len()).min(bytes.len())
}

impl Source {
    fn parse(text: &str) -> Source {
        let statements = statements(text);
        let indent = |statement: &Statement| statement.code.len() - statement.code.trim_start().len();
        let (mut loops, mut repeated, mut branches) = (Vec::new(), Vec::new(), Vec::new());
        for (index, statement) in statements.iter().enumerate() {
            let mut words =
                statement.code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
            let leading = words.clone().find(|&word| word != "async");
            let with_body = || {
                let body = statements[index + 1..].iter().take_while(|inner| indent(inner) > indent(statement));
                *statement.lines.start()..=*body.last().unwrap_or(statement).lines.end()
            };
            if matches!(leading, Some("if" | "elif" | "else" | "except" | "case")) {
                branches.push(with_body());
            } else if matches!(leading, Some("for" | "while")) {
                loops.push(with_body());
                repeated.push(with_body());
            } else if words.any(|word| word == "for") {
                loops.push(statement.lines.clone());
            }
        }
        Source {
            lines: text.lines().map(|line| line.trim_end().chars().take(MAX_LINE).collect()).collect(),
            loops,
            repeated,
            branches,
        }
    }

    /// The number of the first line, and the lines around `line`.
    pub fn excerpt(&self, line: u32, around: u32) -> Option<(u32, Vec<String>)> {
        let first = line.saturating_sub(around).max(1);
        let lines = self.lines.get(first as usize - 1..((line + around) as usize).min(self.lines.len()))?;
        Some((first, lines.to_vec()))
    }

    /// Whether `line` stands in a `for` or `while` statement of its function.
    pub fn is_repeated(&self, line: u32, function_line: u32) -> bool {
        self.repeated.iter().any(|lines| *lines.start() >= function_line && lines.contains(&line))
    }

    /// Whether `line` stands in a branch within its loop or, outside any loop, within its function.
    pub fn is_conditional(&self, line: u32, function_line: u32) -> bool {
        let start = self.loop_around(line, function_line).map_or(function_line, |(lines, _)| *lines.start());
        self.branches.iter().any(|branch| *branch.start() > start && branch.contains(&line))
    }

    /// The innermost loop or comprehension around `line`, in a function that begins at `function_line`.
    pub fn loop_around(&self, line: u32, function_line: u32) -> Option<(RangeInclusive<u32>, &str)> {
        let lines = self
            .loops
            .iter()
            .rev()
            .find(|lines| lines.contains(&line))
            .filter(|lines| *lines.start() >= function_line)?;
        Some((lines.clone(), self.lines.get(*lines.start() as usize - 1)?.trim()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROGRAM: &str = "\
for epoch in range(3):  # while
    text = '''
for no in this:
'''
    for batch in (a,
 b):
        work('for')

    total = sum([
        x for x in y])
    def inner():
        pass
done()
";

    #[test]
    fn finds_the_loop_around_a_line() {
        for text in
            [PROGRAM.to_owned(), PROGRAM.replace('\n', "\r\n"), format!("\u{feff}{PROGRAM}").replace("    ", "\t")]
        {
            let source = Source::parse(&text);
            let around = |line, function| source.loop_around(line, function).map(|(lines, _)| lines);
            assert_eq!(around(3, 1), Some(1..=12));
            assert_eq!(around(7, 1), Some(5..=7));
            assert_eq!(around(10, 1), Some(9..=10));
            assert_eq!(around(12, 11), None);
            assert_eq!(around(13, 1), None);
        }
    }
}
