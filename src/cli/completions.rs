use anyhow::Result;
use clap::CommandFactory;
use std::process::ExitCode;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(leakline completions bash)")]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "leakline", &mut script);
    super::print(&script)
}
