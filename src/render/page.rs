//! Text for a terminal, or for a view that lays the same lines out itself. Everything on a page passes through
//! `clean`, so names from the traced program stay text.

use serde::Serialize;
use std::io::{self, IsTerminal, Write};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    Bad,
    Good,
    Unsure,
    Strong,
    Faint,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Line {
    Parts(Vec<(Tone, String)>),
    /// A label and its text.
    Field(String, String),
    Gap,
}

pub struct Page {
    lines: Vec<Line>,
    colour: bool,
}

/// Replaces control characters, and those that reorder text, by their escapes.
pub fn clean(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut out, c| {
        if is_unsafe(c) {
            out.extend(c.escape_default())
        } else {
            out.push(c)
        }
        out
    })
}

/// One line on stderr. A closed stderr is no reason to fail.
pub fn say(message: &str) {
    let _ = writeln!(io::stderr(), "leakline: {}", clean(message));
}

impl Page {
    pub fn for_stream(stream: &impl IsTerminal) -> Page {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Page { lines: Vec::new(), colour: stream.is_terminal() && !refused }
    }

    /// The lines that `write` puts on a page.
    pub(crate) fn lines_of(write: impl FnOnce(&mut Page)) -> Vec<Line> {
        let mut page = Page { lines: Vec::new(), colour: false };
        write(&mut page);
        page.lines
    }

    pub fn line(&mut self, parts: &[(Tone, &str)]) {
        self.lines.push(Line::Parts(parts.iter().map(|&(tone, text)| (tone, clean(text))).collect()));
    }

    pub fn plain(&mut self, text: &str) {
        self.line(&[(Tone::Plain, text)]);
    }

    /// A labelled line under a heading. An empty label continues the one before.
    pub fn field(&mut self, label: &str, text: &str) {
        self.lines.push(Line::Field(clean(label), clean(text)));
    }

    /// Ends a paragraph.
    pub fn gap(&mut self) {
        if !matches!(self.lines.last(), None | Some(Line::Gap)) {
            self.lines.push(Line::Gap);
        }
    }

    pub fn finish(self) -> String {
        let paint = |line: &Line| match line {
            Line::Parts(parts) => parts.iter().map(|(tone, text)| self.paint(*tone, text)).collect(),
            Line::Field(label, text) => self.paint(Tone::Faint, &format!("   {label:<11}")) + text,
            Line::Gap => String::new(),
        };
        let text: String = self.lines.iter().map(|line| paint(line).trim_end_matches(' ').to_owned() + "\n").collect();
        text.trim_end().to_owned() + "\n"
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        let code = match tone {
            Tone::Plain => None,
            Tone::Bad => Some("1;31"),
            Tone::Good => Some("1;32"),
            Tone::Unsure => Some("1;33"),
            Tone::Strong => Some("1"),
            Tone::Faint => Some("2"),
        };
        code.filter(|_| self.colour).map_or_else(|| text.to_owned(), |code| format!("\x1b[{code}m{text}\x1b[0m"))
    }
}
