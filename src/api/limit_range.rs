//! The requests and limits that the API server fills in, for a pod that it has not seen yet.

use serde::Deserialize;

use crate::{
    api::{
        charge,
        meta::List,
        pod::{Container, Pod},
    },
    resources::amounts::Amounts,
};

/// A LimitRange's spec.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct LimitRange {
    limits: List<RangeItem>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct RangeItem {
    #[serde(rename = "type")]
    kind: String,
    default: Amounts,
    default_request: Amounts,
    max: Amounts,
    min: Amounts,
}

/// Does to a template what the API server will do to its pods: limits become requests first, and only then do LimitRanges fill in.
pub fn fill_like_api_server<'a>(pod: &mut Pod, ranges: impl Iterator<Item = &'a LimitRange>) {
    let items: Vec<_> = ranges.flat_map(|range| range.limits.iter()).filter(|item| item.kind == "Container").collect();
    for Container { resources, .. } in pod.spec.containers.0.iter_mut().chain(&mut pod.spec.init_containers.0) {
        resources.requests.fill_from(&resources.limits);
        for item in &items {
            [&item.default, &item.max].into_iter().for_each(|from| resources.limits.fill_from(from));
            [&item.default_request, &item.default, &item.max, &item.min]
                .into_iter()
                .for_each(|from| resources.requests.fill_from(from));
        }
    }
    let asked = charge::asked(pod);
    let unasked = pod.spec.resources.limits.iter().filter(|(key, _)| asked.stated(key).is_none());
    let unasked = unasked.map(|(key, limit)| (key.clone(), limit)).collect();
    pod.spec.resources.requests.fill_from(&unasked);
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::resources::{amounts::Key, quantity::Quantity};

    #[test]
    fn a_limit_becomes_the_request_before_a_limit_range_applies() {
        let range = from_value(json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]})).unwrap();
        let mut pod =
            from_value(json!({"spec": {"containers": [{"resources": {"limits": {"cpu": 3}}}, {"name": "bare"}]}}))
                .unwrap();
        fill_like_api_server(&mut pod, [&range].into_iter());
        assert_eq!(charge::charge(&pod).get(&Key::Cpu), Quantity::units(4));
    }
}
