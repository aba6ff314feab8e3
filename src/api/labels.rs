//! Compact label and annotation maps.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{Name, kueue, meta::Text, names};

/// So few are quicker to scan than to search, since most keys differ in length.
const SHORT: usize = 32;

/// Sorted by key. A list costs a fraction of a tree, and there is one for each pod.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Labels(Vec<(Name, Name)>);

pub static NO_LABELS: Labels = Labels(Vec::new());

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        if self.0.len() > SHORT {
            return self.0.binary_search_by(|(k, _)| (**k).cmp(key)).ok().map(|index| &self.0[index].1);
        }
        self.0.iter().find(|(k, _)| **k == *key).map(|(_, value)| value)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(|value| &**value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.0.iter()
    }
}

/// Anything that a selector can be held against.
pub trait Labelled {
    fn label(&self, key: &str) -> Option<&Name>;
}

impl Labelled for Labels {
    fn label(&self, key: &str) -> Option<&Name> {
        self.get(key)
    }
}

impl FromIterator<(Name, Name)> for Labels {
    fn from_iter<I: IntoIterator<Item = (Name, Name)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort_unstable();
        pairs.shrink_to_fit();
        Self(pairs)
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Pairs { keep: |_| true })
    }
}

/// Only the annotations that we read. The others can be large, and can hold secrets.
#[derive(Clone, Debug, Default)]
pub struct Annotations(pub Labels);

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let keep = |key: &str| {
            let prefixes = [
                names::PREFIX,
                "scheduling.k8s.io/",
                "resource.kubernetes.io/",
                names::LWS_SIZE,
                kueue::POD_ANNOTATIONS,
                kueue::MIN_PARALLELISM,
            ];
            prefixes.iter().any(|prefix| key.starts_with(prefix))
        };
        input.deserialize_map(Pairs { keep }).map(Self)
    }
}

struct Pairs {
    keep: fn(&str) -> bool,
}

impl<'de> Visitor<'de> for Pairs {
    type Value = Labels;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
        let mut pairs = Vec::new();
        while let Some(Text(key)) = map.next_key()? {
            if (self.keep)(&key) {
                pairs.push((key.into(), map.next_value::<Option<Quoted>>()?.map_or_else(Name::default, |text| text.0)));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(pairs.into_iter().collect())
    }
}

/// Reads a string straight into a [`Name`], with one allocation.
struct Quoted(Name);

impl<'de> Deserialize<'de> for Quoted {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Read;
        impl Visitor<'_> for Read {
            type Value = Quoted;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string; put the value in quotes")
            }

            fn visit_str<E>(self, text: &str) -> Result<Quoted, E> {
                Ok(Quoted(text.into()))
            }
        }
        input.deserialize_str(Read)
    }
}
