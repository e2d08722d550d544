//! A progress bar for analyses that will take a while.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// About half a second of reading.
const WORTH_SHOWING: u64 = 200 << 20;

/// It draws only on a terminal, and clears itself.
pub fn bar(label: &'static str, bytes: u64) -> ProgressBar {
    // An analysis in the background shares its terminal with a running program or a live view.
    let wanted = bytes >= WORTH_SHOWING && std::thread::current().name() != Some("background");
    let Some(style) = ProgressStyle::with_template("leakline: {msg} {wide_bar} {percent}%").ok().filter(|_| wanted)
    else {
        return ProgressBar::hidden();
    };
    ProgressBar::new(bytes).with_style(style).with_message(label).with_finish(ProgressFinish::AndClear)
}

/// A line whose message changes, for work of no known length.
pub(crate) fn spinner(is_wanted: bool) -> ProgressBar {
    let style = ProgressStyle::with_template("leakline: {spinner} {wide_msg}").ok().filter(|_| is_wanted);
    style.map_or_else(ProgressBar::hidden, |style| {
        ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
    })
}
