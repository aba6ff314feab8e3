//! Reads what a running process says of itself.

use std::fs;

/// In Prometheus text, the sum of the series of `name` whose labels, as written, are `wanted`.
pub fn metric(text: &str, name: &str, wanted: impl Fn(&str) -> bool) -> f64 {
    text.lines()
        .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
        .filter(|(labels, _)| (labels.is_empty() || labels.starts_with('{')) && wanted(labels))
        .filter_map(|(_, value)| value.parse::<f64>().ok())
        .sum()
}

/// A figure from `/proc/PID/status`, such as `VmHWM`, in KiB.
pub fn memory_kib(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}
