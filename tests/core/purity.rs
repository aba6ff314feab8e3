//! Decisions are a function of a snapshot and `now`, which is what lets every other test here run on virtual time.

use std::{collections::BTreeSet, fs, path::Path};

/// Each folder may import only those of the rows above it. All are pure.
const LAYERS: [&[&str]; 12] = [
    &["resources"],
    &["api"],
    &["frameworks"],
    &["pressure"],
    &["index"],
    &["checks"],
    &["defaults"],
    &["admission", "scheduler"],
    &["writes"],
    &["engine"],
    &["offline"],
    &["simulator"],
];
/// Whole identifiers, so that a grouped or renamed import is caught too.
const FORBIDDEN: &str = "tokio tokio_util tokio_rustls hyper hyper_util rustls moka futures async tracing \
                         Instant SystemTime Zoned elapsed RandomState rcgen fastrand \
                         fs File Path PathBuf net os env process thread \
                         stdin stdout stderr print println eprint eprintln dbg";
/// What the crate's root has that does IO, or leads to `offline::check`, which does.
const OUTER: [&str; 7] = ["cluster", "leader", "server", "cli", "run", "offline", "check"];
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

/// A test module ends at the first brace in the margin, as rustfmt leaves it.
fn without_tests(source: &str) -> String {
    let mut pieces = source.split("#[cfg(test)]\nmod ");
    let before = pieces.next();
    let after = pieces.map(|piece| match piece.split_once('\n') {
        Some((opening, rest)) if opening.ends_with('{') => rest.split_once("\n}").map_or("", |(_, after)| after),
        _ => piece,
    });
    before.into_iter().chain(after).collect()
}

fn impurities(source: &str) -> Vec<String> {
    let code = without_tests(source);
    let uncommented: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let unescaped = uncommented.join("\n").replace("\\\\", "").replace("\\\"", "").replace("'\"'", "");
    // Every other piece between quotes is a message, and may say anything.
    let code: String = unescaped.split('"').step_by(2).collect();
    let mut found: Vec<_> = words(&code).filter(|word| words(FORBIDDEN).any(|banned| banned == *word)).collect();
    found.extend(["crate", "super"].iter().flat_map(|root| under(&code, root)).filter(|name| OUTER.contains(name)));
    found.extend(code.matches("crate::*"));
    found.extend(under(&code, "kube").into_iter().filter(|name| !KUBE_TYPES.contains(name)));
    found.extend(under(&code, "").into_iter().filter(|name| *name == "now"));
    found.into_iter().map(String::from).collect()
}

/// The path and text of each file of a module.
fn sources(module: impl AsRef<Path>) -> Vec<(String, String)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| sources(entry.unwrap().path())).collect();
    }
    vec![(path.display().to_string(), fs::read_to_string(&path).unwrap())]
}

#[test]
fn the_pure_modules_use_no_runtime_client_clock_file_or_socket() {
    for (path, source) in LAYERS.concat().into_iter().flat_map(sources) {
        // The simulator has modules of these names. The order of imports keeps it from the real ones.
        let is_own = |name: &str| path.contains("/simulator/") && ["cluster", "leader", "run"].contains(&name);
        let found: Vec<_> = impurities(&source).into_iter().filter(|name| !is_own(name)).collect();
        assert_eq!(found, Vec::<String>::new(), "{path}");
    }
}

/// The folders that a file imports.
fn imports(source: &str) -> BTreeSet<String> {
    let code = without_tests(source);
    let code: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut found = BTreeSet::new();
    for rest in code.join("\n").split("crate::").skip(1) {
        let Some(list) = rest.strip_prefix('{') else {
            found.extend(words(rest).next().map(String::from));
            continue;
        };
        // Of a braced list, only the first name of each item is a folder.
        let (mut depth, mut top_level) = (0, String::new());
        for c in list.chars() {
            match c {
                '{' => depth += 1,
                '}' if depth == 0 => break,
                '}' => depth -= 1,
                _ if depth == 0 => top_level.push(c),
                _ => {}
            }
        }
        found.extend(top_level.split(',').filter_map(|item| words(item).next().map(String::from)));
    }
    found
}

#[test]
fn each_folder_imports_only_those_above_it() {
    for (row, folders) in LAYERS.iter().enumerate() {
        let above = LAYERS[..row].concat();
        for (folder, (path, source)) in
            folders.iter().flat_map(|it| sources(it).into_iter().map(move |file| (it, file)))
        {
            for imported in imports(&source) {
                assert!(imported == *folder || above.contains(&&*imported), "{path} imports {imported}");
            }
        }
    }
}

#[test]
fn imports_are_read_in_every_form() {
    let source = "use crate::{api::{self, index}, engine::A,\n writes};\nlet a = crate::cli::b();\n// crate::server";
    assert_eq!(Vec::from_iter(imports(source)), ["api", "cli", "engine", "writes"]);
}

#[test]
fn the_check_sees_code_and_not_words() {
    for impure in [
        "use std::{fmt, fs};",
        "use kube::{Client as C};",
        "Timestamp::now()",
        "at.unwrap_or_else(Timestamp::now)",
        "UNIX_EPOCH.elapsed()",
        "RandomState::new()",
        "rcgen::KeyPair::generate()",
        "fastrand::u8(..)",
        "Path::new(name).exists()",
        "Path::exists(path)",
        "print!(\"a\")",
        "eprint!(\"a\")",
        "dbg!(a)",
        "use std::os::unix;",
        "use crate::{api, leader::X};",
        "use crate::*;",
        "super::super::cluster::hub",
        "crate::run()",
        "crate::offline::check(file)",
        "super::check(file)",
        "#[cfg(test)]\nmod tests {\n    fn a() {\n    }\n}\nuse std::fs;",
        "#[cfg(test)]\nmod tests;\nuse std::fs;",
    ] {
        assert!(!impurities(impure).is_empty(), "{impure}");
    }
    for pure in [
        "// no tokio\nlet text = \"a \\\"thread\\\" File\";",
        "let now = state.now;",
        "#[cfg(test)]\nmod tests {\n    fn a() {\n    }\n    use std::fs;\n}\n",
    ] {
        assert_eq!(impurities(pure), Vec::<String>::new(), "{pure}");
    }
}
