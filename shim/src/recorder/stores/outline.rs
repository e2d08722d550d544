//! As much of Python's syntax as finding a statement takes: each line's tokens, function and class.

use std::ops::Range;

pub struct Outline {
    pub file: String,
    pub lines: Vec<Line>,
    pub scopes: Vec<Scope>,
}

pub struct Line {
    pub text: String,
    /// The innermost, as an index in `Outline::scopes`.
    pub scope: Option<usize>,
    /// Its tokens, and those of the lines that continue it. A string is one token, without its closing quote.
    pub tokens: Vec<String>,
}

pub struct Scope {
    pub name: String,
    pub is_class: bool,
    pub parent: Option<usize>,
    /// From its heading on, as indices.
    pub lines: Range<usize>,
    indent: usize,
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

#[derive(Default)]
struct Tokenizer {
    depth: usize,
    /// What ends the string that is open.
    quote: Option<&'static str>,
}

impl Tokenizer {
    fn line(&mut self, mut rest: &str, tokens: &mut Vec<String>) {
        while let Some(first) = rest.chars().next() {
            if let Some(quote) = self.quote {
                let mut escaped = false;
                let ends = |&(at, c): &(usize, char)| {
                    let is_escaped = escaped;
                    escaped = c == '\\' && !is_escaped;
                    !is_escaped && rest[at..].starts_with(quote)
                };
                let Some((end, _)) = rest.char_indices().find(ends) else { break };
                tokens.push(format!("'{}", &rest[..end]));
                (rest, self.quote) = (&rest[end + quote.len()..], None);
                continue;
            }
            self.quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote));
            let run = |is_part: fn(char) -> bool| rest.find(|c| !is_part(c)).unwrap_or(rest.len());
            let length = match first {
                '#' => break,
                _ if first.is_alphanumeric() || first == '_' => run(|c| c.is_alphanumeric() || c == '_'),
                _ if "+-*/|&=<>!%@".contains(first) && rest[1..].starts_with('=') => 2,
                _ => self.quote.map_or(first.len_utf8(), str::len),
            };
            self.depth = (self.depth + usize::from("([{".contains(first))).saturating_sub(")]}".contains(first).into());
            if self.quote.is_none() && !first.is_whitespace() {
                tokens.push(rest[..length].to_owned());
            }
            rest = &rest[length..];
        }
        // Only a triple-quoted string goes on; any other was cut off with its line.
        self.quote = self.quote.filter(|quote| quote.len() == 3);
    }
}

impl Outline {
    pub fn of(file: &str, text: &[String]) -> Outline {
        let mut outline = Outline { file: file.to_owned(), lines: Vec::new(), scopes: Vec::new() };
        let (mut tokenizer, mut scope, mut start) = (Tokenizer::default(), None::<usize>, 0);
        for (index, text) in text.iter().enumerate() {
            let (indent, mut tokens) = (text.len() - text.trim_start().len(), Vec::new());
            // A bracket that seems open at a definition was closed in the part of a long line that was cut off.
            let is_definition =
                ["def ", "class ", "async def "].iter().any(|start| text.trim_start().starts_with(start));
            tokenizer.depth = if is_definition && tokenizer.quote.is_none() { 0 } else { tokenizer.depth };
            let continues = tokenizer.depth > 0 || tokenizer.quote.is_some();
            tokenizer.line(text, &mut tokens);
            if continues {
                outline.lines[start].tokens.append(&mut tokens);
            } else if !tokens.is_empty() {
                start = index;
                while let Some(inner) =
                    scope.map(|scope| &mut outline.scopes[scope]).filter(|inner| inner.indent >= indent)
                {
                    (inner.lines.end, scope) = (index, inner.parent);
                }
                if let Some(name) = tokens.get(1 + usize::from(tokens[0] == "async")).filter(|_| is_definition) {
                    let (name, is_class) = (name.clone(), tokens[0] == "class");
                    outline.scopes.push(Scope { name, is_class, parent: scope, lines: index..usize::MAX, indent });
                    scope = Some(outline.scopes.len() - 1);
                }
            } else {
                start = index;
            }
            outline.lines.push(Line { text: text.trim().to_owned(), scope, tokens });
        }
        outline.scopes.iter_mut().for_each(|scope| scope.lines.end = scope.lines.end.min(text.len()));
        outline
    }

    /// Innermost first.
    pub fn scopes_of(&self, line: usize) -> impl Iterator<Item = &Scope> {
        let scope = |index: Option<usize>| index.map(|index| &self.scopes[index]);
        std::iter::successors(scope(self.lines[line].scope), move |inner| scope(inner.parent))
    }

    pub fn function_of(&self, line: usize) -> Option<&Scope> {
        self.scopes_of(line).find(|scope| !scope.is_class)
    }

    /// The names in a function's heading that begin a parameter.
    pub fn parameters(&self, function: &Scope) -> Vec<&str> {
        let tokens = &self.lines[function.lines.start].tokens;
        let open = tokens.iter().position(|token| token == "(").unwrap_or(0);
        arguments(tokens, open)
            .into_iter()
            .filter_map(|argument| tokens[argument].first().map(String::as_str))
            .collect()
    }

    /// Whether a function has a variable of its own with this name.
    pub fn binds(&self, function: &Scope, name: &str) -> bool {
        let own = || {
            function.lines.clone().filter(|&line| self.function_of(line).is_some_and(|own| std::ptr::eq(own, function)))
        };
        let statements = || own().map(|line| &self.lines[line].tokens).filter(|tokens| !tokens.is_empty());
        let is_declared = statements()
            .any(|tokens| ["global", "nonlocal"].contains(&&*tokens[0]) && tokens.iter().any(|token| token == name));
        let is_assigned =
            statements().any(|tokens| targets(tokens).iter().any(|target| tokens[target.clone()] == [name]));
        !is_declared && (is_assigned || self.parameters(function).contains(&name))
    }
}

/// The index just past the bracket that closes the one at `open`.
pub fn past_brackets(tokens: &[String], open: usize) -> usize {
    let mut depth = 0;
    let closes = |token: &String| {
        depth += i32::from(["(", "[", "{"].contains(&&**token)) - i32::from([")", "]", "}"].contains(&&**token));
        depth <= 0
    };
    tokens[open..].iter().position(closes).map_or(tokens.len(), |at| open + at + 1)
}

/// Splits tokens at the separators that stand in no bracket.
fn split(tokens: &[String], range: Range<usize>, is_separator: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    let (mut parts, mut start, mut at) = (Vec::new(), range.start, range.start);
    while at < range.end {
        if is_separator(&tokens[at]) {
            parts.push(start..at);
            start = at + 1;
        }
        at = past_brackets(tokens, at);
    }
    parts.push(start..range.end.max(start));
    parts
}

/// Those between the bracket at `open` and its partner.
pub fn arguments(tokens: &[String], open: usize) -> Vec<Range<usize>> {
    split(tokens, open + 1..past_brackets(tokens, open) - 1, |token| token == ",")
}

pub fn is_assignment(token: &str) -> bool {
    ["=", "+=", "-=", "*=", "|=", "@="].contains(&token)
}

/// What a statement assigns to, without annotations and without an `if …:` before it.
pub fn targets(tokens: &[String]) -> Vec<Range<usize>> {
    let is_compound =
        tokens.first().is_some_and(|first| ["if", "elif", "else", "for", "while", "with"].contains(&&**first));
    let start = if is_compound { split(tokens, 0..tokens.len(), |token| token == ":")[0].end + 1 } else { 0 };
    let mut sides = split(tokens, start.min(tokens.len())..tokens.len(), is_assignment);
    sides.pop();
    let each = sides.into_iter().flat_map(|side| split(tokens, side, |token| token == ","));
    each.map(|target| split(tokens, target, |token| token == ":").swap_remove(0)).collect()
}
