//! The server's own parts: webhooks, admission policies and the leader.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Finding, Findings, Level, REINSTALL, ok, or_ok, problem, see_the_pods, tenants};
use crate::{
    api::{names, verb::Verb},
    cli::shared::{
        connection::{CORE, Connection, Failure, Reply, path, unless},
        installed::{self, POLICIES, WEBHOOKS},
        json::{each, meta, text},
    },
};

/// Every install has these, whatever the chart's values.
const SHIPPED_POLICIES: [&str; 12] = [
    "stallgate-backstop",
    "stallgate-fence",
    "stallgate-guard",
    "stallgate-guard-claims",
    "stallgate-guard-jobs",
    "stallgate-own-account",
    "stallgate-own-jobs",
    "stallgate-own-nodes",
    "stallgate-own-objects",
    "stallgate-own-pod-status",
    "stallgate-own-pods",
    "stallgate-own-webhooks",
];
/// The leader renews every 2 s, and a renewal may take 5 s.
const RENEWAL: Duration = Duration::from_secs(6);

async fn dry_run(cluster: &Connection, collection: &str, object: &Value) -> Result<Reply, Failure> {
    cluster.send(Verb::Create, &format!("{collection}?dryRun=All"), object).await
}

/// Only the API server knows whether it can reach us, so it is asked to, with dry runs.
pub async fn webhooks(cluster: &Connection, home: &str) -> Findings {
    let mut found = Vec::new();
    for plural in WEBHOOKS {
        if unless(&[404], cluster.get(&installed::webhook(plural)).await)?.is_none() {
            found.push(problem(format!("{plural}/{} does not exist", names::INSTALL), REINSTALL));
        }
    }
    if !found.is_empty() {
        return Ok(found);
    }
    let fix = format!("{}; the API server must be let through to the pods' TLS port", see_the_pods(home));
    let metadata = json!({"generateName": "stallgate-doctor-"});
    // This webhook fails open, so the sign that it ran is its warning about the misspelt key.
    let queue =
        json!({"apiVersion": names::API_VERSION, "kind": "Queue", "metadata": metadata, "spec": {"quota": {"CPU": 1}}});
    if !dry_run(cluster, &path(names::API_VERSION, Some(home), "queues"), &queue)
        .await?
        .warnings
        .concat()
        .contains("CPU")
    {
        found.push(problem("the API server gets no answer from /validate", &fix));
    }
    let Some(namespace) = tenants::enabled(cluster).await?.into_iter().next() else {
        return or_ok(found, "the API server reaches /validate; no namespace is enabled, so nothing goes to /mutate");
    };
    let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "probe", "image": "probe"}]}});
    let created = dry_run(cluster, &path(CORE, Some(&namespace), "pods"), &pod).await;
    let mutated = mutation(&namespace, created, &fix);
    if found.is_empty() || mutated.level == Level::Problem {
        found.push(mutated);
    }
    Ok(found)
}

/// What the fate of a test pod in an enabled namespace says of `/mutate`.
fn mutation(namespace: &str, created: Result<Reply, Failure>, if_unreachable: &str) -> Finding {
    let reached = ok("the API server reaches /mutate and /validate");
    let if_ungated = format!(
        "see that a mutating webhook of stallgate selects {namespace}, and that no later one drops the gate; \
         to restore it, {REINSTALL}"
    );
    let gate_and_arrival = |reply: &Reply| {
        let pod: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        let has_gate = each(&pod["spec"]["schedulingGates"]).any(|gate| gate["name"] == names::GATE);
        (has_gate, pod["metadata"]["annotations"][names::ARRIVAL].is_string())
    };
    let no_pods = |refusal, fix: &str| problem(format!("enabled namespaces take no new pods: {refusal}"), fix);
    match created.as_ref().map(gate_and_arrival).map_err(ToString::to_string) {
        Ok((true, true)) => reached,
        Ok((true, false)) => {
            problem(format!("/mutate is not reached, so new pods in {namespace} are only held"), if_unreachable)
        }
        Ok(_) => problem(format!("new pods in {namespace} do not get the gate, so they skip its queues"), if_ungated),
        Err(refusal) if refusal.contains("lacks the scheduling gate") => no_pods(refusal, &if_ungated),
        Err(refusal) if refusal.contains("failed calling webhook") && refusal.contains(".stallgate.dev\"") => {
            no_pods(refusal, if_unreachable)
        }
        // The test pod requests nothing, which a quota may forbid.
        Err(refusal) if refusal.contains(".stallgate.dev\" denied the request") => reached,
        Err(_) => {
            ok(format!("the API server reaches /validate; /mutate was not tried, as {namespace} refused a test pod"))
        }
    }
}

pub async fn policies(cluster: &Connection) -> Findings {
    let bindings = cluster.list(&installed::ours(POLICIES[0])).await?;
    let policies = cluster.list(&installed::ours(POLICIES[1])).await?;
    let policies: Vec<_> = policies.iter().map(|policy| meta(policy).name).collect();
    if policies.is_empty() {
        return Ok(vec![problem("no admission policy guards the gate, so a tenant can lift it", REINSTALL)]);
    }
    let is_enforced = |name: &&str| {
        let mut specs = bindings.iter().map(|binding| &binding["spec"]);
        specs.any(|spec| spec["policyName"] == *name && each(&spec["validationActions"]).any(|action| action == "Deny"))
    };
    let present: Vec<_> = policies.iter().map(|name| &**name).collect();
    let mut missing: Vec<_> = SHIPPED_POLICIES.into_iter().filter(|name| !present.contains(name)).collect();
    let unbound: Vec<_> = present.iter().copied().filter(|name| !is_enforced(name)).collect();
    let hold = installed::hold_policies(cluster).await?.len();
    if hold < installed::HOLD_POLICIES.len() && installed::holds_pods(cluster).await? {
        missing.push(installed::HOLD);
    }
    let found = [("these admission policies are missing:", missing), ("no binding enforces", unbound)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(fault, names)| problem(format!("{fault} {}", names.join(", ")), REINSTALL));
    or_ok(found.collect(), format!("{} admission policies are bound", policies.len()))
}

/// Waits to see a renewal, since this machine's clock need not agree with the leader's.
pub async fn leader(cluster: &Connection, home: &str) -> Findings {
    let read = async || Ok::<_, Failure>(installed::lease(cluster, home).await?["spec"].take());
    let (first, deadline) = (read().await?, Instant::now() + RENEWAL);
    while !first.is_null() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let latest = read().await?;
        if latest["renewTime"] != first["renewTime"] && !text(&latest["holderIdentity"]).is_empty() {
            return Ok(vec![ok(format!("{} holds the Lease, and renews it", text(&latest["holderIdentity"])))]);
        }
    }
    let cause = match text(&first["holderIdentity"]) {
        "" => format!("nobody holds the Lease in {home}"),
        holder => format!("{holder} last renewed the Lease at {}", text(&first["renewTime"])),
    };
    Ok(vec![problem(format!("there is no leader, so nothing is released or judged: {cause}"), see_the_pods(home))])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_policies_looked_for_are_those_that_ship() {
        for install in ["manifests/install.yaml", "certs/install-cert-manager.yaml"] {
            let mut objects = lab::Lab::manifest(install);
            objects.retain(|object| object["kind"] == "ValidatingAdmissionPolicy");
            let mut names: Vec<_> = objects.iter().map(|policy| super::text(&policy["metadata"]["name"])).collect();
            names.sort_unstable();
            assert_eq!(names, super::SHIPPED_POLICIES, "{install}");
        }
    }
}
