//! Reads Prometheus text.

/// The sum of the series of `name` whose labels hold the text `labelled`.
pub fn sum(text: &str, name: &str, labelled: &str) -> f64 {
    text.lines()
        .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
        .filter(|(labels, _)| (labels.is_empty() || labels.starts_with('{')) && labels.contains(labelled))
        .filter_map(|(_, value)| value.parse::<f64>().ok())
        .sum()
}
