//! Caps, and what is left under them.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use super::{
    amounts::{Amounts, Key},
    quantity::Quantity,
};

/// Quantities by ResourceQuota's keys, as the user spelled them.
pub type Quota = BTreeMap<String, Quantity>;

/// Unlike in [`Amounts`], an absent key is unlimited.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits(pub Amounts);

impl Limits {
    /// Where two spellings name one key, the tighter holds.
    pub fn from_quota(quota: &Quota) -> Self {
        let mut caps: Vec<_> = quota.iter().map(|(key, most)| (Key::from_quota(key), *most)).collect();
        caps.sort_by_key(|(_, most)| Reverse(*most));
        Self(caps.into_iter().collect())
    }

    /// The caps of one flavor.
    pub fn from_flavor(flavor: &str, quota: &Quota) -> Self {
        Self(Self::from_quota(quota).0.in_flavor(flavor))
    }

    pub fn admits(&self, cost: &Amounts) -> bool {
        self.0.iter().all(|(key, most)| cost.get(key) <= most)
    }

    /// What is left after `used`. A cap that is used up stays, at zero.
    pub fn less(&self, used: &Amounts) -> Self {
        Self(self.0.map(|key, most| most.minus(used.get(key))))
    }

    /// Each cap, raised by its amount in `more`.
    pub fn raised(&self, more: &Amounts) -> Self {
        Self(self.0.map(|key, most| most.plus(more.get(key))))
    }

    pub fn percent(&self, percent: u32) -> Self {
        Self(self.0.map(|_, most| most.percent(percent)))
    }

    /// The largest fraction of any capped resource that `used` takes.
    pub fn dominant_share(&self, used: &Amounts) -> f64 {
        let capped = self.0.iter().filter(|(_, most)| *most > Quantity::ZERO);
        capped.map(|(key, most)| used.get(key).as_f64() / most.as_f64()).fold(0.0, f64::max)
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.0.merge(&other.0, Quantity::min);
        self
    }

    /// Every resource of which `cost` needs more than there is.
    pub fn shortfall(&self, cost: &Amounts) -> Option<Shortfall> {
        let short = self.0.iter().filter(|(key, most)| cost.get(key) > *most);
        let short: Vec<_> =
            short.map(|(key, most)| Short { key: key.clone(), needs: cost.get(key), has: most }).collect();
        (!short.is_empty()).then_some(Shortfall(short))
    }

    /// "cpu 8/32, memory 1Gi/128Gi"; with no caps, what is used of those two and of devices.
    pub fn usage(&self, used: &Amounts) -> String {
        if !self.0.is_empty() {
            let capped = self.0.iter().map(|(key, most)| format!("{key} {}/{most}", used.get(key)));
            return capped.collect::<Vec<_>>().join(", ");
        }
        let is_requested_device = |key: &&Key| key.is_device() && !key.as_str().starts_with("limits.");
        let devices = used.iter().map(|(key, _)| key).filter(is_requested_device);
        let keys = [&Key::Cpu, &Key::Memory].into_iter().chain(devices);
        keys.map(|key| format!("{key} {}", used.get(key))).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall(pub Vec<Short>);

#[derive(Clone, Debug, PartialEq)]
pub struct Short {
    pub key: Key,
    pub needs: Quantity,
    pub has: Quantity,
}

impl Shortfall {
    fn side(&self, pick: impl Fn(&Short) -> Quantity) -> Amounts {
        self.0.iter().map(|short| (short.key.clone(), pick(short))).collect()
    }

    pub fn needs(&self) -> Amounts {
        self.side(|short| short.needs)
    }

    pub fn has(&self) -> Amounts {
        self.side(|short| short.has)
    }

    pub fn missing(&self) -> Amounts {
        self.side(|short| short.needs.minus(short.has))
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A unit is charged for a resource in all and in its flavor. Being short of the one in its flavor says enough.
        let is_told_by_flavor =
            |short: &Short| self.0.iter().any(|other| other.key.is_in_flavor() && other.key.resource() == short.key);
        let told = Self(self.0.iter().filter(|short| !is_told_by_flavor(short)).cloned().collect());
        if told.has().without_zeros().is_empty() {
            return write!(f, "needs {} but finds none free", told.needs());
        }
        write!(f, "needs {} but finds only {} free", told.needs(), told.has())
    }
}
