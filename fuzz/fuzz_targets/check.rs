//! Any file given to `stallgate check`.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use stallgate::offline::{check, quantity};
use stallgate_fuzz::mutate_json;

fuzz_target!(|file: &[u8]| {
    let verdicts = match check(file) {
        Ok(verdicts) => verdicts,
        Err(message) => return assert!(!message.is_empty()),
    };
    for verdict in verdicts.as_array().unwrap() {
        for key in ["kind", "namespace", "name", "allowed", "message", "warnings", "object", "charge"] {
            assert!(verdict.get(key).is_some(), "no {key}: {verdict}");
        }
        assert!(verdict["allowed"].as_bool().unwrap() || !verdict["message"].as_str().unwrap().is_empty(), "{verdict}");
        for amount in verdict["charge"].as_object().into_iter().flat_map(|charge| charge.values()) {
            quantity(amount.as_str().unwrap()).unwrap();
        }
    }
    // How an editor saved the file changes nothing.
    if file.is_ascii() && !file.contains(&0) && !file.contains(&b'\r') {
        let saved = format!("\u{feff}{}", String::from_utf8_lossy(file).replace('\n', "\r\n"));
        assert_eq!(check(saved.as_bytes()), Ok(verdicts));
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| { mutate_json(data, size, max_size, seed) });
