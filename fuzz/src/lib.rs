//! What the targets share: the core tests' fixtures and model, and a mutator that keeps JSON well formed.

#[path = "../../tests/core/fixture.rs"]
pub mod fixture;
#[path = "../../tests/core/model/mod.rs"]
pub mod model;
#[path = "../../tests/core/wire.rs"]
pub mod wire;

use serde_json::{Value, json};

fn pointers(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Object(map) => map.iter().for_each(|(key, inner)| {
            pointers(inner, format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")), found);
        }),
        Value::Array(list) => {
            list.iter().enumerate().for_each(|(i, inner)| pointers(inner, format!("{path}/{i}"), found))
        }
        _ => {}
    }
    found.push(path);
}

/// Changes one value of a JSON document, two times in three. Changing bytes alone seldom gets past the parser.
pub fn mutate_json(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let document = serde_json::from_slice::<Value>(&data[..size]).ok().filter(|_| random.u8(..3) > 0);
    let text = document.map(|mut document| {
        change_one(&mut document, &mut random);
        document.to_string()
    });
    match text.filter(|text| text.len() <= max_size) {
        Some(text) => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

fn change_one(document: &mut Value, random: &mut fastrand::Rng) {
    let mut paths = Vec::new();
    pointers(document, String::new(), &mut paths);
    let (to, from) = (random.choice(&paths).unwrap(), random.choice(&paths).unwrap());
    let graft = document.pointer(from).unwrap().clone();
    let odd =
        json!([null, {}, [], "", true, 0, -1, 1, 2, 100.5, 1e308, i32::MAX, u64::MAX, "1E", "é\n~/", "x".repeat(300)]);
    let marks = json!({
        wire::QUEUE: "default", wire::GANG: "g", wire::GANG_SIZE: "2", "stallgate.dev/topology-key": fixture::RACK,
        "stallgate.dev/released-by": "x", "stallgate.dev/group": "{}", "stallgate.dev/defaults": "off",
        "stallgate.dev/defaulted": "gang=all", "scheduling.k8s.io/workload-name": "render",
        "labels": {}, "annotations": {}, "generateName": "x-",
    });
    match (random.u8(..4), document.pointer_mut(to).unwrap()) {
        (0, Value::Object(map)) => map.retain(|_, _| random.u8(..4) > 0),
        (1, Value::Object(map)) => map.extend(random.choice(marks.as_object().unwrap().clone())),
        (0 | 1, Value::Array(list)) => list.extend(list.first().cloned()),
        (2, place) => *place = graft,
        (_, place) => *place = random.choice(odd.as_array().unwrap()).unwrap().clone(),
    }
}

/// Whether no list stands where Kubernetes has an object. Serde reads a list as a struct, but no API server sends one.
pub fn is_well_shaped(value: &Value) -> bool {
    const OBJECTS: [&str; 15] = [
        "request",
        "object",
        "metadata",
        "spec",
        "template",
        "resources",
        "scheduling",
        "schedulingPolicy",
        "gang",
        "schedulingConstraints",
        "schedulingGroup",
        "userInfo",
        "resource",
        "kind",
        "Nodes",
    ];
    match value {
        Value::Object(map) => map
            .iter()
            .all(|(key, inner)| !(inner.is_array() && OBJECTS.contains(&key.as_str())) && is_well_shaped(inner)),
        Value::Array(list) => list.iter().all(|inner| !inner.is_array() && is_well_shaped(inner)),
        _ => true,
    }
}
