//! Real Airflow, unchanged, through a queue. It installs Airflow from PyPI into `target/`, so it runs only when asked, as CI does:
//!
//! ```text
//! cargo test --test cluster airflow -- --ignored
//! ```

use std::{
    fs,
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
};

use lab::{Lab, NodeSpec, repository, succeed};

const TASKS: usize = 40;

/// The `bin` of a virtual environment with the pinned Airflow.
fn install() -> PathBuf {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("airflow");
    if !home.join("bin/pip").exists() {
        succeed(Command::new("python3").args(["-m", "venv"]).arg(&home));
    }
    succeed(
        Command::new(home.join("bin/pip"))
            .args(["install", "-r"])
            .arg(repository().join("tests/airflow/requirements.txt")),
    );
    home.join("bin")
}

fn logs_under(dir: &Path) -> Vec<String> {
    let read = |path: PathBuf| if path.is_dir() { logs_under(&path) } else { vec![fs::read_to_string(path).unwrap()] };
    fs::read_dir(dir).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
#[ignore = "installs Airflow from PyPI, and takes several minutes"]
fn forty_mapped_tasks_pass_through_a_queue_of_four() {
    let bin = install();
    let lab = Lab::start(crate::options());
    lab.add_node(NodeSpec::new("a").cpu("64"));
    lab.install();
    lab.start_stallgate(&[]);
    lab.enabled_namespace("airflow");
    let manual = fs::read_to_string(repository().join("docs/airflow.md")).unwrap();
    let setup = manual.split("```").find_map(|block| block.strip_prefix("yaml")).unwrap();
    lab.api.apply_yaml(setup).into_iter().for_each(|reply| drop(reply.ok()));

    let (home, dags, port) = (lab.dir().join("airflow"), repository().join("tests/airflow"), lab.port());
    let airflow = |program: &str, args: &[&str]| {
        let mut command = lab.command(bin.join(program), args);
        command.env("AIRFLOW_HOME", &home).env("AIRFLOW__CORE__DAGS_FOLDER", &dags).envs([
            ("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", &*format!("http://127.0.0.1:{port}/execution/")),
            ("AIRFLOW__API__BASE_URL", &*format!("http://127.0.0.1:{port}")),
            ("AIRFLOW__API_AUTH__JWT_SECRET", &*"lab-only".repeat(8)),
            ("AIRFLOW__CORE__LOAD_EXAMPLES", "false"),
            // Three times the quota, so that only the queue can be what holds tasks to four.
            ("AIRFLOW__CORE__PARALLELISM", "12"),
            // Twelve workers start at once, on SQLite and perhaps two cores.
            ("AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT", "180"),
            ("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", &*format!("sqlite:///{}/airflow.db?timeout=180", home.display())),
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ]);
        command
    };
    succeed(&mut airflow("airflow", &["db", "migrate"]));
    let serve = ["api-server", "--apps", "execution", "--host", "127.0.0.1", "--port", &port.to_string()];
    lab.spawn("airflow-api", &mut airflow("airflow", &serve));
    lab.wait_until("Airflow's API server listens", 180, || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let run = lab.spawn("airflow-dag", airflow("python", &[]).arg(dags.join("dag.py")));
    assert!(lab.wait_for("the DAG ends", 1200, || run.exit_status()).success(), "the DAG failed");

    let is_airflows = |pod: &lab::PodEvent| pod.namespace == "airflow";
    assert_eq!(lab.pods.firsts("airflow", |pod| pod.phase == "Succeeded").len(), TASKS);
    assert_eq!(lab.pods.peak_released_cpu(is_airflows), 4000);
    let backlog = lab.pods.peak(|pod| u64::from(is_airflows(pod) && pod.gated));
    assert!(backlog >= 4, "the backlog peaked at {backlog}, so Airflow itself held the tasks back");

    let logs = logs_under(&home.join("logs/dag_id=through_a_queue"));
    let first_events: Vec<_> =
        logs.iter().filter_map(|log| log.lines().find(|line| line.contains("in queue default"))).collect();
    assert!(
        first_events.len() >= TASKS / 2,
        "only {} of {} task logs tell of the queue",
        first_events.len(),
        logs.len()
    );
    assert!(first_events.iter().all(|line| line.contains("position ")), "{first_events:#?}");
    let named = logs.iter().filter(|log| log.contains("unless the task sets schedule_timeout_seconds")).count();
    assert_eq!(named, first_events.len(), "every task that waited is told of the timeout");
    lab::notice(&format!(
        "{named} of {TASKS} task logs show a position; the backlog peaked at {backlog}. One: {}",
        first_events[0]
    ));
}
