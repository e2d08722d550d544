use super::UserCode;
use crate::export::{self, Selection};
use crate::replay::Trace;
use crate::replay::moment::Moment;
use anyhow::{Result, ensure};
use std::path::PathBuf;
use std::process::ExitCode;

/// Write a trace for another viewer or a query engine
#[derive(clap::Args)]
#[command(after_help = "Example:\n  leakline export leakline-train-4182 --format pprof --at peak -o peak.pb.gz")]
pub struct Args {
    /// Trace folders, or files in them
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// What to write
    #[arg(long, short)]
    format: Format,
    /// The file, or - for stdout; for parquet, a folder
    #[arg(long, short, value_name = "PATH")]
    out: PathBuf,
    /// The moment that pprof, snapshot and folded show: peak, end, a time, step:N, or a mark [default: end]
    #[arg(long, value_name = "MOMENT")]
    at: Option<Moment>,
    /// Only this process
    #[arg(long)]
    pid: Option<u32>,
    /// Only this space: cuda:N, cpu, pinned or heap
    #[arg(long)]
    space: Option<String>,
    #[command(flatten)]
    user_code: UserCode,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Counter tracks and marks, for ui.perfetto.dev
    Perfetto,
    /// Bytes in use and allocated, by stack
    Pprof,
    /// PyTorch's memory snapshot, for its memory_viz
    Snapshot,
    /// Folded stacks, for flame graph tools
    Folded,
    /// Tables, for DuckDB, Polars or Spark
    Parquet,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let whole_run = matches!(args.format, Format::Perfetto | Format::Parquet);
    ensure!(!whole_run || args.at.is_none(), "this format holds the whole run; leave out --at");
    let (trace, user_code) = (Trace::open(&args.traces)?, args.user_code.names());
    let selection = Selection::new(&trace, args.pid, args.space.as_deref(), &user_code)?;
    super::say_damage(&trace);
    let moment = args.at.unwrap_or(Moment::End);
    let bytes = match args.format {
        Format::Perfetto => export::perfetto::encode(&selection),
        Format::Pprof => export::pprof::encode(&selection, &moment)?,
        Format::Folded => export::folded::encode(&selection, &moment)?,
        Format::Snapshot => {
            let encoded = export::snapshot::encode(&selection, &moment)?;
            encoded.notes.iter().for_each(|note| super::say(note));
            encoded.bytes
        }
        Format::Parquet => {
            ensure!(args.out.as_os_str() != "-", "parquet is several files; give -o a folder");
            return export::parquet::write(&selection, &args.out).map(|()| ExitCode::SUCCESS);
        }
    };
    super::save(&args.out, &bytes)
}
