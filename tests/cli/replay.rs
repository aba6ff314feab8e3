//! Every recording gets the verdict that its scenario deserves.

use lab::assert_says;
use serde_json::{Value, json};

use crate::{as_saved, file, run};

const QUOTED: &[&str] = &["--policy", "manifests/examples/often-quoted.yaml"];

fn recording(name: &str) -> String {
    file(&format!("tests/data/kubelet/{name}"))
}

fn series(name: &str) -> String {
    recording(&format!("series/{name}.jsonl"))
}

fn replay(input: impl AsRef<[u8]>, flags: &[&str]) -> Value {
    run(&[&["replay", "-", "-o", "json"], flags].concat(), input).json()
}

fn states(report: &Value) -> Vec<&str> {
    report["states"].as_array().unwrap().iter().map(|period| period["state"].as_str().unwrap()).collect()
}

/// The kernel's own counters, a row for `some` and one for `full` each second, as a kubelet would report them.
fn blip() -> String {
    let csv = recording("kernel-memory-blip.csv");
    let rows: Vec<Vec<&str>> = csv.lines().skip(1).map(|row| row.split(',').collect()).collect();
    let line = |row: &[&str]| {
        let [avg10, avg60, avg300, total] = [2, 3, 4, 5].map(|column| row[column].parse::<Value>().unwrap());
        json!({"avg10": avg10, "avg60": avg60, "avg300": avg300, "total": total})
    };
    let summary = |pair: &[Vec<&str>]| {
        let time = jiff::Timestamp::from_second(pair[0][0].parse().unwrap()).unwrap();
        let psi = json!({pair[0][1]: line(&pair[0]), pair[1][1]: line(&pair[1])});
        format!("{}\n", json!({"node": {"nodeName": "blip", "memory": {"time": time, "psi": psi}}}))
    };
    rows.chunks(2).map(summary).collect()
}

#[test]
fn a_real_shortage_closes_the_node_and_its_end_reopens_it() {
    let report = replay(series("node-shortage"), &["--cpus", "2"]);
    let [closed] = &report["closed"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(closed["from"].as_u64().unwrap().abs_diff(110) <= 10, "{closed}");
    assert!(closed["until"].as_u64().unwrap().abs_diff(240) <= 10, "{closed}");
    let text = run(&["replay", "-"], series("node-shortage")).out;
    assert_says(&text, &["psi-node: closed from ", "Stalled", "memory.full.avg10 was", "CPU pressure is left out"]);
}

#[test]
fn nothing_else_closes_it() {
    let names = [
        "pod-at-own-limit",
        "memory-qos-burst",
        "decay-after-shortage",
        "cpu-throttled",
        "cpu-oversubscribed",
        "streaming-read",
    ];
    for (name, input) in names.map(|name| (name, series(name))).into_iter().chain([("blip", blip())]) {
        assert_eq!(replay(input, &["--cpus", "2"])["closed"], json!([]), "{name}");
    }
}

#[test]
fn a_leak_is_named_if_the_pods_are_known() {
    let pods = ["--pods", "tests/data/kubelet/series/leak.pods.json"];
    assert_eq!(replay(series("leak"), &pods)["closed"][0]["causes"], json!(["default/report"]));
    assert_says(&run(&[&["replay", "-"], &pods[..]].concat(), series("leak")).out, &["asked for 64Mi and uses 9"]);
    assert_says(&run(&["replay", "-"], series("leak")).out, &["closed from", "give them with --pods"]);
    let no_pods =
        run(&["replay", "tests/data/kubelet/summary.json", "--pods", "-"], "{\"kind\": \"List\", \"items\": []}");
    assert_says(no_pods.failure(2), &["<stdin> has no pods", "kubectl get pods"]);
}

#[test]
fn contention_is_pressure_and_throttling_is_not() {
    assert!(states(&replay(series("cpu-oversubscribed"), &["--cpus", "2"])).contains(&"Pressured"));
    assert_eq!(states(&replay(series("cpu-throttled"), &["--cpus", "2"])), ["Calm"]);
    assert_eq!(states(&replay(series("cpu-oversubscribed"), &[])), ["Calm"]);
}

#[test]
fn a_node_without_psi_is_unknown() {
    for (name, why) in [("psi-disabled", "all zero"), ("cgroup-v1", "all zero"), ("gate-off", "no PSI")] {
        let report = replay(recording(&format!("summary-{name}.json")), &[]);
        assert_eq!((states(&report), &report["closed"]), (vec!["Unknown"], &json!([])), "{name}");
        assert_says(report["states"][0]["reason"].as_str().unwrap(), &[why]);
    }
}

#[test]
fn the_often_quoted_rule_closes_healthy_nodes() {
    assert_eq!(replay(blip(), QUOTED)["closed"], json!([{"from": 67, "until": 270}]));
    for name in ["pod-at-own-limit", "memory-qos-burst", "node-shortage"] {
        let closed = &replay(series(name), QUOTED)["closed"];
        assert!(closed[0]["from"].is_u64() && closed[0]["until"].is_null(), "{name} is closed to the end: {closed}");
    }
}

#[test]
fn the_form_of_the_file_does_not_matter() {
    let lines = series("node-shortage");
    let documents: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    let indented: String = documents.iter().map(|document| format!("{document:#}")).collect();
    let forms = [indented, format!("{:#}", json!(documents)), lines.replace('\n', "\n\n")].map(String::into_bytes);
    let clean = replay(&lines, &[]);
    for (index, form) in forms.into_iter().chain(as_saved(&lines)).enumerate() {
        assert_eq!(replay(form, &[]), clean, "form {index}");
    }
}

#[test]
fn a_gap_is_unknown_and_no_part_of_a_grace() {
    let sample = |time: &str| {
        let psi = json!({"full": {"avg10": 9}});
        json!({"node": {"memory": {"time": format!("2026-01-01T00:{time}Z"), "psi": psi}}}).to_string()
    };
    let report = replay(["00:00", "00:30", "10:00", "11:00"].map(sample).concat(), &[]);
    assert_eq!(states(&report), ["Calm", "Unknown", "Calm", "Stalled"]);
    assert_eq!(report["closed"], json!([{"from": 660, "until": null}]));
}

#[test]
fn a_last_line_that_is_cut_short_is_left_out() {
    let lines = series("node-shortage");
    let (whole, cut) = (replay(&lines, &[]), replay(format!("{lines}{}", &lines[..1000]), &[]));
    assert_eq!([&cut["closed"], &cut["samples"]], [&whole["closed"], &whole["samples"]]);
    assert_says(&cut["notes"].to_string(), &[&format!("from line {}, is cut short", lines.lines().count() + 1)]);
}

#[test]
fn one_summary_without_psi_does_not_reopen_a_node() {
    let sample = |time: &str, full: Option<u32>| {
        let psi = full.map(|full| json!({"full": {"avg10": full}}));
        json!({"node": {"memory": {"time": format!("2026-01-01T00:{time}Z"), "psi": psi}}}).to_string()
    };
    let samples =
        [("00:00", Some(9)), ("01:00", Some(9)), ("01:10", None), ("01:20", Some(9)), ("02:20", None), ("03:20", None)];
    let report = replay(samples.map(|(time, full)| sample(time, full)).concat(), &[]);
    assert_eq!(report["closed"], json!([{"from": 60, "until": 200}]));
}

#[test]
fn bad_input_names_the_line_and_the_cause() {
    let good = series("cpu-throttled").lines().next().unwrap().to_owned();
    let other = good.replace("psi-node", "other");
    for (input, want) in [
        (String::new(), "<stdin> has no Summaries"),
        (format!("\n{}", &good[..200]), "<stdin>:2: not valid JSON: the file ends in the middle"),
        (format!("{good}\n{}\n{good}", &good[..200]), ": not valid JSON"),
        (format!("{good}\n{good}\nError from server\n"), "<stdin>:3: not valid JSON"),
        (format!("{good}\n{{\"kind\": \"Status\"}}"), "<stdin>:2: not a kubelet's Summary: missing field `node`"),
        (format!("{good}\n{other}"), "pick one of other, psi-node with --node"),
    ] {
        assert_says(run(&["replay", "-"], input).failure(2), &[want]);
    }
    assert_eq!(replay(format!("{good}\n{other}"), &["--node", "other"])["samples"], 1);
    let policy = "apiVersion: stallgate.dev/v1alpha1\nkind: PressurePolicy\nspec:\n  gate:\n    grase: 5s\n";
    let misspelt = run(&["replay", "tests/data/kubelet/summary.json", "--policy", "-"], policy);
    assert_says(misspelt.failure(2), &["<stdin>:5: spec.gate.grase: unknown field", "grace"]);
}

/// The scenarios that the default rule gets wrong. `docs/performance.md` reports the same.
const MISSES: [&str; 1] = ["qos-leak"];

#[test]
fn the_default_rule_closes_a_real_shortage_in_time_and_names_its_cause() {
    let (labels, mut misses, mut count) = (recording("scenarios/labels.csv"), Vec::new(), 0);
    for row in labels.lines().skip(1) {
        let [name, _, shortage_from, cause, ..] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let first = replay(recording(&format!("scenarios/{name}.jsonl")), &[])["closed"][0].clone();
        let is_right = match shortage_from.parse::<u64>() {
            Ok(start) => first["from"].as_u64().is_some_and(|at| at <= start + 90) && first["causes"][0] == cause,
            Err(_) => first.is_null(),
        };
        println!("{name}: short from {shortage_from:?}, closed {first}");
        misses.extend((!is_right).then_some(name));
        count += 1;
    }
    assert_eq!((count, misses), (24, MISSES.to_vec()));
}

#[test]
fn a_policy_that_states_its_threshold_goes_by_that_alone() {
    let stated = |full: Value, scenario: &str| {
        let policy =
            json!({"apiVersion": "stallgate.dev/v1alpha1", "kind": "PressurePolicy", "spec": {"gate": {"full": full}}});
        let path = format!("tests/data/kubelet/scenarios/{scenario}.jsonl");
        let report = run(&["replay", &path, "--policy", "-", "-o", "json"], policy.to_string()).json();
        report["closed"] != json!([])
    };
    for (scenario, is_short) in [("stream-read", false), ("leak-fast-read", true)] {
        assert_eq!(stated(json!({"memory": 5}), scenario), !is_short, "{scenario}");
        assert_eq!(stated(json!({"memory": 5, "corroborate": true}), scenario), is_short, "{scenario}");
    }
}
