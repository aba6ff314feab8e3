//! Mistakes in our four kinds: refused by the schemas, or warned of.

use lab::{Lab, Value, assert_says, build, json, succeed};

use crate::team::Team;

pub fn bad_values_are_refused(lab: &Lab) {
    let queue = |spec| build::queue("default", "bad", spec);
    let pressure = |spec| build::pressure_policy("bad", spec);
    let policy = |spec| build::workload_policy("bad", spec);
    let both = json!({"name": "a", "resourceClaimName": "b", "resourceClaimTemplateName": "c"});
    let pool = |spec| build::pool("bad", spec);
    let flavor = |name: &str, key: &str| json!({"name": name, "nodeLabels": {key: name}});
    for (object, names) in [
        (queue(json!({"quota": {"memory": "1Gb"}})), "spec.quota.memory"),
        (queue(json!({"quota": {"memory": "1K"}})), "spec.quota.memory"),
        (queue(json!({"quota": {"cpu": ""}})), "spec.quota.cpu"),
        (queue(json!({"quota": {"cpu": -1}})), "spec.quota.cpu"),
        (queue(json!({"state": "open"})), "spec.state"),
        (queue(json!({"overtakeFor": "5 minutes"})), "spec.overtakeFor"),
        (queue(json!({"maxWait": "0s"})), "spec.maxWait"),
        (queue(json!({"maxWaiting": 0})), "spec.maxWaiting"),
        (queue(json!({"weight": 0})), "spec.weight"),
        (queue(json!({"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}})), "need values"),
        (pressure(json!({"mode": "Block"})), "spec.mode"),
        (pressure(json!({"gate": {"full": {"memory": 101}}})), "spec.gate.full.memory"),
        (pressure(json!({"gate": {"maxClosed": "150%"}})), "spec.gate.maxClosed"),
        (pressure(json!({"gate": {"window": "avg5"}})), "spec.gate.window"),
        (policy(json!({"gang": {"minCount": 0}})), "spec.gang.minCount"),
        (policy(json!({"topologyKey": "not a key"})), "spec.topologyKey"),
        (policy(json!({"resourceClaims": [both]})), "exactly one"),
        (pool(json!({"flavors": [flavor("a", "gpu"), flavor("a", "gpu")]})), "the same name"),
        (pool(json!({"flavors": [flavor("a", "gpu"), flavor("b", "spot")]})), "could match one node"),
        (pool(json!({"flavors": [flavor("a", "gpu"), {"name": "b"}]})), "needs nodeLabels"),
        (pool(json!({"parent": "bad"})), "its own parent"),
        (pool(json!({"parent": "top", "weight": 0})), "spec.weight"),
        (queue(json!({"flavors": [{"name": "a"}]})), "set spec.pool"),
        (queue(json!({"pool": "p", "flavors": [{"name": "a"}, {"name": "a"}]})), "the same name"),
    ] {
        assert_says(&lab.api.dry_run().create(&object).refused(422), &[names]);
    }
    let over_quota = json!({"name": "a", "quota": {"cpu": 1}, "guaranteed": {"cpu": 2}});
    // A schema cannot say these well, so either it or the webhook may refuse them.
    for (object, names) in [
        (build::pool("bad", json!({})), "capacity"),
        (queue(json!({"quota": {"cpu": true}})), "cpu"),
        (queue(json!({"lendable": {"cpu": 1}})), "set spec.pool"),
        (queue(json!({"pool": "p", "flavors": [over_quota]})), "over its quota of 1 cpu"),
        (pressure(json!({"nodeSelector": {"matchLabel": {"a": "b"}}})), "nodeSelector"),
    ] {
        let reply = lab.api.dry_run().create(&object);
        assert!(matches!(reply.code, 400 | 403 | 422), "{object}: {reply}");
        assert_says(&reply.message(), &[names]);
    }
    // The most that the rules must go through, which has to be within the API server's budget for them.
    let labels = |n: usize| (0..8).map(|key| (format!("k{key}"), format!("{:063}", n * (key / 7)))).collect::<Value>();
    let flavors: Vec<_> = (0..8).map(|n| json!({"name": format!("{n:063}"), "nodeLabels": labels(n)})).collect();
    let default_queue = json!({"flavors": [{"name": flavors[0]["name"], "quota": {"cpu": 0.5}}]});
    lab.api.dry_run().create(&pool(json!({"parent": "top", "flavors": flavors, "defaultQueue": default_queue}))).ok();
}

#[track_caller]
fn warned_now_and_in_status(team: Team, name: &str, spec: Value, phrase: &str) {
    let queue = build::queue(team.ns, name, spec);
    team.warns(&queue, phrase);
    team.add(&queue);
    team.until("Queue", name, phrase, |queue| queue["status"]["warnings"].to_string().contains(phrase));
}

pub fn likely_mistakes_are_warned_of(lab: &Lab) {
    let team = Team::without_queue(lab, "mistyped");
    warned_now_and_in_status(team, "capitals", json!({"quota": {"CPU": 4}}), "did you mean cpu");
    warned_now_and_in_status(team, "gpu", json!({"quota": {"gpu": 4}}), "nvidia.com/gpu");
    warned_now_and_in_status(team, "millibytes", json!({"quota": {"memory": "128m"}}), "did you mean Mi");
    let sound = lab.api.create(&build::queue(team.ns, "sound", json!({"quota": {"cpu": 4, "memory": "128Mi"}})));
    assert_eq!((sound.code, sound.warnings), (201, vec![]));

    lab.namespace("not-enabled", json!({}));
    warned_now_and_in_status(Team { lab, ns: "not-enabled" }, "default", json!({}), "stallgate.dev/enabled");
}

pub fn a_clashing_resource_quota_is_named(lab: &Lab) {
    let team = Team::without_queue(lab, "two-quotas");
    team.add(&team.object("v1", "ResourceQuota", "built-in", json!({"hard": {"requests.cpu": 4}})));
    warned_now_and_in_status(team, "default", json!({"quota": {"cpu": 4}}), "built-in");
    team.delete("ResourceQuota", "built-in");
    team.until("Queue", "default", "drops the warning", |queue| queue["status"]["warnings"].is_null());
}

pub fn kubectl_shows_useful_columns(lab: &Lab) {
    let team = Team::with_cpus(lab, "columns", 4);
    team.run(&team.pod("a", "3"));
    team.charged("cpu", "3");
    let table = succeed(&mut lab.kubectl(&["get", "queues", "-n", team.ns]));
    assert_says(&table, &["STATE", "WAITING", "Open", "cpu 3/4"]);
}
