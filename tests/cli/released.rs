//! What has been released stays, and what is generated is current.

use std::time::Duration;

use lab::assert_released_keys;
use serde_json::Value;

use crate::{file, run};

fn surface() -> String {
    run(&["generate", "surface"], "").out
}

#[test]
fn nothing_that_was_released_goes_away() {
    let (released, today) = (file("tests/released.txt"), surface());
    let core = stallgate::offline::Core::default();
    for line in released.lines().filter(|line| !line.starts_with('#')) {
        let exists = match line.split_once(' ') {
            Some(("route", path)) => core.respond(path, b"{}", Duration::ZERO).0 != 404,
            // These need a server: tests/cluster/released.rs asks one.
            Some(("probe", _)) => continue,
            _ => today.lines().any(|known| known == line),
        };
        assert!(exists, "this was released, and users depend on it: {line}");
    }
    let unlisted: Vec<_> = today.lines().filter(|line| !released.lines().any(|known| known == *line)).collect();
    assert!(unlisted.is_empty(), "add these to tests/released.txt:\n{}", unlisted.join("\n"));
}

#[test]
fn json_output_keeps_its_keys() {
    let json = |line: &str| run(&line.split(' ').chain(["-o", "json"]).collect::<Vec<_>>(), "").json();
    assert_released_keys(
        "check",
        &["tests/cli/data/team.yaml", "manifests/examples/pytorchjob.yaml"]
            .map(|file| json(&format!("check -f {file}"))),
    );
    let replays = [
        json("replay tests/data/kubelet/series/node-shortage.jsonl"),
        json("replay tests/data/kubelet/series/node-shortage.jsonl --policy manifests/examples/often-quoted.yaml"),
    ];
    assert_released_keys("replay", &replays);
    let imported =
        json("import aws-batch tests/cli/data/job-queues.json tests/cli/data/compute-environments.json -n a");
    assert_released_keys("import", &[imported]);
}

#[test]
fn the_reference_is_current() {
    let fresh = run(&["generate", "reference"], "").out;
    assert!(file("docs/reference.md") == fresh, "run: cargo run -- generate reference > docs/reference.md");
}

#[test]
fn grafana_asks_only_for_metrics_that_exist() {
    let (dashboard, today) = (file("manifests/grafana-dashboard.json"), surface());
    assert!(dashboard.parse::<Value>().unwrap()["panels"].is_array());
    let words = dashboard.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("stallgate_")).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(today.contains(&format!("metric {}\n", name.trim_end_matches("_bucket"))), "there is no metric {name}");
    }
}
