//! `stallgate doctor`: what is wrong with this install, and the fix. It changes nothing, and needs no running server.

mod certificates;
mod nodes;
mod releases;
mod server;
mod tenants;

use std::process::ExitCode;

use serde::Serialize;

use super::{
    Common,
    shared::{
        connection::{Connection, Failure},
        fleet, installed,
        output::{self, Tone, clean, paint, some_of},
    },
};
use crate::api::{count, names};

/// None of these touches the Deployment's image or flags, which a plain `kubectl apply` would reset.
const REINSTALL: &str = "install again as you did before: `stallgate install`, `helm upgrade --reset-then-reuse-values`, or \
    `kubectl apply -l app.kubernetes.io/component!=server -f FILE`";

#[derive(clap::Args)]
#[command(
    after_help = "Exits 1 if it finds a problem; warnings do not count. A check that you have no rights for is skipped, \
and says so.
-n names the namespace that stallgate is installed in.

Examples:
  stallgate doctor
  stallgate doctor -o json | jq '.[] | select(.level == \"problem\")'"
)]
pub struct Args {}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Skipped,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

type Findings = Result<Vec<Finding>, Failure>;

fn finding(level: Level, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { check: "", level, message: message.into(), fix: fix.into() }
}

fn ok(message: impl Into<String>) -> Finding {
    finding(Level::Ok, message, "")
}

fn problem(message: impl Into<String>, fix: impl Into<String>) -> Finding {
    finding(Level::Problem, message, fix)
}

fn see_the_pods(home: &str) -> String {
    format!("see `kubectl -n {home} get pods` and `kubectl -n {home} logs deployment/{}`", names::INSTALL)
}

/// `findings`, or if there are none, that all is well.
fn or_ok(findings: Vec<Finding>, message: impl Into<String>) -> Findings {
    Ok(if findings.is_empty() { vec![ok(message)] } else { findings })
}

pub async fn run(common: &Common, cluster: &Connection) -> anyhow::Result<ExitCode> {
    cluster.require_install().await?;
    let home = installed::namespace(cluster, common).await?;
    let with_nodes = async |check: fn(&[fleet::Node]) -> Findings| check(&fleet::nodes(cluster, None).await?);
    let checks: [(_, futures::future::LocalBoxFuture<'_, Findings>); _] = [
        ("webhooks", Box::pin(server::webhooks(cluster, &home))),
        ("policies", Box::pin(server::policies(cluster))),
        ("certificate", Box::pin(certificates::check(cluster, &home))),
        ("leader", Box::pin(server::leader(cluster, &home))),
        ("fence", Box::pin(releases::fence(cluster, &home))),
        ("releases", Box::pin(releases::failures(cluster, &home))),
        ("psi", Box::pin(with_nodes(nodes::psi))),
        ("memory-qos", Box::pin(nodes::memory_qos(cluster))),
        ("daemonsets", Box::pin(nodes::daemon_sets(cluster))),
        ("workload-api", Box::pin(tenants::workload_api(cluster))),
        ("queues", Box::pin(tenants::queues(cluster))),
        ("kueue", Box::pin(tenants::kueue(cluster))),
    ];
    let mut findings = Vec::new();
    for (check, outcome) in futures::future::join_all(checks.map(async |(name, check)| (name, check.await))).await {
        let found = outcome.unwrap_or_else(|failure| match failure {
            _ if failure.lacks_a_right() => vec![finding(Level::Skipped, failure.to_string(), "")],
            _ => vec![problem(format!("could not be checked: {failure}"), "run doctor again when that is resolved")],
        });
        findings.extend(found.into_iter().map(|finding| Finding { check, ..finding }));
    }
    output::show(common.output, &findings, || text(&findings))?;
    Ok(if findings.iter().any(|finding| finding.level == Level::Problem) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn text(findings: &[Finding]) -> String {
    let mut text = String::new();
    for Finding { check, level, message, fix } in findings {
        let level = match level {
            Level::Ok => paint("ok     ", Tone::Good),
            Level::Skipped => paint("skipped", Tone::Plain),
            Level::Warning => paint("warning", Tone::Wary),
            Level::Problem => paint("PROBLEM", Tone::Bad),
        };
        text += &format!("{level}  {check:<12}  {}\n", clean(message));
        if !fix.is_empty() {
            text += &format!("{:23}fix: {}\n", "", clean(fix));
        }
    }
    let total = |level, noun| count(findings.iter().filter(|finding| finding.level == level).count(), noun);
    format!(
        "{text}\n{}, {}, {} skipped\n",
        total(Level::Problem, "problem"),
        total(Level::Warning, "warning"),
        total(Level::Skipped, "check")
    )
}
