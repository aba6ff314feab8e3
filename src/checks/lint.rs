//! Quota keys and values that are valid, and almost surely not what was meant.

use crate::{
    api::one_line,
    resources::{amounts::Key, limits::Quota, quantity::Quantity},
};

const MOST_SUSPECTS: usize = 10;

/// One warning for each of the first suspect entries of the map called `field`.
pub fn suspects(field: &str, quota: &Quota) -> Vec<String> {
    quota
        .iter()
        .filter_map(|(key, value)| Some(format!("{field} {:?} {}", one_line(key, 80), suspect(key, *value)?)))
        .take(MOST_SUSPECTS)
        .collect()
}

fn suspect(text: &str, value: Quantity) -> Option<String> {
    let key = Key::from_quota(text).resource();
    let resource = key.as_str().strip_prefix("limits.").unwrap_or(key.as_str());
    if matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-") {
        let tiny = value != Quantity::ZERO && value < Quantity::units(1 << 20);
        let hint = if value.is_whole() {
            "add a unit such as Mi or Gi"
        } else {
            "m means thousandths of a byte; did you mean Mi?"
        };
        return tiny.then(|| format!("is only {value} bytes: {hint}"));
    }
    if matches!(resource, "cpu" | "pods")
        || (resource.contains('/') && !resource.starts_with("count/") && !resource.contains(".storageclass."))
    {
        return None;
    }
    let lower = resource.to_lowercase();
    let meant = match lower.rsplit('.').next().unwrap_or_default() {
        "cpu" | "cpus" | "vcpu" | "vcpus" | "cores" => "did you mean cpu, or limits.cpu?",
        "memory" | "mem" | "ram" => "did you mean memory, or limits.memory?",
        "gpu" | "gpus" => "did you mean nvidia.com/gpu, or a device class?",
        "pod" | "pods" => "did you mean pods?",
        _ => "a Queue counts only what pods request",
    };
    Some(format!("is no resource that a pod can request, so it limits nothing: {meant}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_likely_mistakes_are_named() {
        for (key, value, hint) in [
            ("CPU", "4", Some("did you mean cpu")),
            ("gpu", "4", Some("nvidia.com/gpu")),
            ("request.cpu", "4", Some("did you mean cpu")),
            ("memory", "128m", Some("did you mean Mi")),
            ("limits.memory", "128", Some("add a unit")),
            ("count/jobs.batch", "4", Some("only what pods request")),
            ("requests.cpu", "500m", None),
            ("count/pods", "4", None),
            ("memory", "0", None),
            ("requests.nvidia.com/gpu", "4", None),
            ("hugepages-2Mi", "1Gi", None),
        ] {
            let got = super::suspect(key, value.parse().unwrap());
            assert_eq!(got.is_some(), hint.is_some(), "{key}: {got:?}");
            assert!(got.unwrap_or_default().contains(hint.unwrap_or_default()), "{key}");
        }
    }
}
