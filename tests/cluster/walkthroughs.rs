//! The manual's walk-throughs and the README's example, run as a reader would run them.
//!
//! A `sh` block must succeed. A `console` block is one command that changes nothing, and what it must come to print. There,
//! `...` stands for any lines or for the rest of a line, and a duration stands for any other.

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use lab::{Lab, NodeSpec, programs, repository, succeed};

use crate::harness::start;

#[test]
fn four_boxes_are_shared_by_twelve_tenants() {
    let lab = start(crate::options(), (1..=4).map(|n| NodeSpec::new(&format!("box-{n}"))));
    follow(&lab, &page("docs/walkthroughs/shared-boxes.md"));
}

#[test]
fn a_gpu_platform_is_shared_by_two_departments() {
    let node = |name: &str| NodeSpec::new(name).label("gpu", &name[..4]).capacity("nvidia.com/gpu", "8");
    let lab = start(crate::options(), ["h100-1", "h100-2", "a100-1", "a100-2"].map(node));
    follow(&lab, &page("docs/walkthroughs/gpu-platform.md"));
}

#[test]
fn airflow_moves_from_aws_batch_and_the_readme_shows_what_happens() {
    let lab = start(crate::options(), [NodeSpec::new("a").cpu("64")]);
    follow(&lab, &page("docs/walkthroughs/airflow-from-batch.md"));
    let readme = page("README.md");
    // The rest of it builds and installs.
    follow(&lab, &readme[..readme.find("```sh\ncargo").unwrap()]);
}

fn page(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

fn follow(lab: &Lab, page: &str) {
    let reader = Reader::new(lab);
    let mut outputs_seen = 0;
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => eprintln!("{script}{}", succeed(&mut reader.shell(script))),
            ("console", session) => {
                let (command, shown) = session.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
                reader.comes_to_print(command, shown);
                outputs_seen += 1;
            }
            _ => {}
        }
    }
    assert!(outputs_seen > 0, "the page shows no output to check");
}

/// An administrator with `kubectl` and `stallgate`, in a directory that has the repository's examples.
struct Reader<'a> {
    lab: &'a Lab,
    kubeconfig: String,
}

impl<'a> Reader<'a> {
    fn new(lab: &'a Lab) -> Self {
        let home = lab.dir().join("reader");
        if fs::create_dir(&home).is_ok() {
            symlink(programs::require("kubectl"), home.join("kubectl")).unwrap();
            symlink(Path::new(env!("CARGO_BIN_EXE_stallgate")), home.join("stallgate")).unwrap();
            for folder in ["examples", "manifests"] {
                symlink(repository().join(folder), home.join(folder)).unwrap();
            }
        }
        Self { lab, kubeconfig: lab.relayed_kubeconfig() }
    }

    fn shell(&self, script: &str) -> Command {
        let home = self.lab.dir().join("reader");
        let path = format!("{}:{}", home.display(), env::var("PATH").unwrap());
        let mut command = self.lab.command("bash", &["-euo", "pipefail", "-c", script]);
        command.current_dir(home).env("PATH", path).env("KUBECONFIG", &self.kubeconfig).env_remove("COLUMNS");
        command
    }

    fn comes_to_print(&self, command: &str, shown: &str) {
        let mut last = String::new();
        self.lab.wait_until(&format!("`{command}` prints:\n{shown}"), 90, || {
            let output = self.shell(command).output().unwrap();
            let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            if lines(&printed) != lines(&last) {
                eprintln!("$ {command}\n{printed}");
            }
            last = printed;
            output.status.success() && matches(&lines(shown), &lines(&last))
        });
    }
}

/// With single spaces, and with one word for every duration.
fn lines(text: &str) -> Vec<String> {
    let line = |line: &str| line.split_whitespace().map(without_duration).collect::<Vec<_>>().join(" ");
    text.lines().map(line).collect()
}

fn without_duration(word: &str) -> &str {
    let bare = word.trim_end_matches([':', ',']);
    let is_duration = bare.starts_with(|c: char| c.is_ascii_digit())
        && bare.ends_with(['h', 'm', 's'])
        && bare.chars().all(|c| c.is_ascii_digit() || "hms".contains(c));
    if is_duration { "DURATION" } else { word }
}

fn matches(shown: &[String], printed: &[String]) -> bool {
    let Some((first, rest)) = shown.split_first() else { return printed.is_empty() };
    if first == "..." {
        return (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..]));
    }
    let Some((line, later)) = printed.split_first() else { return false };
    first.strip_suffix("...").map_or(line == first, |start| line.starts_with(start)) && matches(rest, later)
}

#[test]
fn an_output_must_be_what_the_page_shows() {
    for (shown, want) in [
        ("a  1m\nb 2\nc", true),
        ("...\nb ...\n...", true),
        ("a 5s\nb 3\nc", false),
        ("a 5s\nb 2", false),
        ("...\nc\n...\nb 2\n...", false),
    ] {
        assert_eq!(matches(&lines(shown), &lines("a 5s\nb 2\nc")), want, "{shown}");
    }
}
