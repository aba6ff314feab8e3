//! DRA devices, which can be asked for in three ways: by claim, by the class's implicit resource name, and by its own.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    api::meta::{List, nullable},
    resources::{
        amounts::{Amounts, Key},
        quantity::Quantity,
    },
};

/// The most that one claim can be given, which is what ResourceQuota charges for `All`.
const ALL: u64 = 32;

/// A ResourceClaim's spec.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct ClaimSpec {
    #[serde(deserialize_with = "nullable")]
    devices: Devices,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Devices {
    requests: List<Request>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    exactly: Option<Ask>,
    first_available: List<Ask>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Ask {
    device_class_name: String,
    allocation_mode: Option<String>,
    count: Option<u64>,
    admin_access: Option<bool>,
}

impl ClaimSpec {
    /// Any alternative may be the one that is granted, so each class is charged its largest.
    pub fn devices(&self) -> Amounts {
        let mut total = Amounts::default();
        for request in self.devices.requests.iter() {
            let mut largest = Amounts::default();
            for ask in request.exactly.iter().chain(&*request.first_available) {
                let count =
                    if ask.allocation_mode.as_deref() == Some("All") { ALL } else { ask.count.unwrap_or(1).max(1) };
                let slot = largest.slot(&Key::of_class(&ask.device_class_name));
                *slot = Quantity::units(count).max(*slot);
            }
            total.add(&largest);
        }
        total
    }

    /// What it is sure to take of a node, by class. Of alternatives that is the smallest, if all are of one class.
    pub fn fewest_devices(&self) -> Amounts {
        let fewest = |ask: &Ask| {
            let count = if ask.admin_access == Some(true) { 0 } else { ask.count.unwrap_or(1).max(1) };
            Amounts::from_iter([(Key::of_class(&ask.device_class_name), Quantity::units(count))])
        };
        let of_request = |request: &Request| {
            request.exactly.iter().chain(&*request.first_available).map(fewest).reduce(|a, b| a.floor(&b))
        };
        self.devices.requests.iter().filter_map(of_request).sum::<Amounts>().without_zeros()
    }
}

/// Pairs of a class's key and its `extendedResourceName`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aliases(pub Vec<(Key, Key)>);

impl Aliases {
    /// Charges each device under every name that a quota may give it. `None` if that changes nothing.
    pub fn spread(&self, asked: &Amounts) -> Option<Amounts> {
        let mut extra = BTreeMap::<Key, Quantity>::new();
        let mut also = |key: &Key, quantity: Quantity| {
            let sum = extra.entry(key.clone()).or_default();
            *sum = sum.plus(quantity);
        };
        for (key, quantity) in asked.iter().filter(|(key, _)| matches!(key, Key::Other(_))) {
            let implied = key.implicit_class().map(Key::of_class);
            implied.iter().for_each(|class| also(class, quantity));
            for (class, name) in &self.0 {
                if class == implied.as_ref().unwrap_or(key) {
                    also(name, quantity);
                } else if name == key {
                    also(class, quantity);
                }
            }
        }
        (!extra.is_empty()).then(|| Amounts::from_iter(extra).plus(asked))
    }

    pub fn priced(&self, asked: Amounts) -> Amounts {
        self.spread(&asked).unwrap_or(asked)
    }

    /// Whether a driver, not the node's allocatable, may supply this resource.
    pub fn is_device(&self, key: &Key) -> bool {
        key.implicit_class().is_some() || self.0.iter().any(|(_, name)| name == key)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn devices(requests: Value) -> Amounts {
        from_value::<ClaimSpec>(json!({"devices": {"requests": requests}})).unwrap().devices()
    }

    #[test]
    fn every_form_of_request_is_counted() {
        let ask = |class, count| json!({"deviceClassName": class, "count": count});
        let got = devices(json!([
            {"exactly": {"deviceClassName": "a"}},
            {"exactly": {"deviceClassName": "b", "allocationMode": "All"}},
            {"firstAvailable": [ask("a", 2), ask("a", 4), ask("c", 3)]},
        ]));
        assert_eq!(["a", "b", "c"].map(|class| got.get(&Key::of_class(class))), [5, 32, 3].map(Quantity::units));
    }

    #[test]
    fn two_of_the_largest_counts_do_not_wrap() {
        let huge = json!({"exactly": {"deviceClassName": "a", "count": i64::MAX}});
        assert_eq!(devices(json!([huge, huge])).get(&Key::of_class("a")), Quantity::units(u64::MAX - 1));
    }

    #[test]
    fn all_three_ways_reach_both_quota_keys() {
        let name = Key::from("example.com/gpu");
        let aliases = Aliases(vec![(Key::of_class("gpu"), name.clone())]);
        for way in
            ["gpu.deviceclass.resource.k8s.io/devices", "deviceclass.resource.kubernetes.io/gpu", "example.com/gpu"]
        {
            let got = aliases.priced(from_value(json!({way: 2})).unwrap());
            assert_eq!([got.get(&Key::of_class("gpu")), got.get(&name)], [Quantity::units(2); 2], "{way}");
        }
        assert_eq!(Key::from_quota("requests.deviceclass.resource.kubernetes.io/gpu"), Key::of_class("gpu"));
    }
}
