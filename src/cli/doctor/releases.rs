//! The way of a release through the API server: that the leader's gets through, and that a former leader's does not.

use std::time::Duration;

use serde_json::Value;

use super::{Findings, Level, REINSTALL, finding, ok, problem, some_of, tenants};
use crate::{
    api::{
        count,
        fence::{self, LeaseCopy},
        meta::Id,
        names,
        verb::Verb,
    },
    cli::shared::{
        connection::{CORE, Connection, Failure, escape, path, unless},
        installed::{self, ADMISSION, WEBHOOKS},
        json::{each, meta, text},
    },
    scheduler::reasons::wait::blames_the_release,
};

/// A new leader, and then the API server, each take a moment to catch up.
const TRIES: usize = 8;
const PAUSE: Duration = Duration::from_millis(500);

pub async fn fence(cluster: &Connection, home: &str) -> Findings {
    for _ in 1..TRIES {
        match try_fence(cluster, home).await? {
            found if found.iter().all(|finding| finding.level != Level::Problem) => return Ok(found),
            _ => tokio::time::sleep(PAUSE).await,
        }
    }
    try_fence(cluster, home).await
}

/// Only the API server knows whether the policy refuses, so it is asked, with a dry run.
async fn try_fence(cluster: &Connection, home: &str) -> Findings {
    let skipped = |why: &str| Ok(vec![finding(Level::Skipped, format!("the fence was not tried, as {why}"), "")]);
    let open = |why: &str| Ok(vec![problem(format!("the fence would not stop a former leader: {why}"), REINSTALL)]);
    let lease = installed::lease(cluster, home).await?;
    let holder = text(&lease["spec"]["holderIdentity"]);
    if holder.is_empty() {
        return skipped("there is no leader");
    }
    let account = cluster.get(&format!("{}/{}", path(CORE, Some(home), "serviceaccounts"), names::INSTALL)).await;
    let account = meta(&unless(&[404], account)?.unwrap_or_default());
    let Some(copy) = LeaseCopy::on(&account).filter(|copy| copy.holder == holder) else {
        return open(
            "no replica has copied the Lease's holder to the ServiceAccount, as the image is too old or lacks that right",
        );
    };
    let Some(pod) = queued_pod(cluster).await? else { return skipped("no pod has been through a queue yet") };
    let target = format!("{}/{}?dryRun=All", path(CORE, Some(&pod.namespace), "pods"), escape(&pod.name));
    match cluster.send(Verb::MergePatch, &target, &copy.late_release()).await {
        Ok(_) => open(&format!("its release of pod {pod} passes in a dry run")),
        Err(failure) if fence::has_refused(&failure.to_string()) => {
            Ok(vec![ok("a former leader's release is refused in a dry run")])
        }
        Err(failure) => skipped(&format!("a dry run on pod {pod} failed for another cause: {failure}")),
    }
}

async fn queued_pod(cluster: &Connection) -> Result<Option<Id>, Failure> {
    for namespace in tenants::enabled(cluster).await? {
        let queued = format!("{}?limit=1&labelSelector={}", path(CORE, Some(&namespace), "pods"), escape(names::QUEUE));
        if let Some(pod) = each(&cluster.get(&queued).await?["items"]).next() {
            return Ok(Some(meta(pod).id()));
        }
    }
    Ok(None)
}

/// What the leader has published of releases that fail or are slow.
pub async fn failures(cluster: &Connection, home: &str) -> Findings {
    let is_blamed = |said: &Value| blames_the_release(text(&said["reason"]));
    let told = |pod: &Value| {
        let conditions = each(&pod["status"]["conditions"]);
        conditions.filter(|it| it["type"] == names::ADMITTED_CONDITION).find(|it| is_blamed(it)).cloned()
    };
    let pending = format!("{}?fieldSelector=status.phase=Pending", path(CORE, None, "pods"));
    let is_held = |pod: &Value| each(&pod["spec"]["schedulingGates"]).any(|gate| gate["name"] == names::GATE);
    let pods = cluster.list_where(&pending, |pod| is_held(pod) && told(pod).is_some()).await?;
    // Whatever stops a release may stop the pod's condition too.
    let queues = path(names::API_VERSION, None, "queues");
    let queues = cluster.list_where(&queues, |queue| is_blamed(&queue["status"]["head"])).await?;
    let failing = match (pods.first(), queues.first()) {
        (Some(pod), _) => Some((format!("{}, such as {}", count(pods.len(), "pod"), meta(pod).id()), told(pod))),
        (None, Some(queue)) => {
            Some((format!("the head of Queue {}", meta(queue).id()), Some(queue["status"]["head"].clone())))
        }
        (None, None) => None,
    };
    let timeout = meta(&installed::lease(cluster, home).await?).annotation(names::RELEASE_TIMEOUT).map(str::to_owned);
    if failing.is_none() && timeout.is_none() {
        return Ok(vec![ok("no release is failing or slow")]);
    }
    let suspects = webhooks_on_pod_updates(cluster).await?;
    let fix = match &suspects[..] {
        [] => "look for an admission policy that refuses it, or for an overloaded API server".to_owned(),
        _ => format!(
            "repair the webhook at fault, or have it leave stallgate's account out; these see updates of pods: {}",
            some_of(&suspects)
        ),
    };
    let failing = failing.map(|(what, said)| {
        problem(format!("the leader cannot release {what}: {}", text(&said.unwrap_or_default()["message"])), &fix)
    });
    let slow = timeout.map(|timeout| {
        finding(
            Level::Warning,
            format!("releases have timed out, so each now gets {timeout}, and a failover takes that much longer"),
            &fix,
        )
    });
    Ok(failing.into_iter().chain(slow).collect())
}

async fn webhooks_on_pod_updates(cluster: &Connection) -> Result<Vec<String>, Failure> {
    let has = |list: &Value, wanted: &[&str]| each(list).any(|item| item == "*" || wanted.contains(&text(item)));
    let matches = |rule: &Value| {
        has(&rule["operations"], &["UPDATE"])
            && has(&rule["apiGroups"], &[""])
            && has(&rule["resources"], &["pods", "*/*"])
    };
    let mut names = Vec::new();
    for plural in WEBHOOKS {
        for configuration in cluster.list_if_allowed(&path(ADMISSION, None, plural)).await? {
            let found = each(&configuration["webhooks"]).filter(|webhook| each(&webhook["rules"]).any(matches));
            names.extend(found.map(|webhook| text(&webhook["name"]).to_owned()));
        }
    }
    Ok(names)
}
