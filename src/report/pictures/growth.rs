//! A space's growth, as the report's findings divide it.

use super::Detail;
use super::frames::Frames;
use super::table::Row;
use crate::replay::sites::Frame;
use crate::report::model::{Finding, Kind};
use leakline_trace::Bytes;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Serialize)]
pub(crate) struct Growth {
    /// With the parts that are left out.
    pub bytes: Bytes,
    /// Largest first.
    pub parts: Vec<Part>,
}

/// One finding.
#[derive(Serialize)]
pub(crate) struct Part {
    pub bytes: Bytes,
    pub kind: Kind,
    pub leak: bool,
    /// Null where no line explains it.
    pub frame: Option<usize>,
    /// Its row in the table of sites.
    pub row: Option<usize>,
    pub path: Vec<usize>,
    /// Seconds and bytes, up to where the program begins to let go of its memory.
    pub floor: Vec<(f64, Bytes)>,
}

pub(super) fn of(findings: &[&Finding], rows: &[Row], frames: &mut Frames, detail: Detail) -> Growth {
    let bytes_of = |finding: &Finding| if finding.floor.is_empty() { 0 } else { finding.grown_bytes };
    let mut grown: Vec<_> = findings.iter().filter(|finding| bytes_of(finding) > 0).collect();
    grown.sort_by_key(|finding| Reverse(bytes_of(finding)));
    let part = |finding: &&&Finding| {
        let frame = (finding.site != Frame::default()).then(|| frames.index(&finding.site));
        Part {
            bytes: bytes_of(finding),
            kind: finding.kind,
            leak: finding.is_leak,
            frame,
            row: rows.iter().position(|row| Some(row.frame) == frame),
            path: frames.path(&finding.stack),
            floor: before_wind_down(&finding.floor).to_vec(),
        }
    };
    let parts = grown.iter().take(detail.findings).map(part).collect();
    Growth { bytes: grown.iter().map(|finding| bytes_of(finding)).fold(0, Bytes::saturating_add), parts }
}

/// A leak that is local to `main()` is freed as the program ends, which does not undo its growth.
fn before_wind_down(floor: &[(f64, Bytes)]) -> &[(f64, Bytes)] {
    let last_rise = floor.windows(2).rposition(|pair| pair[1].1 > pair[0].1);
    &floor[..last_rise.map_or(floor.len().min(1), |at| at + 2)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_floor_ends_with_its_last_rise() {
        let floor = [(0.0, 1), (1.0, 5), (2.0, 3), (3.0, 9), (4.0, 9), (5.0, 0)];
        assert_eq!(before_wind_down(&floor), &floor[..4]);
        assert_eq!(before_wind_down(&floor[3..]), &floor[3..4]);
        assert!(before_wind_down(&[]).is_empty());
    }
}
