//! Any text as a quantity, against floating point as a second opinion.
#![no_main]

use libfuzzer_sys::fuzz_target;
use stallgate::offline::quantity;

fn roughly(text: &str) -> Option<f64> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, n)| (unit, 1024f64.powi(n)));
    let decimal = [
        ("n", 1e-9),
        ("u", 1e-6),
        ("m", 1e-3),
        ("k", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("T", 1e12),
        ("P", 1e15),
        ("E", 1e18),
    ];
    let suffixed = binary.chain(decimal).find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)));
    let (number, scale) = suffixed.unwrap_or((text, 1.0));
    number.parse::<f64>().ok().map(|number| number * scale)
}

fuzz_target!(|text: &str| {
    match quantity(text) {
        Ok(canonical) => {
            assert_eq!(quantity(&canonical).as_ref(), Ok(&canonical));
            let got = roughly(&canonical).unwrap();
            // Rounded up to a billionth. Beyond the largest int64 it may saturate, but never to something small.
            if let Some(want) = roughly(text) {
                assert!(got >= want.min(9e18) * (1.0 - 1e-12) && got <= want * (1.0 + 1e-12) + 1.001e-9, "{canonical}");
                assert!(want >= 0.0);
            }
        }
        Err(message) => {
            assert!(text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()));
            assert!(message.len() < 600 && !message.contains(char::is_control), "{message}");
        }
    }
});
