//! Replays what a real 1.36 API server and scheduler sent.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{fixture::*, wire};

fn directory() -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/reviews-1.36")
}

fn recorded(name: &str) -> Value {
    serde_json::from_slice(&fs::read(directory().join(format!("{name}.json"))).unwrap()).unwrap()
}

fn mutated(cluster: &Cluster, review: Value) -> Value {
    wire::mutated(&cluster.core, review, cluster.now)
}

fn close(cluster: &mut Cluster, node: &str) {
    cluster.edit("Node", node, taint("stallgate.dev/stalled", "NoSchedule"));
}

fn extend(cluster: &Cluster, route: &str, message: &Value) -> Value {
    let (status, body) = cluster.core.respond(route, message.to_string().as_bytes(), cluster.now);
    assert_eq!(status, 200);
    serde_json::from_slice(&body).unwrap()
}

fn assert_defaulted(spec: &Value, members: u32) {
    assert_eq!(spec["schedulingPolicy"], json!({"gang": {"minCount": members}}), "{spec}");
    assert_eq!(spec["schedulingConstraints"], json!({"topology": [{"key": RACK}]}), "{spec}");
    assert_eq!(spec["priorityClassName"], "batch", "{spec}");
    assert_eq!(spec["priority"], Value::Null, "the API server refuses a priority that disagrees with the class");
}

/// The recordings were made without our gate on the pod.
fn gated(cluster: &Cluster, mut review: Value) -> Value {
    review["request"]["object"] = mutated(cluster, review.clone());
    review
}

fn judge(name: &str, mut cluster: Cluster) {
    let review = recorded(name);
    let fabric = json!({"name": "fabric", "resourceClaimTemplateName": "fabric"});
    match name {
        "extender-filter" => {
            close(&mut cluster, "node-3");
            let reply = extend(&cluster, "/extender/filter", &review);
            assert_eq!(reply["NodeNames"], json!(["node-1", "node-2", "node-4"]));
            assert!(reply["FailedAndUnresolvableNodes"]["node-3"].is_string(), "{reply}");
        }
        "extender-prioritize" => {
            let unknown: Value = (1..=4).map(|n| json!({"Host": format!("node-{n}"), "Score": 5})).collect();
            assert_eq!(extend(&cluster, "/extender/prioritize", &review), unknown);
        }
        "mutate-job-indexed" => {
            let spec = mutated(&cluster, review)["spec"]["template"]["spec"].take();
            assert!(spec["schedulingGroup"]["podGroupName"].as_str().unwrap().starts_with("train"));
            assert!(spec["resourceClaims"].as_array().unwrap().contains(&fabric));
            assert!(
                spec["containers"][0]["resources"]["claims"].as_array().unwrap().contains(&json!({"name": "fabric"}))
            );
        }
        "mutate-pod-dry-run" | "mutate-pod-from-job" => {
            let pod = mutated(&cluster, review);
            assert!(wire::is_gated(&pod) && pod["metadata"]["labels"][wire::QUEUE] == "default", "{pod}");
            assert_eq!((cluster.run().len(), cluster.used("pods").as_str()), (0, "0"), "a review changes nothing");
        }
        "mutate-podgroup-from-job" => {
            cluster.put(recorded("mutate-workload-from-job")["request"]["object"].take());
            let job = indexed_job("train", 4, 4);
            let uid = &review["request"]["object"]["metadata"]["ownerReferences"][0]["uid"];
            cluster.put(job.with(json!({"metadata": {"uid": uid}})));
            let spec = mutated(&cluster, review)["spec"].take();
            assert_eq!(spec["schedulingPolicy"], json!({"gang": {"minCount": 4}}));
            assert_eq!(spec["schedulingConstraints"], json!({"topology": [{"key": RACK}]}));
        }
        "mutate-podgroup-from-template" => {
            cluster.delete("WorkloadPolicy", "all");
            cluster.put(recorded("mutate-workload-two-templates")["request"]["object"].take());
            let spec = mutated(&cluster, review)["spec"].take();
            assert_eq!(spec["schedulingConstraints"], json!({"topology": [{"key": RACK}]}));
            assert_eq!(spec["resourceClaims"], json!([fabric]));
        }
        "mutate-podgroup-no-policy" => {
            let spec = mutated(&cluster, review.clone())["spec"].take();
            assert_defaulted(&spec, 2);
            assert_eq!(spec["disruptionMode"], "PodGroup");
            cluster.delete("WorkloadPolicy", "all");
            cluster.put(wire::ours("WorkloadPolicy", "empty", json!({})));
            assert_eq!(mutated(&cluster, review)["spec"]["schedulingPolicy"], json!({"basic": {}}));
        }
        "mutate-workload-from-job" => {
            let templates = mutated(&cluster, review)["spec"]["podGroupTemplates"].take();
            assert_eq!(templates.as_array().unwrap().len(), 1, "with more, the Job controller makes no group");
            assert_eq!(templates[0]["schedulingPolicy"], json!({"gang": {"minCount": 4}}));
        }
        "mutate-workload-two-templates" => {
            let templates = mutated(&cluster, review)["spec"]["podGroupTemplates"].take();
            assert_defaulted(&templates[0], 4);
            assert_eq!(templates[0]["resourceClaims"], json!([fabric]));
            assert_eq!(templates[1]["schedulingPolicy"], json!({"basic": {}}));
            assert_eq!(templates[1]["schedulingConstraints"], Value::Null, "topology is for gangs only");
        }
        "validate-binding" | "validate-binding-legacy" => {
            let metadata = &review["request"]["object"]["metadata"];
            let bound = pod("", 1).with(json!({"metadata": {"name": metadata["name"], "uid": metadata["uid"]}}));
            cluster.put(bound.clone());
            assert_eq!(cluster.validate(&review), Ok(()));
            close(&mut cluster, "node-3");
            assert!(cluster.validate(&review).unwrap_err().contains("node-3"));
            let name = metadata["name"].as_str().unwrap();
            cluster.edit("Pod", name, json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
            assert_eq!(cluster.validate(&review), Ok(()), "it tolerates the taint");
            cluster.delete("Pod", name);
            cluster.put(bound.spec(json!({"schedulingGroup": {"podGroupName": "train"}})));
            cluster.put(object(
                "scheduling.k8s.io/v1alpha2",
                "PodGroup",
                "train",
                json!({"schedulingPolicy": {"gang": {"minCount": 4}}}),
            ));
            assert_eq!(cluster.validate(&review), Ok(()), "refusing one member would split its gang");
        }
        "validate-pod-from-daemonset" => {
            let review = gated(&cluster, review);
            let spec = &review["request"]["object"]["spec"];
            assert!(spec["resourceClaims"].is_null() && spec["priorityClassName"].is_null(), "it gets no defaults");
            assert!(wire::is_gated(&review["request"]["object"]), "but waits like any other");
            assert_eq!(cluster.validate(&review), Ok(()));
            cluster.queue("default", json!({"quota": {"cpu": 4}}));
            assert!(cluster.validate(&review).unwrap_err().contains("LimitRange"));
        }
        "validate-pod-from-job" => {
            let review = gated(&cluster, review);
            cluster.queue("default", json!({"quota": {"cpu": 16}}));
            assert_eq!(cluster.validate(&review), Ok(()));
            cluster.queue("default", json!({"quota": {"cpu": 3}}));
            assert!(cluster.validate(&review).unwrap_err().contains("never"));
        }
        // A ValidatingAdmissionPolicy guards the gate. A webhook that refused this would refuse the leader too.
        "validate-pod-gates-removed" => assert_eq!(cluster.validate(&review), Ok(())),
        "validate-pod-node-name" => {
            assert!(!wire::is_gated(&mutated(&cluster, review.clone())), "a gate beside nodeName is invalid");
            assert!(cluster.validate(&review).unwrap_err().contains("nodeSelector"));
            cluster.put(wire::namespace("false"));
            assert_eq!(cluster.validate(&review), Ok(()));
            close(&mut cluster, "node-3");
            assert!(cluster.validate(&review).unwrap_err().contains("node-3"));
        }
        "validate-pod-resize" => {
            cluster.put(review["request"]["oldObject"].clone());
            cluster.queue("default", json!({"quota": {"cpu": 3}}));
            assert_eq!(cluster.validate(&review), Ok(()));
            cluster.put(pod("neighbour", 1));
            assert!(cluster.validate(&review).unwrap_err().contains("cpu"));
        }
        _ => panic!("{name} has no expected answer"),
    }
}

#[test]
fn every_recording_gets_the_right_answer() {
    let files = fs::read_dir(directory()).unwrap().map(|entry| entry.unwrap().path());
    let names: Vec<_> = files.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()).collect();
    assert!(names.len() >= 17, "{names:?}");
    let passes = |name: &String| std::panic::catch_unwind(|| judge(name, with_defaults(Some("v1alpha2")))).is_ok();
    assert_eq!(names.into_iter().filter(|name| !passes(name)).collect::<Vec<_>>(), NOTHING);
}
