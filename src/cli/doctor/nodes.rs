//! The nodes: whether they can be judged, and what closing one would hold back.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::{Findings, Level, REINSTALL, finding, ok, or_ok, problem, some_of};
use crate::{
    api::{
        count, names,
        pod::{Taint, Toleration},
        pressure_policy::Mode,
    },
    cli::shared::{
        connection::{Connection, path},
        fleet::{self, Node},
        json::{meta, read},
    },
    pressure::tracker::Verdict,
};

pub fn psi(nodes: &[Node]) -> Findings {
    let (nodes, others): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.can_have_psi);
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.state == Verdict::Unknown) {
        by_reason.entry(&*node.reason).or_default().push(&node.name);
    }
    let judged = nodes.iter().filter(|node| node.state != Verdict::Unknown).count();
    let unknown =
        by_reason.iter().map(|(reason, nodes)| problem(format!("{}: {reason}", some_of(nodes)), fix_for(reason)));
    let mut summary = format!("{judged} of {} report PSI", count(nodes.len(), "node"));
    if !others.is_empty() {
        let names: Vec<_> = others.iter().map(|node| &node.name).collect();
        summary += &format!("; these do not run Linux, so they have none and stay open: {}", some_of(&names));
    }
    Ok([ok(summary)].into_iter().chain(unknown).collect())
}

/// The leader's reasons are prose, so each is known by a phrase.
fn fix_for(reason: &str) -> String {
    let stats_account =
        format!("the ServiceAccount stallgate-stats must exist, and be allowed to get nodes/stats: {REINSTALL}");
    [
        ("not judged", "wait one poll interval; if that does not help, see the leader's log"),
        ("all zero", "use a node image with cgroup v2, and add psi=1 to the kernel's command line"),
        ("no PSI", "run kubelet 1.34 or later on Linux, and leave the KubeletPSI feature gate on"),
        (
            "--kubelet-ca",
            "have the cluster's CA sign kubelet certificates (serverTLSBootstrap), or set one of those flags; \
             `stallgate install` gives the choices with their risks",
        ),
        (
            "node proxy answered 403",
            "let the ServiceAccount stallgate get nodes/proxy, as `stallgate install --kubelet-access proxy` and the chart's \
             kubelet.access=proxy do",
        ),
        ("node proxy", "check that the kubelet is up, and that the API server can reach it and is accepted by it"),
        ("kubelet answered 401", "start the kubelet with webhook authentication, or serve with --kubelet-via-proxy"),
        ("kubelet answered 403", &stats_account),
        ("no token for", &stats_account),
        ("frozen", "restart the kubelet, whose statistics have stopped"),
    ]
    .into_iter()
    .find(|(phrase, _)| reason.contains(phrase))
    .map_or(
        "check that the kubelet is up and that stallgate's pods may reach its port; with --kubelet-via-proxy, only the \
         API server has to",
        |(_, fix)| fix,
    )
    .to_owned()
}

/// Before Linux 5.9 a container can livelock at `memory.high`, which Memory QoS sets.
pub async fn memory_qos(cluster: &Connection) -> Findings {
    let mut nodes = fleet::nodes(cluster, None).await?;
    nodes.retain(|node| kernel(&node.kernel).is_some_and(|version| version < (5, 9)));
    let ask = async |node: &Node| {
        // Only /metrics gives the effective state: /configz lists just the gates that were set by hand.
        let on =
            node.ask(cluster, "metrics").await.map(|metrics| gates(&metrics).any(|gate| gate == ("MemoryQoS", true)));
        (on, format!("{} ({})", node.name, node.kernel))
    };
    let answers: Vec<_> = stream::iter(&nodes).map(ask).buffered(32).collect().await;
    let those = |wanted: Option<bool>| {
        answers.iter().filter(|(on, _)| on.as_ref().ok() == wanted.as_ref()).map(|(_, node)| node).collect::<Vec<_>>()
    };
    let fix = "keep the kubelet's MemoryQoS feature gate off there, or move to Linux 5.9 or later";
    let found = [
        (Some(true), Level::Problem, "is on"),
        (None, Level::Warning, "may be on (the kubelet's /metrics cannot be read)"),
    ]
    .into_iter()
    .map(|(on, level, state)| (those(on), level, state))
    .filter(|(nodes, ..)| !nodes.is_empty())
    .map(|(nodes, level, state)| {
        finding(
            level,
            format!("{}: Memory QoS {state}, and a kernel before 5.9 can livelock under it", some_of(&nodes)),
            fix,
        )
    });
    or_ok(found.collect(), "no node runs Memory QoS on a kernel before 5.9")
}

fn kernel(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// The feature gates in a Kubernetes component's `/metrics`.
pub fn gates(metrics: &str) -> impl Iterator<Item = (&str, bool)> {
    metrics.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("kubernetes_feature_enabled{name=\"")?.split_once('"')?;
        Some((name, rest.ends_with(" 1")))
    })
}

pub async fn daemon_sets(cluster: &Connection) -> Findings {
    let taint = Taint { key: names::STALLED_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
    let is_held = |set: &serde_json::Value| {
        !taint
            .tolerated_by(&read::<Vec<Toleration>>(&set["spec"]["template"]["spec"]["tolerations"]).unwrap_or_default())
    };
    let held = cluster.list_where(&path("apps/v1", None, "daemonsets"), is_held).await?;
    if held.is_empty() {
        return Ok(vec![ok("every DaemonSet tolerates a closed node")]);
    }
    // All are named, as each needs the fix.
    let held: Vec<_> = held.iter().map(|set| meta(set).id().to_string()).collect();
    let enforced = fleet::nodes(cluster, None).await?.iter().any(|node| node.mode == Mode::Enforce);
    let (level, when) = if enforced { (Level::Problem, "") } else { (Level::Warning, " once a policy is in Enforce") };
    Ok(vec![finding(
        level,
        format!("no pod of these can start on a closed node{when}: {}", held.join(", ")),
        format!("add the toleration {{key: {}, operator: Exists}} to each", names::STALLED_TAINT),
    )])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_status_code_is_read_with_who_sent_it() {
        for (reason, fix) in [
            ("the API server's node proxy answered 403; it needs get on nodes/proxy", "kubelet.access=proxy"),
            ("the API server's node proxy answered 401; it needs get on nodes/proxy", "API server can reach it"),
            ("the API server's node proxy cannot be reached", "API server can reach it"),
            ("the kubelet answered 401; it must check tokens by webhook", "webhook authentication"),
            ("the kubelet answered 403; it must check tokens by webhook", "nodes/stats"),
            ("no token for the ServiceAccount stallgate-stats: not found (404)", "must exist"),
            ("the kubelet cannot be reached on port 14031: connection refused", "reach its port"),
        ] {
            assert!(super::fix_for(reason).contains(fix), "{reason}: {}", super::fix_for(reason));
        }
    }

    #[test]
    fn kernels_and_gates_are_read_as_nodes_report_them() {
        let kernels = ["5.4.0-1103-aws", "5.10.230-223.885.amzn2.x86_64", "6.1+", ""].map(super::kernel);
        assert_eq!(kernels, [Some((5, 4)), Some((5, 10)), Some((6, 1)), None]);
        let metrics = "# HELP x\nkubernetes_feature_enabled{name=\"A\",stage=\"\"} 1\nkubernetes_feature_enabled{name=\"B\",stage=\"BETA\"} 0\n";
        assert_eq!(super::gates(metrics).collect::<Vec<_>>(), [("A", true), ("B", false)]);
    }
}
