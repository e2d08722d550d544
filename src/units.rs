//! Counts, sizes and durations in words.

pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

fn three_digits(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => count(value.round() as u64),
    }
}

/// Never above MiB, which is what nvidia-smi shows.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..1_048_064 => format!("{} KiB", three_digits(bytes as f64 / 1024.0)),
        _ => format!("{} MiB", three_digits(bytes as f64 / 1048576.0)),
    }
}

/// A bare number of MiB, for a sum whose unit has been given.
pub fn mib(bytes: u64) -> String {
    if bytes < 10 << 20 && !bytes.is_multiple_of(1 << 20) {
        format!("{:.1}", bytes as f64 / 1048576.0)
    } else {
        count((bytes as f64 / 1048576.0).round() as u64)
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.095 => format!("{:.0} ms", seconds * 1000.0),
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{} days", count((seconds / 86400.0) as u64)),
    }
}

pub(crate) fn seconds_in(unit: &str) -> Option<f64> {
    match unit.trim().to_ascii_lowercase().as_str() {
        "s" | "sec" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "minute" | "minutes" => Some(60.0),
        "h" | "hr" | "hour" | "hours" => Some(3600.0),
        "d" | "day" | "days" => Some(86400.0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        let shown = [1023, 1536, 1_048_575, 3 << 19, 618 << 20, 1446 << 20].map(size);
        assert_eq!(shown, ["1023 B", "1.50 KiB", "1.00 MiB", "1.50 MiB", "618 MiB", "1,446 MiB"]);
    }
}
