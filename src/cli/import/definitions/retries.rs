//! A retry strategy, as a backoff limit and a pod failure policy. In both, the first rule that matches decides.

use serde_json::{Value, json};

use super::Translation;
use crate::cli::shared::json::{each, text};

/// Batch's patterns can only end in `*`.
fn exit_codes(pattern: &str) -> Option<Value> {
    if pattern == "*" {
        return Some(json!({"operator": "NotIn", "values": [0]}));
    }
    let matches = |code: &String| pattern.strip_suffix('*').map_or(code == pattern, |start| code.starts_with(start));
    let codes: Vec<_> = (1..=255).filter(|code| matches(&code.to_string())).collect();
    (!codes.is_empty()).then(|| json!({"operator": "In", "values": codes}))
}

impl Translation {
    /// The children of an array each have their own attempts.
    pub(super) fn retries(&mut self, strategy: &Value, is_array: bool, job: &mut Value) {
        let retries = strategy["attempts"].as_u64().unwrap_or(1).saturating_sub(1);
        job[if is_array { "backoffLimitPerIndex" } else { "backoffLimit" }] = retries.into();
        let mut rules = Vec::new();
        for rule in each(&strategy["evaluateOnExit"]) {
            let action = match text(&rule["action"]).eq_ignore_ascii_case("exit") {
                true if is_array => "FailIndex",
                true => "FailJob",
                false => "Count",
            };
            let pattern = |field: &str| Some(text(&rule[field])).filter(|it| !["", "*"].contains(it));
            match (pattern("onStatusReason"), pattern("onReason"), pattern("onExitCode")) {
                (None, None, code) => {
                    rules.extend(exit_codes(code.unwrap_or("*")).map(|codes| json!({"action": action, "onExitCodes": codes})));
                }
                // The instance was lost, as to a Spot interruption.
                (Some(reason), None, None) if reason.starts_with("Host EC2") || reason.starts_with("Your Spot Task") => {
                    rules.push(json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}));
                }
                _ => self.note(format!("the retry rule {rule} goes by a reason, and is not translated; have the container exit with a code for that case")),
            }
        }
        if !rules.is_empty() {
            job["podFailurePolicy"] = json!({"rules": rules});
        }
    }
}
