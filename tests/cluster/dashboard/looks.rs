//! What every page must meet, in light, in dark and in a narrow window.

use std::path::Path;

use super::browser::Browser;

/// The text with the lowest WCAG contrast against what lies behind it, and that contrast.
const LOWEST_CONTRAST: &str = r#"{
  const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const fill = (e) => getComputedStyle(e).backgroundColor;
  const behind = (e) => (fill(e).startsWith("rgba") ? behind(e.parentElement) : fill(e));
  const ratio = (e) => light(getComputedStyle(e).color) / light(behind(e));
  const hasText = (e) => e.checkVisibility() && [...e.childNodes].some((it) => it.nodeType === 3 && it.data.trim());
  [...document.querySelectorAll("body *")].filter(hasText).map((e) => [e.innerText, Math.max(ratio(e), 1 / ratio(e))])
    .sort((a, b) => a[1] - b[1])[0]
}"#;

pub const BACKGROUND: &str = "getComputedStyle(document.body).backgroundColor";

/// Opens `#/fragment`, waits for `parts`, and leaves screenshots in `target/tmp/dashboard/`.
#[track_caller]
pub fn check(page: &mut Browser, name: &str, fragment: &str, parts: &[&str]) {
    page.visit(fragment);
    page.wait_for_text(parts);
    let text = page.text();
    for slip in ["undefined", "NaN", "null", "[object"] {
        assert!(!text.contains(slip), "{name} shows {slip}:\n{text}");
    }

    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dashboard");
    std::fs::create_dir_all(&folder).unwrap();
    let mut backgrounds = Vec::new();
    for (look, scheme, width) in [("narrow", "light", 390), ("dark", "dark", 1280), ("light", "light", 1280)] {
        page.prefer(scheme);
        page.resize(width, 900);
        let height = page.evaluate("document.body.offsetHeight").as_u64().unwrap();
        page.resize(width, height);
        std::fs::write(folder.join(format!("{name}-{look}.png")), page.screenshot()).unwrap();

        let lowest = page.evaluate(LOWEST_CONTRAST);
        assert!(lowest[1].as_f64().unwrap() >= 4.5, "{name}, {look}: too little contrast in {lowest}");
        assert_eq!(
            page.evaluate("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name}, {look}: too wide"
        );
        backgrounds.push(page.evaluate(BACKGROUND));
    }
    assert_ne!(backgrounds[1], backgrounds[2], "{name} is the same in light and in dark");
}
