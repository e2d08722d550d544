//! The text report's lines as Markdown. Whatever comes from the program stands in a code span, where it can neither
//! be markup nor mention anybody.

use super::page::{Line, Page, Tone};
use crate::report::model::Report;

fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, padding) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{padding}{}{padding}{fence}", text.trim())
}

fn item(label: &str, text: &str) -> String {
    if label.trim().is_empty() {
        format!("  - {}", code(text))
    } else {
        format!("- **{}** {}", label.trim(), code(text))
    }
}

fn line(line: &Line) -> String {
    // Headings are our own words and figures, but for the names of processes.
    let part = |(tone, text): &(Tone, String)| match tone {
        _ if text.trim().is_empty() => String::new(),
        Tone::Plain => format!(" {}", code(text)),
        _ => format!(" {}", text.trim()),
    };
    match line {
        Line::Gap => String::new(),
        Line::Field(label, text) => item(label, text),
        Line::Parts(parts) => match &parts[..] {
            [(Tone::Faint, label), (_, text)] => item(label, text),
            [(Tone::Plain, text)] => code(text),
            [(Tone::Strong, _), ..] => format!("####{}\n", String::from_iter(parts.iter().map(part))),
            [(_, verdict), rest @ ..] => {
                format!("### leakline: {verdict} ·{}\n", String::from_iter(rest.iter().map(part)))
            }
            [] => String::new(),
        },
    }
}

pub(crate) fn report(report: &Report, _: Page) -> String {
    Page::lines_of(|page| super::report::write(page, report)).iter().map(|each| line(each) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_code_span() {
        assert_eq!(code("a``b` <img> @name"), "``` a``b` <img> @name ```");
        assert_eq!(code("kept[*]"), "`kept[*]`");
    }
}
