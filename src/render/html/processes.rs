//! A process's pictures, with its name, its frames and its death in words.

use crate::render::words::{self, shorten};
use crate::replay::sites::Frame;
use crate::report::model::{Report, Verdict};
use crate::report::pictures::{Death, Fate, ProcessPicture};
use serde_json::{Value, json};

pub fn of(report: &Report, picture: &ProcessPicture, deaths: &[Death]) -> Value {
    let process = &report.processes[picture.index];
    let death = deaths.iter().find(|death| death.process == picture.index);
    let spans_hosts = report.processes.iter().any(|other| other.identity.host != process.identity.host);
    let mut value = json!(picture);
    let worded = [
        ("name", json!(words::process(&process.identity))),
        ("node", json!(spans_hosts.then_some(&process.identity.host))),
        ("command", json!(words::command(&process.identity))),
        ("leaks", json!(process.verdict == Verdict::Leak)),
        ("ended", json!(process.ended)),
        ("seconds", json!(process.seconds)),
        ("step_count", json!(process.steps)),
        ("death", json!(death.map(|death| json!({ "seconds": death.seconds, "fate": fate(&death.fate) })))),
        ("frames", picture.frames.iter().map(place).collect()),
        ("devices", json!(process.devices)),
        ("host", json!(process.host)),
    ];
    worded.into_iter().for_each(|(name, field)| value[name] = field);
    value
}

pub fn fate(fate: &Fate) -> String {
    match fate {
        Fate::OutOfMemory => "out of memory".to_owned(),
        Fate::Signal(signal) => format!("killed by signal {signal}"),
        Fate::Exception(name) => format!("uncaught {}", shorten(name, 60)),
        Fate::Unknown => "no ending recorded".to_owned(),
    }
}

/// `words::place` in three pieces, so that a narrow column can cut the file's name and keep the line's number.
pub fn place(frame: &Frame) -> Value {
    let (whole, location) = (words::place(frame), words::location(frame));
    let line = frame.file.as_ref().and(frame.line).map(|line| format!(":{line}")).unwrap_or_default();
    let (file, rest) = (location.strip_suffix(&line).unwrap_or(&location), whole.strip_prefix(&location));
    json!({ "file": shorten(file, 120), "line": line, "rest": shorten(rest.unwrap_or_default(), 120), "user": frame.user })
}
