//! Counts DRA devices on nodes, by driver: a node's allocatable gains what its ResourceSlices offer, and a pod's requests what its
//! claims need. From there on they are a resource like any other.
//!
//! Selectors are left to kube-scheduler, so this can only find too much room, never too little.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    Derived, Index,
    event::Change,
    pods::{Entry, count_one},
    records::{Node, Slice},
};
use crate::{
    api::Name,
    resources::{
        amounts::{Amounts, Key, Sign},
        quantity::Quantity,
    },
};

#[derive(Debug, Default)]
pub(super) struct Devices {
    on_nodes: HashMap<Name, Amounts>,
    drivers: BTreeMap<Name, Slices>,
    /// For each class whose driver is counted, the key of that driver.
    by_class: BTreeMap<Key, Key>,
}

#[derive(Debug, Default)]
struct Slices {
    counted: usize,
    /// With any such slice, a claim may be served without a device of its node.
    uncounted: usize,
}

impl Index {
    /// Devices by class, as what they need of a node.
    pub fn devices_by_driver(&self, by_class: &Amounts) -> Amounts {
        let mut needs = Amounts::default();
        for (driver, count) in by_class.iter().filter_map(|(key, n)| Some((self.devices.by_class.get(key)?, n))) {
            let slot = needs.slot(driver);
            *slot = slot.plus(count);
        }
        needs
    }

    pub(super) fn add_devices_to_node(&self, name: &Name, node: &mut Node) {
        let offered = self.devices.on_nodes.get(name);
        if offered.is_some() || node.allocatable.iter().any(|(key, _)| key.is_of_driver()) {
            node.allocatable = node.allocatable.only(|key| !key.is_of_driver());
            offered.inspect(|offered| node.allocatable.add(offered));
        }
    }

    pub(super) fn add_devices_to_pod(&self, entry: &mut Entry) {
        let had_some = entry.pod.requests.iter().any(|(key, _)| key.is_of_driver());
        if self.devices.by_class.is_empty() && !had_some {
            return;
        }
        // Where a device plugin offers a resource of the same name, the pod may be served by that.
        let of_plugins = &self.fleet.everything().allocatable;
        let by_name = entry.pod.requests.only(|key| key.is_device() && of_plugins.stated(key).is_none());
        let by_class = self.catalog.aliases.priced(by_name).plus(&self.devices_borne_by(entry));
        let needs = self.devices_by_driver(&by_class);
        if had_some || !needs.is_empty() {
            entry.pod.requests = Arc::new(entry.pod.requests.only(|key| !key.is_of_driver()).plus(&needs));
        }
    }

    pub(super) fn slice_changed(&mut self, versions: [Option<&Slice>; 2]) {
        for (slice, sign) in versions.into_iter().zip([Sign::Minus, Sign::Plus]) {
            let Some(Slice { driver, node, devices }) = slice else { continue };
            let slices = self.devices.drivers.entry(driver.clone()).or_default();
            count_one(if node.is_some() { &mut slices.counted } else { &mut slices.uncounted }, sign);
            let Some(node) = node else { continue };
            let offered = Amounts::from_iter([(Key::of_driver(driver), Quantity::units(*devices as u64))]);
            self.devices.on_nodes.entry(node.clone()).or_default().count(&offered, sign);
        }
        self.devices.drivers.retain(|_, slices| slices.counted + slices.uncounted > 0);
        for name in versions.into_iter().filter_map(|slice| slice?.node.as_ref()) {
            if self.devices.on_nodes.get(name).is_some_and(Amounts::is_empty) {
                self.devices.on_nodes.remove(name);
            }
            if let Some(node) = self.fleet.node(name).cloned() {
                self.store_node(name, Some(node));
            }
        }
        self.match_classes_to_drivers();
    }

    pub(super) fn match_classes_to_drivers(&mut self) {
        let is_counted = |driver: &Name| self.devices.drivers.get(driver).is_some_and(|slices| slices.uncounted == 0);
        let counted = self.catalog.device_classes.iter().filter(|(_, class)| is_counted(&class.driver));
        let by_class = counted.map(|(id, class)| (Key::of_class(&id.name), Key::of_driver(&class.driver))).collect();
        if by_class == self.devices.by_class {
            return;
        }
        self.devices.by_class = by_class;
        let asks = |entry: &&Entry| {
            !entry.pod.details().claims.is_empty() || entry.pod.requests.iter().any(|(key, _)| key.is_device())
        };
        let pods: Vec<_> = self.all_pods().filter(asks).map(|entry| Derived::Pod(entry.key)).collect();
        self.stale.extend(pods);
        self.changes.push(Change::Nodes);
    }
}
