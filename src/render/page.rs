//! Text for a terminal. Everything on a page passes through `clean`, so names from the traced
//! program stay text.

use std::io::{self, IsTerminal, Write};

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Bad,
    Good,
    Unsure,
    Strong,
    Faint,
}

pub struct Page {
    text: String,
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
        Page { text: String::new(), colour: stream.is_terminal() && !refused }
    }

    pub fn line(&mut self, parts: &[(Tone, &str)]) {
        for &(tone, text) in parts {
            let code = match tone {
                Tone::Plain => None,
                Tone::Bad => Some("1;31"),
                Tone::Good => Some("1;32"),
                Tone::Unsure => Some("1;33"),
                Tone::Strong => Some("1"),
                Tone::Faint => Some("2"),
            };
            match code.filter(|_| self.colour) {
                Some(code) => self.text += &format!("\x1b[{code}m{}\x1b[0m", clean(text)),
                None => self.text += &clean(text),
            }
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    pub fn plain(&mut self, text: &str) {
        self.line(&[(Tone::Plain, text)]);
    }

    /// A labelled line under a heading. An empty label continues the one before.
    pub fn field(&mut self, label: &str, text: &str) {
        self.line(&[(Tone::Faint, &format!("   {label:<11}")), (Tone::Plain, text)]);
    }

    /// Ends a paragraph.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn finish(self) -> String {
        self.text.trim_end().to_owned() + "\n"
    }
}
