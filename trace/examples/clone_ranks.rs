//! Makes a large job's trace out of one process's, to measure the analyzer on.
//!
//! `cargo run --release -p leakline-trace --example clone_ranks -- FILE.leakline FOLDER RANKS`

use leakline_trace::decode::Decoder;
use leakline_trace::{PROCESS_EXTENSION, Record, encode};
use std::error::Error;
use std::fs::{self, File};

const RANKS_PER_HOST: u32 = 8;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, original, folder, ranks] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: clone_ranks FILE.leakline FOLDER RANKS".into());
    };
    let unreadable = |error| format!("{original}: {error}");
    let (mut decoder, mut records) = (Decoder::new(File::open(original)?).map_err(unreadable)?, Vec::new());
    while let Some(record) = decoder.next_record().map_err(unreadable)? {
        records.push(record);
    }
    fs::create_dir_all(folder)?;
    for rank in 0..ranks.parse()? {
        let Some(Record::Header(header)) = records.first_mut() else { return Err("the file has no header".into()) };
        header.rank = Some(rank);
        header.host = format!("node{:03}", rank / RANKS_PER_HOST);
        header.pid = 1000 + rank;
        header.run = format!("task-{rank}");
        fs::write(format!("{folder}/rank-{rank}.{PROCESS_EXTENSION}"), encode::file(&records))?;
    }
    Ok(())
}
