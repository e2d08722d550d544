use super::View;
use crate::replay::Trace;
use crate::replay::moment::Moment;
use crate::{render, report};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Say whether memory leaks, how fast, from which line, and who holds it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  leakline report leakline-train-4182 --from step:100")]
pub struct Args {
    /// Trace folders, or files in them
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Judge only from this moment: a time (12.5s), step:N, or a mark
    #[arg(long, value_name = "MOMENT")]
    from: Option<Moment>,
    /// Judge only up to this moment
    #[arg(long, value_name = "MOMENT")]
    to: Option<Moment>,
    #[command(flatten)]
    view: View,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let options = report::Options { from: args.from, to: args.to, user_code: args.view.user_code(), max_growth: None };
    let report = report::build(&Trace::open(&args.traces)?, &options)?;
    super::show(&report, args.view.json, render::report::text)
}
