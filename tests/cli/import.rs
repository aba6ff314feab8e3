//! `import aws-batch`. The files in `data/` are made up, in the shape that the AWS CLI prints.

use lab::assert_says;
use serde_json::{Value, json};

use crate::{Run, as_saved, file, run};

const QUEUES: &str = "tests/cli/data/job-queues.json";
const DEFINITIONS: &str = "tests/cli/data/job-definitions.json";
const ENVIRONMENTS: &str = "tests/cli/data/compute-environments.json";

fn import(args: &[&str], input: impl AsRef<[u8]>) -> Run {
    run(&[&["import", "aws-batch"], args].concat(), input)
}

fn specs(objects: &[Value]) -> Value {
    let name = |object: &Value| format!("{}/{}", object["kind"], object["metadata"]["name"]).replace('"', "");
    objects.iter().map(|object| (name(object), object["spec"].clone())).collect()
}

#[test]
fn caps_priorities_and_states_carry_over_and_the_rest_is_listed() {
    let imported = import(&[QUEUES, ENVIRONMENTS, "-n", "batch"], "");
    let objects = lab::documents(&imported.out);
    let want = json!({
        "Pool/gpu": {"capacity": {"cpu": 96}},
        "Pool/on-demand": {"capacity": {"cpu": 320}},
        "Queue/high-priority": {"pool": "on-demand", "priority": 10, "quota": {"cpu": 64}, "maxWait": "4h"},
        "Queue/legacy": {"pool": "on-demand", "priority": 1, "quota": {"cpu": 256}, "state": "Closed"},
        "Queue/nightly": {"pool": "on-demand", "priority": 1, "quota": {"cpu": 320}, "shareBy": "share-identifier"},
        "Queue/render": {"pool": "gpu", "priority": 5, "quota": {"cpu": 96}, "state": "Paused"},
    });
    assert_eq!(specs(&objects), want);
    assert!(objects.iter().all(|object| (object["kind"] == "Queue") == (object["metadata"]["namespace"] == "batch")));
    let notes = ["named high-priority", "fair-share policy teams", "type SPOT", "instanceTypes", "order of preference"];
    assert_says(&imported.err, &notes);
    assert_says(&imported.out, &notes);
    assert_eq!(import(&[QUEUES, ENVIRONMENTS, "-n", "batch", "-o", "json"], "").json()["items"], json!(objects));
}

#[test]
fn a_scheduling_policy_gives_its_decay_and_says_what_to_do_about_weights() {
    let shares =
        json!([{"shareIdentifier": "ml*", "weightFactor": 0.25}, {"shareIdentifier": "even", "weightFactor": 1}]);
    for (seconds, half_life) in [(json!(3600), "1h"), (json!(0), "10m"), (json!(null), "10m")] {
        let fair = json!({"shareDecaySeconds": seconds, "computeReservation": 50, "shareDistribution": shares});
        let arn = "arn:aws:batch:eu-west-1:111122223333:scheduling-policy/teams";
        let policies = json!({"schedulingPolicies": [{"name": "teams", "arn": arn, "fairsharePolicy": fair}]});
        let imported = import(&["-", QUEUES, ENVIRONMENTS], policies.to_string());
        let specs = specs(&lab::documents(&imported.out));
        assert_eq!(
            [&specs["Pool/on-demand"]["usageHalfLife"], &specs["Pool/gpu"]["usageHalfLife"]],
            [&json!(half_life), &Value::Null]
        );
        assert_says(
            &imported.err,
            &["share-identifier=", "of ml*, give it a Queue", "weight 4.0", "computeReservation"],
        );
        assert!(!imported.err.contains("even"));
    }
    assert_says(&import(&[QUEUES, ENVIRONMENTS], "").err, &["describe-scheduling-policies --arns"]);
}

#[test]
fn a_job_definition_becomes_a_job_and_the_rest_is_listed() {
    let imported = import(&[DEFINITIONS, "--queue", "nightly"], "");
    let all = specs(&lab::documents(&imported.out));
    assert_eq!(all.as_object().unwrap().len(), 5, "four Jobs, and the Service of the multi-node one");
    let (job, pod) = (&all["Job/align-reads"], &all["Job/align-reads"]["template"]["spec"]);
    let container = json!({
        "name": "main",
        "image": "example.com/align:2",
        "args": ["align", "hg38", "Ref::sample", "$$(date)"],
        "env": [{"name": "THREADS", "value": "2"}],
        "resources": {"requests": {"cpu": "0.5", "memory": "64Mi"}, "limits": {"memory": "64Mi"}},
        "securityContext": {"runAsUser": 1000, "runAsGroup": 100},
        "volumeMounts": [{"name": "scratch-1", "mountPath": "/scratch"}, {"name": "shm-main", "mountPath": "/dev/shm"}],
    });
    assert_eq!(
        json!([pod["containers"], pod["activeDeadlineSeconds"], job["backoffLimit"]]),
        json!([[container], 3600, 2])
    );
    let rules = json!([
        {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [25, 250, 251, 252, 253, 254, 255]}},
    ]);
    assert_eq!(job["podFailurePolicy"]["rules"], rules);
    assert_eq!(all["Job/job-3d-solver"]["template"]["metadata"]["annotations"]["stallgate.dev/gang-size"], "3");
    let notes = [
        "starts one run",
        "parameter sample has no default",
        "jobRoleArn is not translated; set serviceAccountName",
        "OutOfMemoryError",
        "create the Secret two-containers",
        "retired: it has no active",
    ];
    assert_says(&imported.err, &notes);
    assert!(!imported.err.contains("ulimits") && imported.out.contains("stallgate.dev/queue: nightly"));

    let arrays = specs(&lab::documents(&import(&[DEFINITIONS, "--array-size", "100"], "").out));
    let array = &arrays["Job/align-reads"];
    let found = json!([
        array["completions"],
        array["backoffLimitPerIndex"],
        array["backoffLimit"],
        array["podFailurePolicy"]["rules"][1]["action"]
    ]);
    assert_eq!((found, &arrays["Job/job-3d-solver"]["completions"]), (json!([100, 2, null, "FailIndex"]), &json!(3)));
}

#[test]
fn no_field_of_the_wrong_type_crashes_the_import_of_a_definition() {
    fn pointers(value: &Value, at: String) -> Vec<String> {
        let fields = value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
        let items = value.as_array().into_iter().flatten().enumerate().map(|(index, value)| (index.to_string(), value));
        fields
            .chain(items)
            .flat_map(|(step, value)| pointers(value, format!("{at}/{step}")))
            .chain([at.clone()])
            .collect()
    }
    let (described, mut spoiled) = (file(DEFINITIONS).parse::<Value>().unwrap(), Vec::new());
    for definition in described["jobDefinitions"].as_array().unwrap() {
        for pointer in pointers(definition, String::new()).iter().filter(|pointer| !pointer.is_empty()) {
            // Anything but a whole number in a number's place is refused, and would hide the other cases.
            let wrong_values = if definition.pointer(pointer).unwrap().is_number() {
                [json!(0), json!(u64::MAX), json!(null)]
            } else {
                [json!("x"), json!([7]), json!({"a": 1})]
            };
            for wrong in wrong_values {
                let mut copy = definition.clone();
                *copy.pointer_mut(pointer).unwrap() = wrong;
                copy["jobDefinitionName"] = format!("d{}", spoiled.len()).into();
                spoiled.push(copy);
            }
        }
    }
    let imported = import(&["-", "--array-size", "2"], json!({"jobDefinitions": spoiled}).to_string());
    assert!(imported.out.contains("kind: Job"), "{}", imported.err);
}

#[test]
fn the_form_and_order_of_the_files_do_not_matter() {
    let both = file(ENVIRONMENTS) + &file(QUEUES);
    let queried = file(QUEUES).parse::<Value>().unwrap()["jobQueues"].to_string() + &file(ENVIRONMENTS);
    let clean = import(&[QUEUES, ENVIRONMENTS], "").out;
    for (index, form) in as_saved(&both).into_iter().chain([queried.into_bytes()]).enumerate() {
        assert_eq!(import(&["-"], form).out, clean, "form {index}");
    }
}

#[test]
fn names_are_made_valid_and_stay_distinct() {
    let long = "x".repeat(100);
    let queues = ["A_b", "a-b", "_", &long, &format!("{long}y")].map(|name| json!({"jobQueueName": name}));
    let imported = import(&["-", "-o", "json"], json!({"jobQueues": queues}).to_string());
    let names =
        imported.json()["items"].as_array().unwrap().iter().map(|q| q["metadata"]["name"].clone()).collect::<Value>();
    assert_eq!(names, json!(["a-b", "batch", "a-b-2", long[..63], format!("{}-2", &long[..61])]));
    assert_says(&imported.err, &["its Queue is unlimited"]);
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    assert_says(&import(&[QUEUES], "").err, &["compute environment on-demand is not in the input"]);
    let wrong = file(QUEUES).replace("\"priority\": 10", "\"priority\": \"high\"");
    assert_says(import(&["-"], wrong).failure(2), &["<stdin>:8: jobQueues[0].priority: invalid type"]);
    for nodes in ["\"3\"", "3.5", "-3"] {
        let wrong = file(DEFINITIONS).replace("\"numNodes\": 3", &format!("\"numNodes\": {nodes}"));
        assert_says(import(&["-"], wrong).failure(2), &["<stdin>:40: ", ".numNodes: expected a whole number"]);
    }
    assert_says(import(&["-"], "{\"jobSummaryList\": []}").failure(2), &["describe-job-queues"]);
    assert_says(import(&["-"], "{\"jobQueues\": []}").failure(2), &["check the region"]);
    assert_says(import(&["-", ENVIRONMENTS], "").failure(2), &["<stdin> is empty"]);
    assert_says(import(&["nothing.json"], "").failure(2), &["cannot read nothing.json"]);
}
