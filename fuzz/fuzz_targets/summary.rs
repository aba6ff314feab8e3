//! Any answer from a kubelet.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use serde_json::Value;
use stallgate::offline::summary;
use stallgate_fuzz::mutate_json;

fuzz_target!(|text: &str| {
    let reading = match summary(text) {
        Ok(reading) => reading,
        // It becomes a Node's condition.
        Err(reason) => return assert!(reason.len() < 2000 && !reason.contains(char::is_control), "{reason}"),
    };
    assert!((0.0..=10.0).contains(&reading["score"].as_f64().unwrap()), "{reading}");
    assert!((0.0..=101.0).contains(&reading["memoryFull"].as_f64().unwrap()), "{reading}");
    assert!(reading["pressure"].as_f64().unwrap() >= 0.0, "{reading}");
    // A newer kubelet's fields change nothing.
    if let Ok(Value::Object(mut document)) = serde_json::from_str(text) {
        document.insert("inventedLater".into(), "x".into());
        let again = summary(&Value::Object(document).to_string()).unwrap();
        assert!((again["score"].as_f64().unwrap() - reading["score"].as_f64().unwrap()).abs() < 1e-9, "{again}");
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| { mutate_json(data, size, max_size, seed) });
