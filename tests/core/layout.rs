//! An answer depends on what a request says, and not on how its JSON is laid out.

use serde_json::{Value, json};

use crate::{fixture::*, wire};

/// The status and body, which must be the same for compact JSON, whose pod is decoded in one pass, and for indented JSON.
fn answer(cluster: &Cluster, route: &str, request: &Value) -> (u16, String) {
    let [compact, indented] = [format!("{request}"), format!("{request:#}")].map(|json| {
        let (status, body) = cluster.core.respond(route, json.as_bytes(), cluster.now);
        (status, String::from_utf8(body).unwrap())
    });
    assert_eq!(compact, indented);
    compact
}

#[test]
fn a_pod_is_judged_the_same_however_it_is_read() {
    let (plain, defaulting) = (Cluster::with_cpus(4), with_defaults(None));
    for (cluster, route, pod, status, says) in [
        (&plain, "/mutate", pod("a", 1), 200, "JSONPatch"),
        (&defaulting, "/mutate", pod("a", 1), 200, "JSONPatch"),
        (&plain, "/validate", pod("a", 5), 200, "can never fit"),
        (&plain, "/mutate", asking("a", json!({"cpu": "much"})), 400, "spec.containers[0].resources.requests.cpu"),
    ] {
        let (got, body) = answer(cluster, route, &wire::review(&pod));
        assert!(got == status && body.contains(says), "{route} gave {got} {body}");
    }
}

#[test]
fn the_extender_gives_back_any_name_and_follows_the_nodes() {
    let (mut cluster, odd) = (Cluster::with_cpus(4), "\"},{\\\n\u{e9}");
    let call = json!({"Pod": pod("a", 1), "NodeNames": ["n", odd]});
    let ask = |cluster: &Cluster| {
        let [passed, scores] = ["/extender/filter", "/extender/prioritize"]
            .map(|route| serde_json::from_str::<Value>(&answer(cluster, route, &call).1).unwrap());
        assert_eq!(scores[1], json!({"Host": odd, "Score": 5}));
        (passed["NodeNames"].clone(), scores[0]["Score"].clone())
    };
    let verdict = |reason| json!({"status": {"conditions": [{"type": "stallgate.dev/Stalled", "reason": reason}]}});
    let closed = node("n", "a", 4).with(verdict("Stalled")).with(taint("stallgate.dev/stalled", "NoSchedule"));

    cluster.put(closed.clone());
    assert_eq!(ask(&cluster), (json!([odd]), json!(0)));
    cluster.put(node("n", "a", 4).with(verdict("Calm")));
    assert_eq!(ask(&cluster), (json!(["n", odd]), json!(8)));
    cluster.put(closed);
    cluster.delete("Node", "n");
    assert_eq!(ask(&cluster), (json!(["n", odd]), json!(5)));
}
