//! `simulate`: its figures, its output and its flags. The scheduler's own rules are tested in `tests/core`.

mod traces;

use lab::{assert_released_keys, assert_says, build, build::Edit, items};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{Run, file, run};

const EXAMPLE: [&str; 5] = ["simulate", "-f", "examples/simulate/queues.yaml", "--trace", "examples/simulate/jobs.csv"];
/// Through four CPUs: `b` waits for `a`, and `c` for `b`.
const THREE_JOBS: &str = "name,submit,run,cpu\na,0,100,4\nb,10,5,4\nc,20,95,2\n";

fn queue(namespace: &str, cpus: u32) -> Value {
    build::queue(namespace, "default", json!({"quota": {"cpu": cpus}}))
}

/// Runs `trace`, from standard input, against `objects`.
fn simulate(objects: &[Value], trace: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    let saved = NamedTempFile::new().unwrap();
    std::fs::write(&saved, json!(objects).to_string()).unwrap();
    run(&[&["simulate", "-f", saved.path().to_str().unwrap(), "--trace", "-"], flags].concat(), trace)
}

fn in_four_cpus(trace: impl AsRef<[u8]>) -> Run {
    simulate(&[queue("team", 4)], trace, &["-o", "json"])
}

/// The name, submit, start and end of each job.
fn times(report: &Value) -> Value {
    items(&report["jobs"]).iter().map(|job| json!([job["name"], job["submit"], job["start"], job["end"]])).collect()
}

#[test]
fn the_figures_are_those_worked_out_by_hand() {
    let report = in_four_cpus(THREE_JOBS).json();
    assert_eq!(times(&report), json!([["a", 0, 0, 100], ["b", 10, 100, 105], ["c", 20, 105, 200]]));
    let want = [
        ("jobs", 3.0),
        ("meanWait", (90.0 + 85.0) / 3.0),
        ("p95Wait", 90.0),
        ("maxWait", 90.0),
        // b runs for less than the bound of 10 s.
        ("meanBoundedSlowdown", (1.0 + 95.0 / 10.0 + 180.0 / 95.0) / 3.0),
        ("utilization", (400.0 + 20.0 + 190.0) / 800.0),
        ("preemptions", 0.0),
    ];
    for figures in [&report["summary"], &report["queues"][0]] {
        for (key, value) in want {
            assert!((figures[key].as_f64().unwrap() - value).abs() < 1e-6, "{key} is not {value} in {figures}");
        }
    }
    let yaml = simulate(&[queue("team", 4)], THREE_JOBS, &["-o", "yaml"]).out;
    assert_eq!(lab::documents(&yaml), [report]);
}

#[test]
fn the_readmes_command_prints_what_the_manual_shows() {
    let readme = file("README.md");
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo run -- simulate")).unwrap();
    let shown = run(&["simulate"].into_iter().chain(command.split_whitespace()).collect::<Vec<_>>(), "");
    assert_eq!((shown.code, &*shown.err), (0, ""));
    assert_says(&shown.out, &["research/default", "total"]);
    assert!(file("docs/simulate.md").contains(&shown.out), "docs/simulate.md should show:\n{}", shown.out);
}

#[test]
fn json_output_keeps_its_keys() {
    let example = run(&[&EXAMPLE[..], &["-o", "json"]].concat(), "").json();
    assert_released_keys("simulate", &[example, in_four_cpus("submit,run,cpu\n0,1,5").json()]);
}

#[test]
fn work_that_never_starts_is_named_with_its_cause() {
    let shown = simulate(&[queue("team", 4)], format!("{THREE_JOBS}huge,30,10,5\n"), &[]);
    assert_eq!(shown.code, 0);
    assert_says(&shown.out, &["1 job never started (huge): ", "can never fit"]);
}

#[test]
fn workloads_in_files_arrive_and_run_as_annotated() {
    let job = |name, at: &str, run_for: &str| {
        let annotations = json!({"stallgate.dev/simulate-at": at, "stallgate.dev/simulate-for": run_for});
        build::job("team", name, 2, "2").merge(json!({"metadata": {"annotations": annotations}}))
    };
    let from_stdin = |objects: Value| run(&["simulate", "-f", "-", "-o", "json"], format!("{objects:#}"));
    let report = from_stdin(json!([queue("team", 4), job("first", "0s", "1h"), job("second", "10m", "30m")])).json();
    assert_eq!(times(&report), json!([["first", 0, 0, 3600], ["second", 600, 3600, 5400]]));

    let nightly =
        build::object("batch/v1", "CronJob", "team", "nightly").merge(json!({"spec": {"schedule": "@daily"}}));
    assert_says(&from_stdin(json!([queue("team", 4), nightly])).err, &["not simulated", "CronJob"]);
    let bad = from_stdin(json!([queue("team", 4), job("first", "0s", "soon")]));
    assert_says(bad.failure(2), &["<stdin>:", "simulate-for", "\"soon\" is not a duration"]);
}

#[test]
fn a_bad_file_gets_the_error_that_check_gives() {
    let misspelt = file("tests/cli/data/team.yaml").replace("16Gi", "16GB");
    let [simulated, checked] = ["simulate", "check"].map(|command| run(&[command, "-f", "-"], &misspelt));
    assert_eq!(simulated.failure(2), checked.failure(2));
    assert_says(run(&["simulate", "-f", "-", "--trace", "-"], "").failure(2), &["only once"]);
    assert_says(run(&["simulate", "--from-cluster"], "").failure(1), &["no cluster to talk to"]);
}

#[test]
fn a_jobs_queue_comes_from_its_row_or_the_flag() {
    let two = [queue("a", 4), queue("b", 4)];
    assert_says(simulate(&two, THREE_JOBS, &[]).failure(2), &["a/default, b/default", "--queue"]);
    assert_says(simulate(&two, THREE_JOBS, &["--queue", "c/default"]).failure(2), &["no Queue \"c/default\""]);
    assert_says(simulate(&two, THREE_JOBS, &["--queue", "default"]).failure(2), &["several Queues"]);
    assert_says(
        simulate(&[build::pool("p", json!({"capacity": {"cpu": 1}}))], THREE_JOBS, &[]).failure(2),
        &["needs a Queue"],
    );

    let trace = "submit,run,cpu,queue\n0,1,1,a/default\n0,1,1,\n";
    let jobs = simulate(&two, trace, &["--queue", "b/default", "-o", "json"]).json()["jobs"].take();
    assert_eq!([&jobs[0]["queue"], &jobs[1]["queue"]], ["a/default", "b/default"]);
}

#[test]
fn the_chart_keeps_names_as_text_and_does_not_grow_with_the_trace() {
    let chart = NamedTempFile::new().unwrap();
    let draw = |jobs: u32| {
        let trace: String = (0..jobs).map(|n| format!("{},30,{}\n", n * 20, 1 + n % 4)).collect();
        let odd = build::queue("team", "<b>&", json!({"quota": {"cpu": 4}}));
        let shown = simulate(&[odd], format!("submit,run,cpu\n{trace}"), &["--chart", chart.path().to_str().unwrap()]);
        assert_eq!(shown.code, 0, "{}", shown.err);
        std::fs::read_to_string(&chart).unwrap()
    };
    let (few, many) = (draw(5), draw(1500));
    assert_says(&few, &["<svg", "team/&lt;b&gt;&amp;: cpu in use", "limit 4", "pods waiting"]);
    assert!(many.len() < 2 * few.len(), "{} and {} bytes", few.len(), many.len());
}

#[test]
fn utilization_counts_all_flavors_of_the_top_pool() {
    let flavors = ["a", "b"].map(|name| json!({"name": name, "nodeLabels": {"kind": name}, "capacity": {"cpu": 4}}));
    let objects = [
        build::pool("top", json!({"flavors": flavors})),
        build::pool("inner", json!({"parent": "top"})),
        build::queue("team", "default", json!({"pool": "inner"})),
    ];
    let report = simulate(&objects, "name,submit,run,cpu\na,0,100,3\nb,0,100,3\nc,0,100,2\n", &["-o", "json"]).json();
    assert_eq!(times(&report), json!([["a", 0, 0, 100], ["b", 0, 0, 100], ["c", 0, 100, 200]]));
    assert_eq!(report["summary"]["utilization"], 0.5);
}
