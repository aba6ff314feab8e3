//! The binary as `cargo install` leaves it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use lab::{Lab, Launch, NodeSpec, Value, succeed};

/// Installs from `source` into a folder of `scratch`, and gives the binary.
///
/// It builds in the tests' own target directory, where the dependencies are built already. That takes away the binary which the
/// other tests run, so this puts it back, and no other test may run meanwhile.
pub fn cargo_install(scratch: &Path, name: &str, source: &[&str]) -> PathBuf {
    let (tested, kept) =
        (Path::new(env!("CARGO_BIN_EXE_stallgate")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("tested"));
    fs::rename(tested, &kept).unwrap();
    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--debug", "--locked", "--root", name]).args(source).arg("stallgate");
    install.arg("--target-dir").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    // Some build scripts watch what cargo has set for this test, and would run again.
    let of_test =
        |name: &String| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start));
    for name in std::env::vars().map(|(name, _)| name).filter(of_test) {
        install.env_remove(name);
    }
    succeed(install.env("CARGO_INCREMENTAL", "0").current_dir(scratch));
    fs::rename(&kept, tested).unwrap();
    scratch.join(name).join("bin/stallgate")
}

#[test]
#[ignore = "builds the binary twice; run with --ignored --test-threads 1"]
fn an_installed_binary_runs_outside_the_checkout() {
    let (folder, checkout) = (tempfile::tempdir().unwrap(), lab::repository());
    let scratch = folder.path();
    let run = |command: &mut Command| succeed(command.current_dir(scratch));

    let package = ["package", "--locked", "--allow-dirty", "--no-verify", "--package", "stallgate", "--target-dir"];
    succeed(Command::new(env!("CARGO")).args(package).arg(scratch).current_dir(checkout));
    let unpacked = concat!("stallgate-", env!("CARGO_PKG_VERSION"));
    run(Command::new("tar").args(["-xzf", &format!("package/{unpacked}.crate")]));
    run(Command::new("git").arg("clone").arg(checkout).arg("clone"));
    let clone = format!("file://{}/clone", scratch.display());
    let binaries = [("from-package", ["--path", unpacked]), ("from-git", ["--git", &clone])]
        .map(|(name, source)| (name, cargo_install(scratch, name, &source)));
    for source in [unpacked, "clone"] {
        fs::remove_dir_all(scratch.join(source)).unwrap();
    }
    fs::copy(checkout.join("tests/data/kubelet/series/node-shortage.jsonl"), scratch.join("series")).unwrap();

    let lab = Lab::start(crate::options());
    for (name, binary) in binaries {
        let replay = run(Command::new(&binary).args(["replay", "series", "-o", "json"]));
        let replay: Value = serde_json::from_str(&replay).unwrap();
        assert_eq!(replay["closed"].as_array().map(Vec::len), Some(1), "{replay}");

        let manifests = run(&mut lab.command(&binary, &["install", "--image", "example.com/stallgate", "--dry-run"]));
        lab.install_objects(lab::documents(&manifests).into_iter().filter(|object| object["kind"] != "Deployment"));
        let replica = lab
            .launch(&Launch { binary: Some(binary), ..Launch::new(&["--poll-interval=250ms", "--shutdown-delay=0s"]) });
        lab.wait_for_verdict(&lab.add_node(NodeSpec::new(name)), "Calm");
        lab.stop(&replica);
    }
}
