//! Reads whom a review is about, from as much of its start as there is. It serves for one that is too large to be read whole.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};

use super::{Reply, verdict::Verdict};
use crate::{api::Name, index::Index};

/// The API server writes all of a [`Heading`] within so many bytes.
pub const HEADING_BYTES: usize = 2 << 10;

#[derive(Debug, Default)]
pub struct Heading {
    uid: String,
    kind: String,
    namespace: Name,
}

#[derive(Deserialize)]
struct Type {
    kind: String,
}

impl Heading {
    pub fn read(start: &[u8]) -> Self {
        let mut heading = Self::default();
        // It fails where the text ends, and keeps what came before.
        let _ = Fields { heading: &mut heading, in_request: false }
            .deserialize(&mut serde_json::Deserializer::from_slice(start));
        heading
    }

    /// The refusal to give instead of failing the call, for a review that cannot be judged because of `why`. In a best-effort
    /// namespace a failed call would let the pod in, and that is only for when we are down.
    pub fn refusal(&self, index: &Index, why: &str) -> Option<Reply> {
        (self.kind == "Pod" && !self.uid.is_empty() && index.catalog().is_best_effort(&self.namespace)).then(|| {
            let refusal = Some(format!("stallgate cannot judge this pod: {}", why.trim_end()));
            Verdict { refusal, ..Verdict::default() }.reply(&self.uid)
        })
    }
}

struct Fields<'a> {
    heading: &'a mut Heading,
    in_request: bool,
}

impl<'de> DeserializeSeed<'de> for Fields<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an AdmissionReview")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match (self.in_request, &*key) {
                (false, "request") => map.next_value_seed(Fields { heading: self.heading, in_request: true })?,
                (true, "uid") => self.heading.uid = map.next_value()?,
                (true, "kind") => self.heading.kind = map.next_value::<Type>()?.kind,
                (true, "namespace") => self.heading.namespace = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}
