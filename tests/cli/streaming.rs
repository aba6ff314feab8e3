//! Large input takes little memory.

use std::{fs, process::Stdio, thread, time::Duration};

use lab::{build, build::Edit};
use serde_json::{Value, json};

use crate::{command, file};

/// Runs the command on a file with this content, and gives its output and the most memory that it was seen to have used, in MiB.
fn measure(args: &[&str], content: &str) -> (Value, usize) {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["input", "output"].map(|name| folder.path().join(name));
    fs::write(&input, content).unwrap();
    let mut command = command(args);
    command.arg(&input).args(["-o", "json"]).stdout(fs::File::create(&output).unwrap()).stderr(Stdio::inherit());
    let (mut child, mut peak) = (command.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        peak = lab::readings::memory_kib(child.id(), "VmHWM").unwrap_or(peak);
        thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success() && peak > 0);
    (serde_json::from_slice(&fs::read(output).unwrap()).unwrap(), peak as usize >> 10)
}

#[test]
fn a_longer_recording_takes_no_more_memory() {
    let padding = format!(r#"{{"padding": "{}","#, "x".repeat(100_000));
    let sample =
        file("tests/data/kubelet/series/node-shortage.jsonl").lines().next().unwrap().replacen('{', &padding, 1);
    let [(_, short), (report, long)] =
        [40, 640].map(|samples| measure(&["replay"], &format!("{sample}\n").repeat(samples)));
    assert!(report["samples"] == 640 && long < short + 16, "{short} MiB, and {long} MiB for 60 MiB more");
}

#[test]
fn check_keeps_no_pod_in_memory_as_a_tree() {
    let env: Value = (0..20).map(|index| json!({"name": format!("V{index}"), "value": "v"})).collect();
    let pod = |index| {
        let mut pod = build::pod("team", &format!("pod-{index}"), "1").label("app", "a");
        pod["spec"]["containers"][0]["env"] = env.clone();
        pod
    };
    for lead_in in ["", "# YAML\n"] {
        let list =
            |pods| format!("{lead_in}{}", json!({"kind": "List", "items": (0..pods).map(pod).collect::<Value>()}));
        let [(_, few), (verdicts, many)] = [100, 2000].map(|pods| measure(&["check", "-f"], &list(pods)));
        // As trees they would take 40 MiB, and their verdicts as much again.
        assert!(verdicts[1999]["allowed"] == true && many < few + 20, "{few} MiB, and {many} MiB for 2,000 pods");
    }
}
