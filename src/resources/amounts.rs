//! Quantities by resource.

use std::{
    borrow::{Borrow, Cow},
    fmt,
    iter::Sum,
};

use arcstr::ArcStr;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{limits::Quota, quantity::Quantity};

/// Ends the quota key of a class of devices.
pub const CLASS_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";

/// Begins the key of a driver's devices on a node. No resource's name has a space.
const DRIVER_PREFIX: &str = "devices of ";

/// Stands between a resource and a flavor, as in `cpu@spot`. No resource's name has it.
const IN_FLAVOR: char = '@';

/// A quota key. The common ones need no allocation.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Key {
    Cpu,
    Memory,
    Pods,
    LimitsCpu,
    LimitsMemory,
    Other(ArcStr),
    /// The part of a resource that is in one flavor. A pod is charged under this key and under the resource's own, so every
    /// rule of quotas, guarantees and budgets holds for flavors too.
    InFlavor(ArcStr),
}

impl Key {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pods => "pods",
            Self::LimitsCpu => "limits.cpu",
            Self::LimitsMemory => "limits.memory",
            Self::Other(name) | Self::InFlavor(name) => name,
        }
    }

    /// The one key for the several ways in which a ResourceQuota may spell it.
    pub fn from_quota(text: &str) -> Self {
        if let Some((resource, flavor)) = text.split_once(IN_FLAVOR) {
            return Self::from_quota(resource).in_flavor(flavor);
        }
        let key =
            Self::from(if text == "count/pods" { "pods" } else { text.strip_prefix("requests.").unwrap_or(text) });
        key.implicit_class().map_or(key.clone(), Self::of_class)
    }

    pub fn in_flavor(&self, flavor: &str) -> Self {
        Self::InFlavor(format!("{self}{IN_FLAVOR}{flavor}").into())
    }

    /// The resource and the flavor, if it is the key of one in the other.
    pub fn split_flavor(&self) -> Option<(&str, &str)> {
        if let Self::InFlavor(name) = self { name.split_once(IN_FLAVOR) } else { None }
    }

    pub fn is_in_flavor(&self) -> bool {
        matches!(self, Self::InFlavor(_))
    }

    /// The key of its resource in all flavors together.
    pub fn resource(&self) -> Self {
        self.split_flavor().map_or_else(|| self.clone(), |(resource, _)| resource.into())
    }

    /// The key under which the devices of a DeviceClass are charged.
    pub fn of_class(class: &str) -> Self {
        Self::Other(format!("{class}{CLASS_SUFFIX}").into())
    }

    /// The key under which a node offers the devices of a DRA driver.
    pub fn of_driver(driver: &str) -> Self {
        Self::Other(format!("{DRIVER_PREFIX}{driver}").into())
    }

    pub fn is_of_driver(&self) -> bool {
        matches!(self, Self::Other(name) if name.starts_with(DRIVER_PREFIX))
    }

    /// The DeviceClass, if this is the resource name that Kubernetes gives every class.
    pub fn implicit_class(&self) -> Option<&str> {
        self.as_str().strip_prefix("deviceclass.resource.kubernetes.io/")
    }

    /// Whether it counts devices, such as `nvidia.com/gpu`. Only those names have a domain.
    pub fn is_device(&self) -> bool {
        matches!(self, Self::Other(name) if name.contains('/') || self.is_of_driver())
    }

    /// The key under which a limit on this resource is charged.
    pub fn limit(&self) -> Self {
        match self {
            Self::Cpu => Self::LimitsCpu,
            Self::Memory => Self::LimitsMemory,
            other => Self::Other(format!("limits.{other}").into()),
        }
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        match text {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "pods" => Self::Pods,
            "limits.cpu" => Self::LimitsCpu,
            "limits.memory" => Self::LimitsMemory,
            _ if text.contains(IN_FLAVOR) => Self::InFlavor(text.into()),
            _ => Self::Other(text.into()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Whether something enters a total or leaves it. One function for both keeps them exact opposites.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    Plus,
    Minus,
}

impl Sign {
    pub fn opposite(self) -> Self {
        if self == Self::Plus { Self::Minus } else { Self::Plus }
    }
}

/// Sorted by key. An absent key is zero.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Amounts(Vec<(Key, Quantity)>);

impl Amounts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, Quantity)> {
        self.0.iter().map(|(key, quantity)| (key, *quantity))
    }

    /// Tells an explicit zero from an absent key.
    pub fn stated(&self, key: &Key) -> Option<Quantity> {
        self.0.binary_search_by(|(k, _)| k.cmp(key)).ok().map(|i| self.0[i].1)
    }

    pub fn get(&self, key: &Key) -> Quantity {
        self.stated(key).unwrap_or_default()
    }

    pub fn slot(&mut self, key: &Key) -> &mut Quantity {
        let index = self.0.binary_search_by(|(k, _)| k.cmp(key)).unwrap_or_else(|index| {
            self.0.insert(index, (key.clone(), Quantity::ZERO));
            index
        });
        &mut self.0[index].1
    }

    /// Takes over the keys that it lacks, and combines the others. New keys are put in order once, since one pod can have
    /// tens of thousands.
    pub(super) fn merge(&mut self, other: &Self, combine: impl Fn(Quantity, Quantity) -> Quantity) {
        let known = self.0.len();
        for (key, quantity) in other.iter() {
            match self.0[..known].binary_search_by(|(k, _)| k.cmp(key)) {
                Ok(index) => self.0[index].1 = combine(self.0[index].1, quantity),
                Err(_) => self.0.push((key.clone(), quantity)),
            }
        }
        if known > 0 && self.0.len() > known {
            self.0.sort_by(|a, b| a.0.cmp(&b.0));
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, Quantity::plus);
    }

    /// Stops at zero, and forgets what reaches it.
    pub fn subtract(&mut self, other: &Self) {
        self.0.retain_mut(|(key, quantity)| {
            *quantity = quantity.minus(other.get(key));
            *quantity != Quantity::ZERO
        });
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, Quantity::max);
    }

    /// Takes `other`'s value for each key that is not stated here.
    pub fn fill_from(&mut self, other: &Self) {
        self.merge(other, |ours, _| ours);
    }

    /// Adds to a running total, or takes off again what was added.
    pub fn count(&mut self, other: &Self, sign: Sign) {
        match sign {
            Sign::Plus => self.add(other),
            Sign::Minus => self.subtract(other),
        }
    }

    pub fn plus(mut self, other: &Self) -> Self {
        self.add(other);
        self
    }

    pub fn minus(mut self, other: &Self) -> Self {
        self.subtract(other);
        self
    }

    pub fn without_zeros(&self) -> Self {
        Self(self.0.iter().filter(|(_, quantity)| *quantity != Quantity::ZERO).cloned().collect())
    }

    /// The amounts whose keys are `wanted`.
    pub fn only(&self, wanted: impl Fn(&Key) -> bool) -> Self {
        Self(self.0.iter().filter(|(key, _)| wanted(key)).cloned().collect())
    }

    /// The same amounts, under their keys in this flavor.
    pub fn in_flavor(&self, flavor: &str) -> Self {
        let resources = self.iter().filter(|(key, _)| !key.is_in_flavor());
        resources.map(|(key, quantity)| (key.in_flavor(flavor), quantity)).collect()
    }

    /// What is charged for these amounts in a flavor: each under both its keys.
    pub fn with_flavor(&self, flavor: Option<&str>) -> Self {
        self.without_flavors().plus(&flavor.map(|flavor| self.in_flavor(flavor)).unwrap_or_default())
    }

    pub fn without_flavors(&self) -> Self {
        self.only(|key| !key.is_in_flavor())
    }

    /// The amounts in one flavor, under the keys of their resources.
    pub fn of_flavor(&self, flavor: &str) -> Self {
        let in_it = self.iter().filter(|(key, _)| key.split_flavor().is_some_and(|(_, name)| name == flavor));
        in_it.map(|(key, quantity)| (key.resource(), quantity)).collect()
    }

    pub fn times(&self, n: u32) -> Self {
        self.map(|_, quantity| quantity.times(n))
    }

    /// The same keys, with other quantities.
    pub fn map(&self, change: impl Fn(&Key, Quantity) -> Quantity) -> Self {
        Self(self.iter().map(|(key, quantity)| (key.clone(), change(key, quantity))).collect())
    }

    /// The most that is within both.
    pub fn floor(&self, other: &Self) -> Self {
        Self(self.iter().filter_map(|(key, quantity)| Some((key.clone(), quantity.min(other.stated(key)?)))).collect())
    }

    /// Whether it has some of a resource that `other` has some of too.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.iter().any(|(key, quantity)| quantity > Quantity::ZERO && other.get(key) > Quantity::ZERO)
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|(key, quantity)| quantity <= other.get(key))
    }
}

impl FromIterator<(Key, Quantity)> for Amounts {
    /// Of two values for one key, the later wins.
    fn from_iter<I: IntoIterator<Item = (Key, Quantity)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.reverse();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        pairs.shrink_to_fit();
        Self(pairs)
    }
}

impl<T: Borrow<Self>> Sum<T> for Amounts {
    fn sum<I: Iterator<Item = T>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| sum.plus(part.borrow()))
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("nothing");
        }
        for (position, (key, quantity)) in self.iter().enumerate() {
            f.write_str(if position > 0 { ", " } else { "" })?;
            match key.split_flavor() {
                Some((resource, flavor)) => write!(f, "{quantity} {resource} of flavor {flavor}")?,
                None if *key == Key::Pods && quantity == Quantity::ONE => f.write_str("1 pod")?,
                None => write!(f, "{quantity} {key}")?,
            }
        }
        Ok(())
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.iter().map(|(key, quantity)| (key.as_str(), quantity)))
    }
}

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Read;
        impl<'de> de::Visitor<'de> for Read {
            type Value = Amounts;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of resources to quantities")
            }

            fn visit_unit<E>(self) -> Result<Amounts, E> {
                Ok(Amounts::default())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Amounts, A::Error> {
                let mut pairs = Vec::new();
                while let Some((key, quantity)) = map.next_entry::<String, Option<Quantity>>()? {
                    pairs.push((Key::from(&*key), quantity.unwrap_or_default()));
                }
                Ok(pairs.into_iter().collect())
            }
        }
        input.deserialize_any(Read)
    }
}

impl JsonSchema for Amounts {
    fn schema_name() -> Cow<'static, str> {
        "Amounts".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Quota::json_schema(generator)
    }
}
