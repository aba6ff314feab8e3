//! The server's own parts: webhooks, admission policies, certificates and the leader.

use std::time::{Duration, Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};
use x509_parser::pem::Pem;

use super::{Finding, Findings, Level, finding, ok, or_ok, problem, some_of, tenants};
use crate::{
    api::names,
    cli::{
        connection::{CORE, Connection, Failure, Reply, each, meta, path, text, unless},
        install::{self, POLICIES, WEBHOOKS},
        output,
    },
};

const REINSTALL: &str = "apply manifests/install.yaml again, or upgrade the Helm release";
/// The leader renews every 2 s.
const RENEWAL: Duration = Duration::from_secs(6);

fn see_the_pods(home: &str) -> String {
    format!("see `kubectl -n {home} get pods` and `kubectl -n {home} logs deployment/{}`", names::INSTALL)
}

async fn dry_run(cluster: &Connection, collection: &str, object: &Value) -> Result<Reply, Failure> {
    cluster.send(Method::POST, &format!("{collection}?dryRun=All"), Some(("application/json", object))).await
}

/// Only the API server knows whether it can reach us, so it is asked to, with dry runs.
pub async fn webhooks(cluster: &Connection, home: &str) -> Findings {
    let mut found = Vec::new();
    for plural in WEBHOOKS {
        if unless(&[404], cluster.get(&install::webhook(plural)).await)?.is_none() {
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
    match dry_run(cluster, &path(CORE, Some(&namespace), "pods"), &pod).await.map_err(|failure| failure.to_string()) {
        Err(refusal) if refusal.contains("failed calling webhook") && refusal.contains("stallgate.dev") => {
            found.push(problem(format!("enabled namespaces take no new pods: {refusal}"), fix));
            Ok(found)
        }
        Err(refusal) if !refusal.contains("stallgate.dev") => or_ok(
            found,
            format!("the API server reaches /validate; /mutate was not tried, as {namespace} refused a test pod"),
        ),
        _ => or_ok(found, "the API server reaches /mutate and /validate"),
    }
}

pub async fn policies(cluster: &Connection) -> Findings {
    let bindings = cluster.list(&install::ours(POLICIES[0])).await?;
    let policies: Vec<_> =
        cluster.list(&install::ours(POLICIES[1])).await?.iter().map(|policy| meta(policy).name).collect();
    let is_bound = |name: &str| bindings.iter().any(|binding| binding["spec"]["policyName"] == name);
    let unbound: Vec<_> = policies.iter().filter(|name| !is_bound(name)).collect();
    Ok(vec![match () {
        () if policies.is_empty() => problem("no admission policy guards the gate, so a tenant can lift it", REINSTALL),
        () if !unbound.is_empty() => problem(format!("no binding enforces {}", some_of(&unbound)), REINSTALL),
        () => ok(format!("{} admission policies are bound", policies.len())),
    }])
}

pub async fn certificates(cluster: &Connection, home: &str) -> Findings {
    let fix = format!(
        "a running replica renews its own: {}; with cert-manager or your own files, renew those",
        see_the_pods(home)
    );
    let mut bundles = Vec::new();
    for plural in WEBHOOKS {
        let configuration = unless(&[404], cluster.get(&install::webhook(plural)).await)?.unwrap_or_default();
        bundles.extend(each(&configuration["webhooks"]).map(|webhook| webhook["clientConfig"]["caBundle"].clone()));
    }
    bundles.dedup();
    let mut found: Vec<_> = bundles.iter().map(|bundle| validity("the webhooks' caBundle", bundle, &fix)).collect();
    let secret = format!("{}/{}", path(CORE, Some(home), "secrets"), names::TLS_SECRET);
    if let Some(secret) = unless(&[403, 404], cluster.get(&secret).await)? {
        found.push(validity("the serving certificate", &secret["data"]["tls.crt"], &fix));
    }
    Ok(found)
}

/// Goes by the certificate that lasts longest: during a rotation a bundle holds the old CA too.
fn validity(what: &str, encoded: &Value, fix: &str) -> Finding {
    let pem = BASE64_STANDARD.decode(text(encoded)).unwrap_or_default();
    let spans = Pem::iter_from_buffer(&pem).map_while(Result::ok).filter_map(|pem| {
        let validity = pem.parse_x509().ok()?.validity().clone();
        Some((validity.not_after.timestamp(), validity.not_before.timestamp()))
    });
    let Some((end, start)) = spans.max() else { return problem(format!("{what} holds no certificate"), fix) };
    let (left, date) =
        (end - output::now().unix_seconds(), jiff::Timestamp::from_second(end).unwrap_or(jiff::Timestamp::MAX));
    match left {
        ..=0 => problem(format!("{what} expired at {date}"), fix),
        // Renewal is due with a third left.
        _ if left < (end - start) / 10 => finding(Level::Warning, format!("{what} expires soon, at {date}"), fix),
        _ => ok(format!("{what} is valid until {date}")),
    }
}

/// Waits to see a renewal, since this machine's clock need not agree with the leader's.
pub async fn leader(cluster: &Connection, home: &str) -> Findings {
    let lease = format!("{}/{}", install::leases(home), names::INSTALL);
    let read = async || Ok::<_, Failure>(unless(&[404], cluster.get(&lease).await)?.unwrap_or_default()["spec"].take());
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
