//! What we keep of a ResourceSlice and a DeviceClass.

use serde::Deserialize;

use crate::api::{
    Name,
    meta::{List, Specified},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub driver: Name,
    /// `None` unless its devices are on one node, and each serves one claim. Only those can be counted.
    pub node: Option<Name>,
    pub devices: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::index) struct SliceSpec {
    driver: Name,
    node_name: Option<Name>,
    devices: List<Device>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    allow_multiple_allocations: Option<bool>,
}

impl Slice {
    pub(in crate::index) fn new(Specified { spec, .. }: &Specified<SliceSpec>) -> Self {
        let is_shared = spec.devices.iter().any(|device| device.allow_multiple_allocations == Some(true));
        let node = spec.node_name.clone().filter(|node| !node.is_empty() && !is_shared);
        Self { driver: spec.driver.clone(), node, devices: spec.devices.len() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceClass {
    pub extended_resource_name: Option<String>,
    /// The driver that a selector of the class plainly requires, or else the class's own name, which is the custom.
    pub driver: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::index) struct ClassSpec {
    extended_resource_name: Option<String>,
    selectors: List<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    cel: Cel,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cel {
    expression: String,
}

impl DeviceClass {
    pub(in crate::index) fn new(parts: &Specified<ClassSpec>) -> Self {
        let required = parts.spec.selectors.iter().find_map(|selector| required_driver(&selector.cel.expression));
        Self {
            extended_resource_name: parts.spec.extended_resource_name.clone(),
            driver: required.map_or_else(|| parts.metadata.name.clone(), Name::from),
        }
    }
}

/// From `device.driver == "NAME"`, alone or among other conditions that must all hold.
fn required_driver(expression: &str) -> Option<&str> {
    if expression.contains("||") || expression.contains("!(") || expression.contains('?') {
        return None;
    }
    expression.split("&&").find_map(|condition| {
        let name = condition.trim().strip_prefix("device.driver")?.trim_start().strip_prefix("==")?.trim();
        ['"', '\''].into_iter().find_map(|quote| name.strip_prefix(quote)?.strip_suffix(quote))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_driver_is_taken_only_from_a_selector_that_requires_it() {
        for (expression, driver) in [
            ("device.driver == 'gpu.example.com'", Some("gpu.example.com")),
            ("device.attributes['a'].type == 'gpu' &&\n device.driver==\"b\"", Some("b")),
            ("device.driver == 'a' || device.driver == 'b'", None),
            ("!(true && device.driver == 'a' && true)", None),
            ("device.driver != 'a'", None),
        ] {
            assert_eq!(super::required_driver(expression), driver, "{expression}");
        }
    }
}
