//! Waits until a new install can be judged: its replicas are ready, and its leader has tried the kubelets.

use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::Value;

use crate::{
    api::{count, names, time::Span},
    cli::shared::{
        connection::{CORE, Connection, Failure, escape, path},
        fleet::{self, Node},
        json::{each, text},
        output::{self, some_of},
    },
};

const PAUSE: Duration = Duration::from_millis(500);
/// Time for a leader to take over and poll every node. A node that is not read by then is for `doctor` to explain.
const READINGS_WITHIN: Duration = Duration::from_secs(45);

const CHOICES: &str = "\
Until you choose one of these, they stay Unknown and open. Queues work all the same.
  1. Have the cluster's CA sign them: set serverTLSBootstrap: true in the kubelets' configuration, and approve their requests.
     This is the safest, but someone must approve each renewal too.
  2. stallgate install --kubelet-ca FILE
     Trusts the certificates in FILE, such as each node's /var/lib/kubelet/pki/kubelet.crt. A new node must be added to it.
  3. stallgate install --kubelet-access insecure
     Verifies nothing. Someone on the path to a kubelet could forge its readings, and take a token that reads node statistics.
  4. stallgate install --kubelet-access proxy
     Goes through the API server, which then carries every poll. It grants nodes/proxy, which can also run commands in any pod.";

pub fn deployment(namespace: &str) -> String {
    format!("{}/{}", path("apps/v1", Some(namespace), "deployments"), names::INSTALL)
}

fn is_rolled_out(deployment: &Value) -> bool {
    let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted)
}

pub async fn await_replicas(cluster: &Connection, namespace: &str, timeout: Span) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        let deployment = cluster.get(&deployment(namespace)).await?;
        if is_rolled_out(&deployment) {
            return Ok(());
        }
        if began.elapsed() >= timeout.0 {
            let cause = hindrance(cluster, namespace, &deployment).await?.unwrap_or_else(|| "no pod says why".into());
            bail!(
                "the replicas are not ready after {timeout}: {cause}; see `kubectl -n {namespace} get pods`, and run this again"
            );
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// What the first replica that is not ready says, or else the Deployment.
async fn hindrance(cluster: &Connection, namespace: &str, deployment: &Value) -> Result<Option<String>, Failure> {
    let selector = escape("app.kubernetes.io/name=stallgate,app.kubernetes.io/component=server");
    let pods = cluster.list(&format!("{}?labelSelector={selector}", path(CORE, Some(namespace), "pods"))).await?;
    let containers = pods.iter().flat_map(|pod| each(&pod["status"]["containerStatuses"]));
    let waiting = containers.map(|container| &container["state"]["waiting"]).filter(|waiting| waiting.is_object());
    let of_pods = pods.iter().flat_map(|pod| each(&pod["status"]["conditions"])).filter(|it| it["status"] == "False");
    let of_deployment = each(&deployment["status"]["conditions"]).filter(|it| it["type"] == "ReplicaFailure");
    let mut said = waiting.chain(of_pods).chain(of_deployment).filter(|it| it["message"].is_string());
    Ok(said.next().map(|it| format!("{}: {}", text(&it["reason"]), text(&it["message"]))))
}

/// After a change in how kubelets are reached, a node that is still unverified may not have been tried again.
pub async fn await_readings(cluster: &Connection, access_has_changed: bool) -> Result<Vec<Node>, Failure> {
    let began = Instant::now();
    loop {
        let nodes = fleet::nodes(cluster, None).await?;
        let is_read = |node: &Node| node.since.is_some() && !(access_has_changed && node.is_unverified());
        if nodes.iter().all(is_read) || began.elapsed() >= READINGS_WITHIN {
            return Ok(nodes);
        }
        tokio::time::sleep(PAUSE * 2).await;
    }
}

/// Verification is never dropped unasked.
pub fn offer_choices(nodes: &[Node]) {
    let unverified: Vec<_> = nodes.iter().filter(|node| node.is_unverified()).map(|node| &node.name).collect();
    if !unverified.is_empty() {
        output::tell("");
        output::tell(&format!(
            "The kubelets of {} cannot be verified: {}. Under kubeadm and kind their certificates are self-signed.",
            count(unverified.len(), "node"),
            some_of(&unverified)
        ));
        CHOICES.lines().for_each(output::tell);
    }
}
