use crate::render::words::plural;
use crate::replay::Trace;
use crate::symbols;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Add native symbols to a trace, so that it reads the same on another machine
#[derive(clap::Args)]
#[command(after_help = "Example:\n  leakline pack leakline-train-4182")]
pub struct Args {
    /// A trace folder, on the machine that made it
    trace: PathBuf,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let trace = Trace::open(std::slice::from_ref(&args.trace))?;
    let (named, unnamed) = symbols::pack(&trace, trace.processes[0].file.path.parent().unwrap_or(&args.trace))?;
    let rest = if unnamed > 0 {
        format!("; {unnamed} have no symbol, or their build is not on this machine")
    } else {
        String::new()
    };
    super::print(format!("packed the names of {}{rest}\n", plural(named as u64, "native frame")).as_bytes())
}
