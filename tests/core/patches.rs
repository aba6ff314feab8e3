//! Our patches apply to the raw object, touch only our own paths, and need no second pass.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use crate::{fixture::*, wire};

const VERSIONS: [Option<&str>; 4] = [None, Some("v1alpha2"), Some("v1alpha3"), Some("v1beta1")];

/// Leaves each field absent, or makes it null, empty or filled.
struct Maker(fastrand::Rng);

impl Maker {
    fn vary(&mut self, parent: &mut Value, key: &str, filled: Value) {
        let empty = match filled {
            Value::Array(_) => json!([]),
            Value::Object(_) => json!({}),
            _ => Value::Null,
        };
        if let Some(value) = self.0.choice([None, Some(Value::Null), Some(empty), Some(filled)]).unwrap() {
            parent[key] = value;
        }
    }

    fn with(&mut self, mut base: Value, fields: Value) -> Value {
        fields.as_object().unwrap().iter().for_each(|(key, filled)| self.vary(&mut base, key, filled.clone()));
        base["inventedLater"] = json!({"deep": [{"er": "~/"}]});
        base
    }

    fn metadata(&mut self, base: Value) -> Value {
        let fields = json!({"labels": {"app": "x", "a.io/b": "c"}, "annotations": {"a.io/b": "1", "til~de": "\"é\n"}});
        self.with(base, fields)
    }

    fn pod_spec(&mut self) -> Value {
        let resources = self.with(json!({}), json!({"requests": {"cpu": "1"}, "claims": [{"name": "own"}]}));
        let container = self.with(json!({"name": "main"}), json!({"resources": resources}));
        let fields = json!({
            "schedulingGates": [{"name": "example.com/other", "invented": 1}],
            "resourceClaims": [{"name": "own", "resourceClaimName": "mine", "invented": 1}],
            "nodeSelector": {"disk": "ssd"},
            "priorityClassName": "mine",
            "activeDeadlineSeconds": 5,
            "initContainers": [{"name": "sidecar", "restartPolicy": "Always"}],
        });
        self.with(json!({"restartPolicy": "Never", "containers": [container, {"name": "second"}]}), fields)
    }

    fn group_spec(&mut self, base: Value, version: &str) -> Value {
        let policy = self.0.choice([json!({"basic": {}}), json!({"gang": {"minCount": 5}})]);
        let fields = json!({
            "schedulingPolicy": policy,
            "schedulingConstraints": {"topology": [{"key": "mine"}]},
            "resourceClaims": [{"name": "own", "resourceClaimName": "mine"}],
            "priorityClassName": "mine",
            "disruptionMode": if version == "v1alpha2" { json!("PodGroup") } else { json!({"all": {}}) },
        });
        self.with(base, fields)
    }

    fn object(&mut self, served: Option<&str>) -> Value {
        let (version, metadata) = (served.unwrap_or_default(), self.metadata(json!({"name": "it"})));
        let native = format!("scheduling.k8s.io/{version}");
        let (api, kind, spec) = match self.0.usize(..if served.is_some() { 4 } else { 2 }) {
            0 => ("v1", "Pod", self.pod_spec()),
            1 => {
                let (spec, metadata) = (self.pod_spec(), self.metadata(json!({})));
                let template = self.with(json!({"spec": spec}), json!({"metadata": metadata}));
                let job = json!({"parallelism": 2, "completions": self.0.u32(2..=3), "completionMode": "Indexed", "template": template});
                ("batch/v1", "Job", self.with(job, json!({})))
            }
            2 => (&*native, "PodGroup", self.group_spec(json!({}), version)),
            _ => {
                let templates = ["one", "two"].map(|name| self.group_spec(json!({"name": name}), version));
                (&*native, "Workload", self.with(json!({"podGroupTemplates": templates}), json!({})))
            }
        };
        self.with(json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}), json!({}))
    }
}

/// The path of the first value in `before` that `after` lacks or has changed.
fn lost(before: &Value, after: &Value) -> Option<String> {
    let under = |key: &dyn std::fmt::Display, rest: Option<String>| Some(format!("/{key}{}", rest?));
    match before {
        Value::Null => None,
        Value::Object(map) => map.iter().find_map(|(key, value)| under(key, lost(value, &after[key]))),
        Value::Array(list) => list.iter().enumerate().find_map(|(i, value)| under(&i, lost(value, &after[i]))),
        _ => (before != after).then(String::new),
    }
}

fn but_for_arrival(mut object: Value) -> Value {
    object["metadata"]["annotations"].as_object_mut().and_then(|map| map.remove("stallgate.dev/arrival"));
    object
}

#[test]
fn every_patch_applies_keeps_what_was_there_and_is_complete() {
    for served in VERSIONS {
        let mut cluster = with_defaults(served);
        let mut changed = BTreeSet::new();
        for seed in 0..300 {
            let object = Maker(fastrand::Rng::with_seed(seed)).object(served);
            let once = cluster.mutate(&object);
            assert_eq!(lost(&object, &once), None, "{served:?}, seed {seed}:\n{object}\n{once}");
            cluster.now += Duration::from_secs(1);
            let twice = cluster.mutate(&once);
            changed.extend((once != object).then(|| object["kind"].to_string()));
            assert_eq!(but_for_arrival(twice), but_for_arrival(once), "{served:?}, seed {seed}:\n{object}");
        }
        assert_eq!(changed.len(), if served.is_some() { 4 } else { 2 }, "only {changed:?} were patched");
    }
}

#[test]
fn a_release_narrows_placement_whatever_is_there_already() {
    let term = |key| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
    let required = |terms: Value| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node"]}]});
    let preferred = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term("x")}]}});
    let confinement = json!({"key": RACK, "operator": "In", "values": ["a", "b"]});
    for affinity in
        [Value::Null, json!({}), json!({"nodeAffinity": null}), preferred, required(json!([term("x"), by_name]))]
    {
        for selector in [Value::Null, json!({}), json!({"disk": "ssd"})] {
            let mut cluster = Cluster::new(json!({"pool": "fleet"}));
            let nodes = json!({"matchLabels": {"fleet": "yes"}, "matchExpressions": [confinement]});
            cluster.put(wire::ours("Pool", "fleet", json!({"nodeSelector": nodes})));
            cluster.put(node("node", "a", 4).with(json!({"metadata": {"labels": {"fleet": "yes", "disk": "ssd"}}})));
            let mut before = pod("a", 1);
            (before["spec"]["affinity"], before["spec"]["nodeSelector"]) = (affinity.clone(), selector.clone());
            assert_eq!(cluster.submit([before.clone()]), ["a"], "{before}");
            let after = cluster.get("Pod", "a");
            assert_eq!(
                (lost(&before, &after), &after["spec"]["nodeSelector"]["fleet"]),
                (None, &json!("yes")),
                "{after}"
            );
            // Terms are alternatives, so each needs the requirement.
            let terms = &after["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
            let confined =
                |term: &Value| term["matchExpressions"].as_array().is_some_and(|all| all.contains(&confinement));
            assert!(terms.as_array().unwrap().iter().all(confined), "{after}");
        }
    }
}

#[test]
fn a_pod_restored_from_its_saved_yaml_queues_afresh() {
    let mut cluster = Cluster::with_cpus(1);
    assert_eq!(cluster.submit([pod("saved", 1), pod("second", 1), pod("third", 1)]), ["saved"]);
    let marks = json!({"stallgate.dev/released-by": "me", "stallgate.dev/unqueued": "true"});
    let saved = cluster.get("Pod", "saved").with(json!({"metadata": {"uid": null, "annotations": marks}}));
    assert_eq!(cluster.delete("Pod", "saved"), ["second"]);
    cluster.create([saved]);
    let restored = cluster.get("Pod", "saved");
    let text = restored["metadata"].to_string();
    assert!(wire::is_gated(&restored) && !text.contains("released-") && !text.contains("unqueued"), "{restored}");
    assert_eq!(cluster.end("second", "Succeeded"), ["third"]);
}

#[test]
fn pods_with_only_a_generate_name_are_separate_entries() {
    let mut cluster = Cluster::with_cpus(20);
    let nameless = pod("", 1).with(json!({"metadata": {"name": null, "generateName": "job-"}}));
    let names: Vec<_> = (0..50).rev().map(|n| format!("job-{n}")).collect();
    for name in &names {
        cluster.now += Duration::from_micros(1);
        cluster.put(cluster.mutate(&nameless).with(json!({"metadata": {"name": name}})));
    }
    assert_eq!(cluster.run(), names[..20]);
    assert_eq!(cluster.end("job-49", "Succeeded"), names[20..21]);
}

/// The Job after one call of `/mutate`. Each call has a uid of its own, a reinvocation too.
fn admitted(cluster: &Cluster, job: &Value, call: &str) -> Value {
    wire::mutated(&cluster.core, wire::review(job).with(json!({"request": {"uid": call}})), cluster.now)
}

fn gang_of(job: &Value) -> String {
    let template = &job["spec"]["template"];
    let native = template["spec"]["schedulingGroup"]["podGroupName"].as_str();
    native.or(template["metadata"]["labels"][wire::GANG].as_str()).unwrap().to_owned()
}

#[test]
fn a_gangs_name_follows_from_the_jobs_name_and_the_call() {
    assert_eq!(gang_of(&admitted(&with_defaults(None), &indexed_job("Train.1", 2, 1), "call")), "train-1-eb9e024856");
}

#[test]
fn a_job_made_from_an_export_gets_a_gang_of_its_own() {
    // The API server writes this before the first webhook, and not between them.
    let sent_at = |time: &str| json!({"metadata": {"managedFields": [{"manager": "kubectl", "time": time}]}});
    let names = [json!({"name": "job"}), json!({"name": null, "generateName": "job-"})];
    for (served, name) in VERSIONS.into_iter().flat_map(|served| names.iter().map(move |name| (served, name))) {
        for (case, time) in [("nothing left", "12:00:01"), ("the Job", "12:00:00"), ("a pod", "12:00:00")] {
            let mut cluster = with_defaults(served);
            let job = indexed_job("", 2, 1).with(json!({"metadata": name})).with(sent_at("12:00:00"));
            let original = admitted(&cluster, &job, "first");
            assert_eq!(admitted(&cluster, &original, "second"), original, "a reinvocation changes nothing");
            cluster.put(original.clone().with(json!({"metadata": {"name": "job"}})));
            if case == "a pod" {
                cluster.create([cluster.pod_of("job", "left")]);
            }
            if case != "the Job" {
                cluster.delete("Job", "job");
            }
            let copy = admitted(&cluster, &original.clone().with(sent_at(time)), "third");
            assert!(!copy.to_string().contains(&gang_of(&original)), "{served:?}, {case}: {copy}");
            assert_ne!(gang_of(&copy), gang_of(&original));
            assert_eq!(admitted(&cluster, &copy, "fourth"), copy, "{served:?}, {case}");
        }
    }
}

/// Serde reads a struct from a list of its fields, in which the editor finds none of them.
#[test]
fn a_list_in_place_of_an_object_is_answered_and_not_overwritten() {
    let marks = json!({"stallgate.dev/group": r#"{"job":"b"}"#});
    let (job, listed) = (indexed_job("a", 2, 1), json!(["a", "", "", "", "", 0, null, null, {}, marks]));
    let cluster = with_defaults(None);
    for object in [json!([{"name": "a", "annotations": marks}]), json!({"metadata": listed, "spec": job["spec"]})] {
        let mut review = wire::review(&job);
        review["request"]["object"] = object.clone();
        assert_eq!(lost(&object, &wire::mutated(&cluster.core, review, cluster.now)), None);
    }
}

#[test]
fn jobs_with_one_generate_name_do_not_share_a_gang() {
    for served in VERSIONS {
        let cluster = with_defaults(served);
        let nameless = indexed_job("", 2, 1).with(json!({"metadata": {"name": null, "generateName": "job-"}}));
        let [one, two] = ["first", "second"].map(|call| gang_of(&admitted(&cluster, &nameless, call)));
        assert_ne!(one, two, "{served:?}");
    }
}

#[test]
fn what_has_not_opted_in_is_not_changed() {
    let mut cluster = with_defaults(Some("v1beta1"));
    let off = indexed_job("job", 2, 1).with(json!({"metadata": {"annotations": {"stallgate.dev/defaults": "off"}}}));
    assert_eq!(cluster.mutate(&off)["spec"]["template"]["spec"], off["spec"]["template"]["spec"]);
    for label in ["audit", "false"] {
        cluster.put(wire::namespace(label));
        for object in [pod("a", 1), indexed_job("job", 2, 1)] {
            assert_eq!(cluster.mutate(&object), object, "{label}");
        }
    }
}
