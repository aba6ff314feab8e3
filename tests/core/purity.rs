//! Decisions are a function of a snapshot and `now`, which is what lets every other test here run on virtual time.

use std::{fs, path::Path};

const PURE: [&str; 7] = ["api", "pressure", "defaults", "quota", "state", "admission", "plan"];
/// Whole identifiers, so that a grouped or renamed import is caught too.
const FORBIDDEN: &str = "tokio tokio_util tokio_rustls hyper hyper_util rustls moka futures async \
                         Instant SystemTime Zoned fs File net env process thread stdin stdout stderr println eprintln";
const OUTER_MODULES: [&str; 4] = ["cluster", "leader", "server", "cli"];
/// What may be used of kube: the derive, and what it generates.
const KUBE_TYPES: [&str; 4] = ["CustomResource", "CustomResourceExt", "Resource", "core"];

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// What follows each `root::`: one name, or all those of a braced list.
fn under<'a>(code: &'a str, root: &str) -> Vec<&'a str> {
    let names =
        |rest: &'a str| words(rest.split(';').next().unwrap()).take(if rest.starts_with('{') { usize::MAX } else { 1 });
    code.split(&format!("{root}::")).skip(1).flat_map(names).collect()
}

fn impurities(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod ").next().unwrap();
    let uncommented: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let unescaped = uncommented.join("\n").replace("\\\\", "").replace("\\\"", "").replace("'\"'", "");
    // Every other piece between quotes is a message, and may say anything.
    let code: String = unescaped.split('"').step_by(2).collect();
    let mut found: Vec<_> = words(&code).filter(|word| words(FORBIDDEN).any(|banned| banned == *word)).collect();
    found.extend(under(&code, "crate").into_iter().filter(|name| OUTER_MODULES.contains(name)));
    found.extend(under(&code, "kube").into_iter().filter(|name| !KUBE_TYPES.contains(name)));
    found.extend(code.matches("::now("));
    found.into_iter().map(String::from).collect()
}

fn check(path: &Path) -> usize {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| check(&entry.unwrap().path())).sum();
    }
    assert_eq!(impurities(&fs::read_to_string(path).unwrap()), Vec::<String>::new(), "{}", path.display());
    1
}

#[test]
fn the_pure_modules_use_no_runtime_client_clock_file_or_socket() {
    for module in PURE {
        assert!(check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)) > 0, "{module} is empty");
    }
}

#[test]
fn the_check_sees_code_and_not_words() {
    for impure in
        ["use std::{fmt, fs};", "use kube::{Client as C};", "Timestamp::now()", "use crate::{api, leader::X};"]
    {
        assert!(!impurities(impure).is_empty(), "{impure}");
    }
    assert!(impurities("// no tokio\nlet text = \"a \\\"thread\\\" File\";").is_empty());
}
