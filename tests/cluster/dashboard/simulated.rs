//! `stallgate simulate --dashboard`, with no cluster. Its pages hold still, so search, keys and links are tested here.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use lab::{Http, Value, items};

use super::{browser::Browser, looks};

const EXAMPLE: [&str; 5] =
    ["simulate", "-f", "examples/simulate/platform.yaml", "--trace", "examples/simulate/platform.csv"];
/// The gang of the example has waited for ten minutes by then.
const GANG_WAITS: u64 = 5 * 3600 + 600;

struct Server {
    process: Child,
    port: u16,
}

fn simulate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stallgate"));
    command.args(EXAMPLE).current_dir(lab::repository()).env("KUBECONFIG", "no-such-kubeconfig");
    command
}

impl Server {
    fn start() -> Self {
        let mut command = simulate();
        command.args(["--dashboard", "--port", "0"]).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut server = Self { process: command.spawn().unwrap(), port: 0 };
        let said = BufReader::new(server.process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let port_in = |line: String| line.split_once("127.0.0.1:")?.1.split('/').next()?.parse().ok();
        server.port = said.inspect(|line| eprintln!("{line}")).find_map(port_in).expect("it says where it serves");
        server
    }

    fn ask(&self, page: &str) -> Value {
        Http::new(self.port, None).get(&format!("/api/{page}")).ok()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn each_moment_agrees_with_the_report_in_whatever_order_it_is_asked_for() {
    let (server, report) = (Server::start(), crate::cli::report(&mut simulate()));
    let moments = server.ask("overview")["context"]["simulation"]["moments"].take();
    let forwards = items(&moments).iter().map(|at| at.as_f64().unwrap());
    let mut most_waiting = 0;
    for at in forwards.clone().chain(forwards.rev().step_by(40)) {
        let has_passed = |time: &Value| time.as_f64().is_some_and(|time| time <= at);
        let waiting =
            items(&report["jobs"]).iter().filter(|job| has_passed(&job["submit"]) && !has_passed(&job["start"]));
        let shown = server.ask(&format!("workloads?stage=waiting&at={at}"))["data"].take();
        let mut want: Vec<_> = waiting.map(|job| lab::text(&job["name"]).rsplit('/').next().unwrap()).collect();
        let names = items(&shown["rows"]).iter().map(|row| lab::text(&row["name"]).rsplit('/').next().unwrap());
        let mut got: Vec<_> = names.collect();
        want.sort_unstable();
        got.sort_unstable();
        assert_eq!(got, want, "at {at} s");
        most_waiting = most_waiting.max(want.len());
    }
    assert!(most_waiting > 5, "the example has a backlog");
}

#[test]
fn a_simulated_run_is_shown_in_the_same_pages() {
    let server = Server::start();
    let Some(mut page) = Browser::open(server.port) else { return };
    for (name, fragment, parts) in [
        ("overview", "overview", &["Simulation", "Guarantee unmet", "language/default"][..]),
        ("nodes", "nodes", &["h100-4", "Requests over time"]),
        ("node", "node/h100-1", &["nvidia.com/gpu", "Running for"]),
        ("pools", "pools", &["research pool", "speech/default", "Flavor h100", "of 32, 16 guaranteed"]),
        ("pool", "pool/research", &["part of company", "Reclaims after\n10m", "Usage by day"]),
        ("queues", "queues", &["5 queues"]),
        (
            "queue",
            "queue/language/default",
            &["job/pretrain", "starts in", "succeeded after", "nvidia.com/gpu in h100"],
        ),
        ("workloads", "workloads", &["deployment/transcribe"]),
        ("workload", "workload/language/job/pretrain", &["3 waiting", "position"]),
    ] {
        looks::check(&mut page, &format!("simulated-{name}"), &format!("{fragment}?at={GANG_WAITS}"), parts);
    }
    the_keyboard_reaches_everything(&mut page);
    a_link_names_the_whole_view(&mut page);
    page.visit("no-such-page");
    page.wait_for_text(&["There is no such page"]);
    page.assert_quiet();
}

fn heading_is(name: &str) -> String {
    format!("document.querySelector('h1')?.innerText === {name:?}")
}

fn the_keyboard_reaches_everything(page: &mut Browser) {
    page.visit(&format!("overview?at={GANG_WAITS}"));
    page.wait_until(&heading_is("Overview"));
    page.type_keys("/pretr\n");
    page.wait_until(&heading_is("job/pretrain"));

    page.type_keys("gq");
    page.click("Name");
    page.wait_until("document.querySelector('tbody tr:nth-child(2) a')?.innerText === 'speech/default'");
    page.type_keys("jjjk\n");
    page.wait_until(&heading_is("speech/default"));

    page.type_keys("]");
    page.wait_for_text(&["5h 15m of"]);
    let light = page.evaluate(looks::BACKGROUND);
    page.type_keys("t?");
    page.wait_for_text(&["Go to the overview"]);
    page.visit("");
    page.wait_until(&format!("{} && {} !== {light}", heading_is("Overview"), looks::BACKGROUND));
}

fn a_link_names_the_whole_view(page: &mut Browser) {
    page.visit(&format!("workloads?at={GANG_WAITS}"));
    page.click("Running");
    page.evaluate("document.querySelector('.filter').focus()");
    page.type_keys("transcribe");
    page.wait_until("location.hash.includes('transcribe') && document.querySelectorAll('tbody tr').length === 1");
    let (link, text) = (page.evaluate("location.hash.slice(2)"), page.text());
    page.visit(lab::text(&link));
    page.wait_for_text(&[&text]);
    assert_eq!(page.evaluate("document.querySelector('.filter').value"), "transcribe");
    assert_eq!(page.evaluate("document.querySelector('[aria-pressed=true]').innerText"), "Running");
}
