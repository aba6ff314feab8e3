//! Checks the numbers of a job definition before it is translated, since one that cannot be read would count as absent.

use serde_json::Value;

use crate::cli::shared::files::join;

const WHOLE_NUMBERS: [&str; 10] = [
    "revision",
    "numNodes",
    "mainNode",
    "size",
    "attempts",
    "attemptDurationSeconds",
    "sizeInGiB",
    "sharedMemorySize",
    "vcpus",
    "memory",
];
/// Their keys are the user's own, and their values are text.
const MAPS: [&str; 7] = ["parameters", "tags", "options", "labels", "annotations", "limits", "requests"];

/// The path of the first field that should be a whole number, and is not.
pub fn first_unreadable(value: &Value, path: &str) -> Option<String> {
    if let Value::Array(items) = value {
        return items.iter().enumerate().find_map(|(index, item)| first_unreadable(item, &format!("{path}[{index}]")));
    }
    for (field, value) in value.as_object()?.iter().filter(|(field, _)| !MAPS.contains(&field.as_str())) {
        let path = join(path, field);
        if WHOLE_NUMBERS.contains(&field.as_str()) && !value.is_null() && !value.is_u64() {
            return Some(path);
        }
        if let Some(found) = first_unreadable(value, &path) {
            return Some(found);
        }
    }
    None
}
