//! Any text as a duration, against a plain reading of its parts.
#![no_main]

use libfuzzer_sys::fuzz_target;
use stallgate::offline::duration;

fn milliseconds(mut text: &str) -> Option<f64> {
    let mut total = 0.0;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let units = [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 36e5)];
        let (rest, scale) = units.into_iter().find_map(|(unit, scale)| Some((rest.strip_prefix(unit)?, scale)))?;
        total += number.parse::<f64>().ok()? * scale;
        text = rest;
    }
    Some(total)
}

fuzz_target!(|text: &str| {
    match duration(text) {
        Ok(canonical) => {
            assert_eq!(duration(&canonical).as_ref(), Ok(&canonical));
            let (got, want) = (milliseconds(&canonical).unwrap(), milliseconds(text).unwrap());
            assert!((got - want).abs() <= 1.0 + want * 1e-12, "{canonical}");
        }
        Err(message) => {
            let simple = text.strip_suffix(['h', 'm', 's']).filter(|digits| (1..7).contains(&digits.len()));
            assert!(!simple.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit())));
            assert!(message.len() < 600 && !message.contains(char::is_control), "{message}");
        }
    }
});
