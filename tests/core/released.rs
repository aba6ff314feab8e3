//! The library's released interface: its signatures, and the keys of its JSON as `tests/released-json.txt` lists them.

use std::{fmt::Debug, process::ExitCode, time::Duration};

use lab::assert_released_keys;
use serde_json::{Value, json};
use stallgate::offline::{self, Core};

use crate::{fixture::*, wire};

type Parsed<T> = Result<T, String>;
type Response = (u16, Vec<u8>);

// A change to any of these signatures fails to compile.
const _: fn() -> ExitCode = stallgate::run;
const _: fn(&[u8]) -> Parsed<Value> = offline::check;
const _: fn(&str) -> Parsed<String> = offline::duration;
const _: fn(&str) -> Parsed<String> = offline::quantity;
const _: fn(&str) -> Parsed<Value> = offline::summary;
const _: fn(&mut Core, Option<&str>) = Core::serve_workloads;
const _: fn(&mut Core, &Value, Duration) -> Parsed<()> = Core::apply;
const _: fn(&mut Core, &Value, Duration) = Core::delete;
const _: fn(&mut Core, &str, &[Value], Duration) = Core::relist;
const _: fn(&mut Core) = Core::lead;
const _: fn(&mut Core, Duration) -> Vec<Value> = Core::plan;
const _: fn(&Core) -> Option<Duration> = Core::wake_at;
const _: fn(&mut Core, &str, Duration) = Core::refused;
const _: fn(&mut Core, &[&str], Duration) = Core::spared;
const _: fn(&Core, &str, &str) -> Value = Core::used;
const _: fn(&Core, &str, &[u8], Duration) -> Response = Core::respond;
const _: fn(&mut Core, &Value, Duration) -> Parsed<Value> = Core::admit;
const _: () = has_the_released_traits::<Core>();

const fn has_the_released_traits<T: Default + Debug + Send + Sync>() {}

#[test]
fn a_release_and_a_queues_usage_keep_their_keys() {
    let mut cluster = Cluster::with_cpus(1);
    cluster.create([pod("a", 1)]);
    let releases = cluster.plan();
    assert_eq!(releases.len(), 1);
    assert_released_keys("plan-release", &releases);
    assert_released_keys("used", &[cluster.core.used(wire::NAMESPACE, "default")]);
    assert_eq!(cluster.core.used(wire::NAMESPACE, "unknown"), json!({}));
}

#[test]
fn a_write_keeps_its_keys() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 1}, "maxWait": "1m"}));
    cluster.submit([pod("running", 1), pod("late", 1)]);
    cluster.wait(61);
    let write = cluster.only_action();
    assert_eq!(write["action"], "write");
    assert_released_keys("plan-write", &[write]);
}

#[test]
fn a_take_back_keeps_its_keys() {
    let mut cluster = Cluster::new(json!({"pool": "fleet"}));
    cluster.put(wire::ours(
        "Pool",
        "fleet",
        json!({"capacity": {"cpu": 4}, "reclaimAfter": "1m", "reclaimBarePods": true}),
    ));
    cluster.queue("owner", json!({"pool": "fleet", "guaranteed": {"cpu": 4}}));
    cluster.create([indexed_job("job", 2, 1)]);
    // A gang's Job is suspended, and a bare pod is evicted: the two forms of a victim.
    let of_job = |name| {
        let gang = json!({"labels": {wire::GANG: "job"}, "annotations": {wire::GANG_SIZE: "2"}});
        cluster.pod_of("job", name).with(json!({"metadata": gang}))
    };
    for name in cluster.submit([of_job("job-0"), of_job("job-1"), pod("bare", 2)]) {
        cluster.bind(&name, "node");
    }
    cluster.create([pod("claimant", 4).in_queue("owner")]);
    cluster.wait(61);
    cluster.actions.retain(|action| action["action"] == "takeBack");
    assert_released_keys("plan-takeBack", &cluster.actions);
}

#[test]
fn verdicts_and_summaries_keep_their_keys() {
    let verdict = Cluster::with_cpus(1).core.admit(&pod("a", 1), wire::START).unwrap();
    assert_released_keys("admit", &[verdict]);
    let files = [include_str!("../cli/data/team.yaml"), include_str!("../../manifests/examples/pytorchjob.yaml")];
    assert_released_keys("check", &files.map(|file| offline::check(file.as_bytes()).unwrap()));
    assert_released_keys("summary", &[offline::summary(include_str!("../data/kubelet/summary.json")).unwrap()]);
}
