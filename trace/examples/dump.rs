//! Prints a trace file's records, one a line: `cargo run -p leakline-trace --example dump FILE`.

use leakline_trace::{Record, decode::Decoder};
use std::io::Write;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: dump FILE")?;
    let (mut decoder, mut out) = (Decoder::new(std::fs::File::open(path)?)?, std::io::stdout().lock());
    while let Some(record) = decoder.next_record()? {
        match record {
            Record::Blocks(packed) => packed.events().try_for_each(|event| writeln!(out, "{event:?}"))?,
            record => writeln!(out, "{record:?}")?,
        }
    }
    Ok(())
}
