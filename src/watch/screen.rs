//! The full-screen view.

use super::status::{ProcessStatus, SpaceStatus, Status, Watcher};
use crate::render::page::{Tone, clean};
use crate::render::words::{self, count, duration, size};
use crate::render::{summary, watch};
use crate::replay::identity::without_auxiliary;
use crate::report::model::Report;
use anyhow::Result;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::*;
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, TableState, Wrap};
use std::time::{Duration, Instant};

const LEAKS_SHOWN: usize = 5;
const HEADINGS: [(&str, u16); 7] =
    [("", 8), ("live", 11), ("peak", 11), ("reserved", 11), ("nvidia-smi", 11), ("device", 7), ("", 0)];

pub fn show(watcher: &mut Watcher, interval: Duration) -> Result<()> {
    let outcome = ratatui::try_init().map_err(Into::into).and_then(|mut terminal| {
        let (mut scroll, mut refreshed) = (0usize, Instant::now());
        loop {
            terminal.draw(|frame| draw(frame, &watcher.status, &mut scroll))?;
            if event::poll(interval.saturating_sub(refreshed.elapsed()))?
                && let Event::Key(key) = event::read()?
            {
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                    KeyCode::Down | KeyCode::Char('j') => scroll += 1,
                    KeyCode::Up | KeyCode::Char('k') => scroll = scroll.saturating_sub(1),
                    KeyCode::PageDown => scroll += 10,
                    KeyCode::PageUp => scroll = scroll.saturating_sub(10),
                    _ => {}
                }
            }
            if refreshed.elapsed() >= interval {
                watcher.refresh()?;
                refreshed = Instant::now();
            }
        }
    });
    ratatui::restore();
    outcome
}

fn draw(frame: &mut Frame, status: &Status, scroll: &mut usize) {
    let area = frame.area();
    let chart_width = area.width.saturating_sub(HEADINGS.iter().map(|heading| heading.1 + 1).sum());
    let shown = without_auxiliary(&status.processes, |process| &process.identity);
    let rows: Vec<_> = shown.flat_map(|process| process_rows(process, chart_width.into())).collect();
    let growing = status.report.as_ref().map(growing).unwrap_or_default();
    let table_height = (rows.len() + 3)
        .min(usize::from(area.height).saturating_sub(4 + growing.len().min(usize::from(area.height) / 4) + 1))
        as u16;
    let [top, middle, bottom, last] =
        Layout::vertical([Length(3), Length(table_height), Fill(1), Length(1)]).areas(area);

    let (tone, word, text) = watch::verdict(status);
    let colour = match tone {
        Tone::Bad => Color::Red,
        Tone::Good => Color::Green,
        _ => Color::Yellow,
    };
    let verdict = Line::from(vec![format!(" {word} ").bold().fg(colour).reversed(), " ".into(), clean(&text).bold()]);
    frame.render_widget(
        Paragraph::new(verdict).wrap(Wrap { trim: false }),
        top.offset(layout::Offset { x: 0, y: 1 }).intersection(top),
    );
    let state = if status.ended { "ended" } else { "running" };
    frame.render_widget(Line::from(format!("leakline watch {} · {state}", clean(&status.trace))).dim(), top);

    let section =
        |title: &'static str| Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title);
    let headings = Row::new(HEADINGS.map(|(name, _)| Line::from(name).right_aligned())).dim();
    let widths = HEADINGS.map(|(_, width)| if width == 0 { Fill(1) } else { Length(width) });
    *scroll = (*scroll).min(rows.len().saturating_sub(usize::from(table_height).saturating_sub(2)));
    let table = Table::new(rows, widths).header(headings).block(section("Memory "));
    frame.render_stateful_widget(table, middle, &mut TableState::new().with_offset(*scroll));
    frame.render_widget(Paragraph::new(growing).block(section("Growing ")), bottom);
    let problem = status.problems.first().map(|problem| clean(problem)).unwrap_or_default();
    frame.render_widget(Line::from(vec!["q quit   ↑↓ scroll   ".dim(), problem.yellow()]), last);
}

fn process_rows(process: &ProcessStatus, chart_width: usize) -> Vec<Row<'static>> {
    let facts = [
        Some(duration(process.seconds)),
        process.step.map(|step| format!("step {}", count(step))),
        process.rss.map(|rss| format!("RSS {}", size(rss))),
        (!process.running).then(|| "ended".to_owned()),
    ];
    let title = Line::from(vec![
        words::process(&process.identity).bold(),
        format!("  {}  ", Vec::from_iter(facts.into_iter().flatten()).join(" · ")).into(),
        clean(&words::command(&process.identity)).dim(),
    ]);
    let title = Row::new([Cell::new(title).column_span(HEADINGS.len() as u16)]);
    [title].into_iter().chain(process.spaces.iter().map(|space| space_row(space, chart_width))).collect()
}

fn space_row(space: &SpaceStatus, chart_width: usize) -> Row<'static> {
    let figure = |bytes: Option<u64>| Line::from(bytes.map(size).unwrap_or_default()).right_aligned();
    let full = space.device.map(|(used, total)| format!("{:.0}%", used as f64 * 100.0 / total.max(1) as f64));
    Row::new([
        Line::from(format!("  {}", space.name)),
        figure(Some(space.bytes)).bold(),
        figure(Some(space.peak)),
        figure(space.reserved),
        figure(space.nvml),
        Line::from(full.unwrap_or_default()).right_aligned(),
        Line::from(format!(" {}", sparkline(&space.history, chart_width))).cyan(),
    ])
}

/// The whole run so far, from zero to the highest value.
fn sparkline(values: &[u64], width: usize) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let highest = values.iter().copied().max().unwrap_or(0).max(1) as f64;
    let bar = |column: usize| {
        let start = column * values.len() / width;
        let part = values.get(start..((column + 1) * values.len() / width).max(start + 1))?;
        Some(BARS[(*part.iter().max()? as f64 / highest * 8.0).ceil() as usize])
    };
    (0..width).filter_map(bar).collect()
}

fn growing(report: &Report) -> Vec<Line<'static>> {
    let detail = |text: &str| Line::from(format!("{:22}{}", "", clean(text)));
    let mut lines = Vec::new();
    for group in report.groups.iter().take(LEAKS_SHOWN) {
        let finding = &report.findings[group.findings[0]];
        let rate = format!("+{}", summary::rate(group.bytes_per_step, group.bytes_per_second));
        lines.push(Line::from(vec![format!("{rate:<22}").red().bold(), clean(&summary::origin(finding)).bold()]));
        let scope = group.scope.as_ref().map(|scope| format!("  ({scope})")).unwrap_or_default();
        lines.push(detail(&format!("{} of {} so far{scope}", size(group.live_bytes), group.space)));
        lines.extend(group.holders.first().map(|holder| detail(&format!("held by {}", words::holder(holder)))));
        lines.extend(group.holders.first().and_then(words::kept_at).map(|line| detail(&format!("kept at {line}"))));
    }
    for group in report.not_leaks.iter().take(LEAKS_SHOWN) {
        let finding = &report.findings[group.findings[0]];
        let (kind, figure) = summary::harmless(finding);
        let text = format!("{kind:<22}{} {figure}  {}", finding.space, summary::origin(finding));
        lines.push(Line::from(clean(&text)).dim());
    }
    if lines.is_empty() {
        lines.push(Line::from("nothing so far").dim());
    }
    lines
}
