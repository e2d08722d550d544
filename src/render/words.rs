//! Figures, places and holders in words, the same in every view.

use crate::reconcile::device::DeviceSum;
use crate::replay::sites::Frame;
use crate::report::model::{Cause, CountedAt, Holder, Identity, Source};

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

/// Cuts the middle out of a text that is too long.
pub fn shorten(text: &str, width: usize) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= width {
        return text.to_owned();
    }
    let (head, tail) = (&characters[..width / 2], &characters[characters.len() - (width - width / 2 - 1)..]);
    format!("{}…{}", String::from_iter(head), String::from_iter(tail))
}

/// A C++ name without its parameters and template arguments.
pub fn function(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0usize);
    if name.starts_with('<') || name.contains("operator") {
        return shorten(name, 60);
    }
    for c in name.replace("(anonymous namespace)::", "").chars() {
        match c {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ if depth == 0 => short.push(c),
            _ => {}
        }
    }
    shorten(
        short
            .trim_end_matches(" const")
            .split(" [clone")
            .next()
            .unwrap_or_default()
            .rsplit(' ')
            .next()
            .unwrap_or_default(),
        60,
    )
}

/// `train.py:41`. An installed file keeps its package.
pub fn location(frame: &Frame) -> String {
    let Some(file) = &frame.file else {
        return frame.function.as_deref().map_or_else(|| "(no line)".to_owned(), function);
    };
    let name = file.rsplit_once("-packages/").or(file.rsplit_once('/')).map_or(file.as_str(), |(_, rest)| rest);
    frame.line.map_or_else(|| name.to_owned(), |line| format!("{name}:{line}"))
}

/// `train.py:41 in train_step`
pub fn place(frame: &Frame) -> String {
    match (&frame.file, &frame.function, &frame.module) {
        (Some(_), Some(name), _) if name != "<module>" => format!("{} in {}", location(frame), function(name)),
        (None, Some(name), Some(module)) if !name.starts_with(module) => format!("{} in {module}", function(name)),
        _ => location(frame),
    }
}

pub fn quoted(frame: &Frame, source: Option<&Source>) -> String {
    source.map_or_else(|| place(frame), |source| format!("{}    {}", place(frame), shorten(&source.text, 72)))
}

fn when_counted(holder: &Holder) -> String {
    match holder.counted_at {
        Some(CountedAt { step: Some(step), .. }) => format!(" by step {}", count(step)),
        Some(CountedAt { seconds, .. }) => format!(" after {}", duration(seconds)),
        None => String::new(),
    }
}

pub fn holder(holder: &Holder) -> String {
    let container = holder.container.iter().map(|container| match container.capacity {
        Some(capacity) => format!("{} of {}, at most {}", container.kind, count(container.length), count(capacity)),
        None => format!("{} of {}{}", container.kind, count(container.length), when_counted(holder)),
    });
    let cause = match holder.cause {
        Cause::AutogradGraph => Some("kept by an autograd graph"),
        Cause::Garbage => Some("unreachable cycle awaiting the garbage collector"),
        Cause::NativeCycle => Some("unreachable cycle through an autograd graph"),
        Cause::NativeReference => Some("referenced only from native code"),
        _ => None,
    };
    let view = holder.view_bytes.map(|shown| {
        let each = |bytes: u64| size(bytes / holder.count.max(1));
        format!("a view of {} pins a storage of {}", each(shown), each(holder.bytes))
    });
    let notes: Vec<String> = container.chain(cause.map(String::from)).chain(view).collect();
    let path = shorten(&holder.path, 100);
    if notes.is_empty() { path } else { format!("{path}  ({})", notes.join("; ")) }
}

pub fn shapes(holder: &Holder) -> Option<String> {
    let listed: Vec<_> =
        holder.shapes.iter().take(3).map(|shape| format!("{} × {}", count(shape.count), shape.shape)).collect();
    (!listed.is_empty())
        .then(|| listed.join(", ") + if holder.shapes.len() > 3 { ", …" } else { "" } + &when_counted(holder))
}

pub fn process(identity: &Identity) -> String {
    let rank = identity.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    let worker = if identity.forked { format!(", forked from {}", identity.parent_pid) } else { String::new() };
    format!("{rank}process {}{worker}", identity.pid)
}

pub fn command(identity: &Identity) -> String {
    let words: Vec<_> = identity.command.iter().map(|word| word.rsplit('/').next().unwrap_or_default()).collect();
    shorten(&words.join(" "), 60)
}

pub fn device_sum(device: &DeviceSum) -> String {
    let parts = format!(
        "tensors {} + cached {} + libraries {}",
        mib(device.tensor_bytes),
        mib(device.cached_bytes),
        mib(device.library_bytes)
    );
    match (device.nvml_bytes.zip(device.context_bytes), device.device_used_bytes) {
        (Some((total, context)), _) => {
            let others = device
                .other_process_bytes
                .filter(|&bytes| bytes >= 16 << 20)
                .map(|bytes| format!("; other processes {}", mib(bytes)));
            let about = if device.nvml_measured { "" } else { "about " };
            format!(
                "nvidia-smi {about}{} MiB = {parts} + context and other {}{}",
                mib(total),
                mib(context),
                others.unwrap_or_default()
            )
        }
        (None, Some(used)) => {
            format!("{parts} MiB + an unknown context; the whole device, all processes, {} MiB", mib(used))
        }
        (None, None) => format!("{parts} MiB + an unknown context"),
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

    #[test]
    fn cpp_names_lose_their_arguments() {
        assert_eq!(function("void at::(anonymous namespace)::add<float, 2>(at::Tensor const&) const"), "at::add");
    }
}
