//! What all commands share: flags, help, tables, and failing in one line.

use std::{net::TcpListener, process::Command};

use lab::assert_says;
use serde_json::json;

use crate::{command, file, finish, run};

const SHORTAGE: &str = "tests/data/kubelet/series/node-shortage.jsonl";
const ONLINE: [&[&str]; 7] = [
    &["nodes"],
    &["queues"],
    &["why", "pod/a"],
    &["release", "pod/a"],
    &["doctor"],
    &["dashboard"],
    &["uninstall", "--yes"],
];

#[test]
fn common_flags_go_before_or_after_the_command() {
    let before = run(&["-o", "json", "-n", "a", "-A", "--context", "c", "replay", SHORTAGE], "").json();
    assert_eq!(run(&["replay", SHORTAGE, "-ojson", "--namespace=a"], "").json(), before);
    assert_eq!(lab::documents(&run(&["replay", SHORTAGE, "-o", "yaml"], "").out), [before]);
    assert_says(run(&["serve", "--context", "other"], "").failure(1), &["KUBECONFIG"]);
}

#[test]
fn every_command_has_examples() {
    let offline: [&[&str]; 5] = [&[], &["check"], &["replay"], &["import", "aws-batch"], &["completions"]];
    for args in ONLINE.into_iter().chain(offline) {
        assert_says(&run(&[args, &["--help"]].concat(), "").out, &["Examples:"]);
    }
}

#[test]
fn no_cluster_is_one_line() {
    let dir = tempfile::tempdir().unwrap();
    // Our own port, which hangs up on every caller.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let config = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}]});
    let path = dir.path().join("config");
    std::fs::write(&path, config.to_string()).unwrap();
    for args in ONLINE {
        assert_says(run(args, "").failure(1), &["no cluster to talk to", "KUBECONFIG"]);
        assert_says(
            finish(command(args).env("KUBECONFIG", &path), "").failure(1),
            &["cannot reach the cluster", &server],
        );
    }
    let misspelt = run(&["nodes", "--kubeconfig", path.to_str().unwrap(), "--context", "prod"], "");
    assert_says(misspelt.failure(1), &["prod"]);
}

#[test]
fn a_table_fits_the_width_unless_it_is_wide() {
    let widest = |format: &[&str]| {
        let text = finish(command(&[&["replay", SHORTAGE], format].concat()).env("COLUMNS", "50"), "").out;
        text.lines()
            .skip_while(|line| !line.starts_with("FROM"))
            .take(4)
            .map(|line| line.chars().count())
            .max()
            .unwrap()
    };
    assert_eq!(widest(&[]), 50);
    assert!(widest(&["-o", "wide"]) > 50);
}

#[test]
fn outside_text_cannot_drive_the_terminal() {
    let summary = file("tests/data/kubelet/summary.json").replace("psi-node", "a\\u001b[2Jb");
    assert_says(&run(&["replay", "-"], summary).out, &["a [2Jb: never closed"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for args in [&["completions", "bash"][..], &["replay", SHORTAGE], &["generate", "crds"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = finish(command(args).stdout(writer), "");
        assert!(matches!(ended.code, 0 | 141) && ended.err.is_empty(), "{args:?}: {} {}", ended.code, ended.err);
    }
}

#[test]
fn bash_completes_a_command() {
    let script = run(&["completions", "bash"], "").out;
    let ask = "COMP_WORDS=(stallgate doc); COMP_CWORD=1; _stallgate stallgate doc stallgate; echo ${COMPREPLY[@]}";
    let answer = Command::new("bash").args(["-c", &format!("{script}\n{ask}")]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "doctor\n");
}
