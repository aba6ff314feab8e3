//! The binary as `cargo install` leaves it.

use std::{fs, process::Command};

use lab::{Lab, Launch, NodeSpec, Value, succeed};

/// Each `cargo install` builds into a directory of its own, so that it cannot replace the binary under other tests.
#[test]
#[ignore = "builds every dependency again; run with --ignored"]
fn an_installed_binary_runs_outside_the_checkout() {
    let (scratch, checkout) = (tempfile::tempdir().unwrap(), lab::repository());
    let run = |command: &mut Command| succeed(command.current_dir(&scratch));
    run(Command::new("git").arg("clone").arg(checkout).arg("clone"));
    let clone = format!("file://{}/clone", scratch.path().display());
    let sources = [("path", vec!["--path", checkout.to_str().unwrap()]), ("git", vec!["--git", &clone])];
    for (root, source) in &sources {
        let mut install = Command::new(env!("CARGO"));
        install.args(["install", "--debug", "--locked", "--root", root]).args(source).arg("stallgate");
        run(install.arg("--target-dir").arg(checkout.join("target/install")));
    }
    fs::remove_dir_all(scratch.path().join("clone")).unwrap();
    fs::copy(checkout.join("tests/data/kubelet/series/node-shortage.jsonl"), scratch.path().join("series")).unwrap();

    let lab = Lab::start(crate::options());
    lab.install();
    for (root, _) in sources {
        let binary = scratch.path().join(root).join("bin/stallgate");
        let replay = run(Command::new(&binary).args(["replay", "series", "-o", "json"]));
        let replay: Value = serde_json::from_str(&replay).unwrap();
        assert_eq!(replay["closed"].as_array().map(Vec::len), Some(1), "{replay}");

        let replica = lab
            .launch(&Launch { binary: Some(binary), ..Launch::new(&["--poll-interval=250ms", "--shutdown-delay=0s"]) });
        lab.wait_for_verdict(&lab.add_node(NodeSpec::new(root)), "Calm");
        lab.stop(&replica);
    }
}
