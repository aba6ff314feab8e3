//! Any body on the extender's two routes, in a cluster where only `node-3` is closed.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use serde_json::Value;
use stallgate_fuzz::{
    fixture::{Cluster, taint, with_defaults},
    mutate_json,
};

thread_local! {
    static CLUSTER: Cluster = {
        let mut cluster = with_defaults(None);
        cluster.edit("Node", "node-3", taint("stallgate.dev/stalled", "NoSchedule"));
        cluster
    };
}

fn ask(route: &str, body: &[u8]) -> Option<Value> {
    let (status, reply) = CLUSTER.with(|cluster| cluster.core.respond(route, body, cluster.now));
    assert!(matches!(status, 200 | 400) && !reply.is_empty(), "{status}");
    (status == 200).then(|| serde_json::from_slice(&reply).unwrap())
}

fuzz_target!(|body: &[u8]| {
    let (filtered, scored) = (ask("/extender/filter", body), ask("/extender/prioritize", body));
    let message = serde_json::from_slice::<Value>(body).unwrap_or_default();
    let Some(offered) = message["NodeNames"].as_array().filter(|_| message["Nodes"].is_null()) else { return };
    if let Some(reply) = filtered {
        let refused = reply["FailedAndUnresolvableNodes"].as_object().cloned().unwrap_or_default();
        assert!(refused.keys().all(|name| name == "node-3"), "{reply}");
        let rest = offered.iter().filter(|name| !refused.contains_key(name.as_str().unwrap()));
        assert!(rest.eq(reply["NodeNames"].as_array().unwrap()), "each node must be kept or refused: {reply}");
    }
    if let Some(reply) = scored {
        let scores = reply.as_array().unwrap();
        assert!(scores.iter().map(|entry| &entry["Host"]).eq(offered), "{reply}");
        assert!(scores.iter().all(|entry| entry["Score"].as_u64().unwrap() <= 10), "{reply}");
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| { mutate_json(data, size, max_size, seed) });
