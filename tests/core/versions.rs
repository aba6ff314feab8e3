//! 1.37 cannot be run here, so what we write for it is checked against its published types. 1.35 is left alone.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::Pod,
    scheduling::{v1alpha3, v1beta1},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{fixture::*, wire};

/// The types drop what they do not know, and invent what is required and missing. So the object must come back the same.
fn survives<T: DeserializeOwned + Serialize>(object: &Value) {
    let typed: T = serde_json::from_value(object.clone()).unwrap_or_else(|error| panic!("{error}: {object}"));
    assert_eq!(&serde_json::to_value(typed).unwrap(), object);
}

fn check<Workload: DeserializeOwned + Serialize, PodGroup: DeserializeOwned + Serialize>(version: &'static str) {
    let (mut cluster, api) = (with_defaults(Some(version)), format!("scheduling.k8s.io/{version}"));
    let assert_complete = |spec: &Value, members: u32| {
        assert_eq!(spec["schedulingPolicy"], json!({"gang": {"minCount": members}}), "{spec}");
        assert_eq!(spec["schedulingConstraints"], json!({"topology": [{"key": RACK}]}), "{spec}");
        assert_eq!(spec["disruptionMode"], json!({"all": {}}), "{spec}");
        assert_eq!(
            spec["resourceClaims"],
            json!([{"name": "fabric", "resourceClaimTemplateName": "fabric"}]),
            "{spec}"
        );
    };

    let group = cluster.mutate(&object(&api, "PodGroup", "bare", json!({"schedulingPolicy": {}})));
    survives::<PodGroup>(&group);
    assert_complete(&group["spec"], 2);
    assert_eq!(group["spec"]["priorityClassName"], "batch");

    let templates = json!([{"name": "workers", "schedulingPolicy": {"gang": {"minCount": 3}}}]);
    let composite =
        json!([{"name": "all", "schedulingPolicy": {"gang": {"minGroupCount": 1}}, "podGroupTemplates": templates}]);
    let nested = cluster.mutate(&object(&api, "Workload", "nested", json!({"compositePodGroupTemplates": composite})));
    survives::<Workload>(&nested);
    assert_complete(&nested["spec"]["compositePodGroupTemplates"][0]["podGroupTemplates"][0], 3);
    let flat = cluster.mutate(&object(&api, "Workload", "flat", json!({"podGroupTemplates": templates})));
    survives::<Workload>(&flat);
    assert_complete(&flat["spec"]["podGroupTemplates"][0], 3);
    cluster.put(flat);

    let from_workload = json!({"template": {"metadata": {"annotations": {"scheduling.k8s.io/workload-name": "flat"}}}});
    for (name, job, members) in [("plain", json!({}), 4), ("stamped", from_workload, 3)] {
        cluster.create([indexed_job(name, 4, 1).spec(job)]);
        survives::<Job>(&cluster.get("Job", name));
        cluster.run();
        let made = cluster.only_action();
        assert_eq!(made["path"], format!("/apis/{api}/namespaces/ml/podgroups"));
        survives::<PodGroup>(&made["body"]);
        assert_complete(&made["body"]["spec"], members);
        cluster.put(made["body"].clone());

        let member = cluster.mutate(&cluster.pod_of(name, "member"));
        survives::<Pod>(&member);
        assert_eq!(member["spec"]["schedulingGroup"]["podGroupName"], made["body"]["metadata"]["name"]);
        assert_eq!(member["spec"]["priorityClassName"], made["body"]["spec"]["priorityClassName"]);
        assert!(
            member["spec"]["resourceClaims"].as_array().unwrap().contains(&made["body"]["spec"]["resourceClaims"][0])
        );
    }

    let own = json!({"scheduling": {"schedulingPolicy": {"gang": {"minCount": 3}}}});
    let job = cluster.mutate(&indexed_job("own", 4, 1).spec(own));
    survives::<Job>(&job);
    assert_complete(&job["spec"]["scheduling"], 3);
    assert_eq!(job["spec"]["template"]["spec"]["schedulingGroup"], Value::Null, "the Job controller makes this group");
}

#[test]
fn what_we_write_for_v1beta1_fits_its_types() {
    check::<v1beta1::Workload, v1beta1::PodGroup>("v1beta1");
}

#[test]
fn what_we_write_for_v1alpha3_fits_its_types() {
    check::<v1alpha3::Workload, v1alpha3::PodGroup>("v1alpha3");
}

#[test]
fn v1alpha1_counts_as_not_served_and_passes_untouched() {
    let cluster = with_defaults(Some("v1alpha1"));
    let spec = json!({"podGroups": [{"name": "tiles", "policy": {"gang": {"minCount": 6}}}]});
    let workload = object("scheduling.k8s.io/v1alpha1", "Workload", "render", spec);
    assert_eq!(cluster.mutate(&workload), workload);
    assert_eq!(cluster.validate(&wire::review(&workload)), Ok(()));
    let template = cluster.mutate(&indexed_job("job", 2, 1))["spec"]["template"].take();
    assert!(template["metadata"]["labels"][wire::GANG].is_string() && template["spec"]["schedulingGroup"].is_null());
}
