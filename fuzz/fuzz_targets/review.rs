//! Any body on `/mutate` and `/validate`.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use serde_json::{Value, json};
use stallgate_fuzz::{
    fixture::{Cluster, with_defaults},
    is_well_shaped, mutate_json, wire,
};

thread_local! {
    static CLUSTERS: [Cluster; 3] = [None, Some("v1alpha2"), Some("v1beta1")].map(|served| {
        let mut cluster = with_defaults(served);
        cluster.queue("default", json!({"quota": {"cpu": 16}, "maxRunTime": "1h"}));
        cluster
    });
}

fn check(cluster: &Cluster, route: &str, body: &[u8]) {
    let (status, reply) = cluster.core.respond(route, body, cluster.now);
    if status != 200 {
        return assert!(status == 400 && !reply.is_empty(), "{status}");
    }
    let response = serde_json::from_slice::<Value>(&reply).unwrap()["response"].take();
    let patch = wire::patch_of(&response);
    if !response["allowed"].as_bool().unwrap() {
        assert!(patch.is_none() && !response["status"]["message"].as_str().unwrap().is_empty(), "{response}");
    }
    // The API server drops a warning that holds a control character.
    let mut warnings = response["warnings"].as_array().into_iter().flatten();
    assert!(warnings.all(|warning| !warning.as_str().unwrap().contains(char::is_control)), "{response}");
    assert!(route == "/mutate" || patch.is_none());

    let review =
        serde_json::from_slice::<Value>(body).ok().filter(|review| review.is_object() && is_well_shaped(review));
    let Some(mut review) = review.filter(|review| review["request"]["uid"].is_string()) else { return };
    assert_eq!(response["uid"], review["request"]["uid"]);
    let Some(patch) = patch else { return };
    let object = &mut review["request"]["object"];
    wire::apply(object, &patch).unwrap_or_else(|error| panic!("{error}: {patch}"));
    let once = object.clone();
    assert_eq!(wire::mutated(&cluster.core, review, cluster.now), once, "a second pass changed something");
}

fuzz_target!(|body: &[u8]| {
    CLUSTERS.with(|clusters| ["/mutate", "/validate"].map(|route| check(&clusters[body.len() % 3], route, body)));
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| { mutate_json(data, size, max_size, seed) });
