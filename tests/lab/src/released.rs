//! Holds JSON output to the keys and types that `tests/released-json.txt` lists.

use std::collections::BTreeSet;

use serde_json::Value;

/// The lines listed for `output` that none of `samples` bears out. Several samples can cover keys that exclude each other.
#[track_caller]
pub fn missing_keys(output: &str, samples: &[Value]) -> Vec<String> {
    let mut found = BTreeSet::new();
    for sample in samples {
        describe(sample, &format!("{output} $"), &mut found);
    }
    let listed = std::fs::read_to_string(crate::repository().join("tests/released-json.txt")).unwrap();
    let released: Vec<_> = listed.lines().filter(|line| line.starts_with(&format!("{output} $"))).collect();
    assert!(!released.is_empty(), "add these to tests/released-json.txt:\n{}", Vec::from_iter(found).join("\n"));
    released.into_iter().filter(|line| !found.contains(*line)).map(str::to_owned).collect()
}

#[track_caller]
pub fn assert_released_keys(output: &str, samples: &[Value]) {
    let missing = missing_keys(output, samples);
    assert!(missing.is_empty(), "these were released, and users depend on them: {missing:#?}\nin {samples:?}");
}

/// Adds a line for `value`, and for everything in it.
fn describe(value: &Value, path: &str, lines: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| describe(item, &format!("{path}[]"), lines));
            "array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| describe(field, &format!("{path}.{key}"), lines));
            "object"
        }
    };
    lines.insert(format!("{path} {kind}"));
}
