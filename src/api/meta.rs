//! Object metadata, and helpers for reading JSON in which any field may be null.

use std::{borrow::Cow, fmt, ops::Deref};

use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::{
    Name,
    labels::{Annotations, Labels, NO_LABELS},
    names,
    time::Moment,
};

/// The key of a namespaced object.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Id {
    pub namespace: Name,
    pub name: Name,
}

impl Id {
    pub fn new(namespace: &Name, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[serde(deserialize_with = "name")]
    pub name: Name,
    #[serde(deserialize_with = "name")]
    pub generate_name: Name,
    #[serde(deserialize_with = "name")]
    pub namespace: Name,
    #[serde(deserialize_with = "name")]
    pub uid: Name,
    #[serde(deserialize_with = "nullable")]
    pub resource_version: String,
    #[serde(deserialize_with = "nullable")]
    pub generation: i64,
    pub creation_timestamp: Option<Moment>,
    pub deletion_timestamp: Option<Moment>,
    pub labels: Option<Labels>,
    pub annotations: Option<Annotations>,
    pub owner_references: List<Owner>,
    pub deletion_grace_period_seconds: Option<u64>,
    pub finalizers: List<Name>,
}

impl Meta {
    pub fn id(&self) -> Id {
        Id::new(&self.namespace, self.name.clone())
    }

    pub fn labels(&self) -> &Labels {
        self.labels.as_ref().unwrap_or(&NO_LABELS)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.0.text(key)
    }

    /// Whether it asks for no defaults.
    pub fn opted_out(&self) -> bool {
        self.annotation(names::DEFAULTS) == Some("off")
    }

    /// See [`names::OWNERS`].
    pub fn has_unread_owners(&self) -> bool {
        self.labels().text(names::OWNERS) == Some(names::UNREAD)
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    #[serde(deserialize_with = "name")]
    pub api_version: Name,
    #[serde(deserialize_with = "name")]
    pub kind: Name,
    #[serde(deserialize_with = "name")]
    pub name: Name,
    #[serde(deserialize_with = "name")]
    pub uid: Name,
    pub controller: Option<bool>,
}

impl Owner {
    /// Other projects have a kind called Job too.
    pub fn is_job(&self) -> bool {
        &*self.kind == "Job" && &*self.api_version == "batch/v1"
    }
}

/// The usual shape of an object.
#[derive(Debug, Default, Deserialize)]
#[serde(bound = "S: Default + Deserialize<'de>, T: Default + Deserialize<'de>")]
pub struct Parts<S, T> {
    #[serde(default, deserialize_with = "nullable")]
    pub metadata: Meta,
    #[serde(default, deserialize_with = "nullable")]
    pub spec: S,
    #[serde(default, deserialize_with = "nullable")]
    pub status: T,
}

/// An object of which only the metadata and the spec matter.
pub type Specified<S> = Parts<S, IgnoredAny>;

/// Any object, read for its metadata alone.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    #[serde(deserialize_with = "nullable")]
    pub metadata: Meta,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(deserialize_with = "nullable")]
    pub reason: String,
    #[serde(deserialize_with = "nullable")]
    pub message: String,
    pub last_transition_time: Option<Moment>,
}

impl List<Condition> {
    pub fn of(&self, kind: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.kind == kind)
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.of(kind).is_some_and(|condition| condition.status == "True")
    }
}

/// A string that borrows from the JSON unless it holds an escape.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A list that reads null as empty.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        nullable(input).map(Self)
    }
}

pub fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// Reads null as empty. serde by itself would allocate twice.
fn name<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    Ok(Option::<Text<'de>>::deserialize(input)?.map_or_else(Name::default, |text| text.0.into()))
}

/// Decodes JSON. An error names the field, which costs a second pass that good input never pays.
pub fn decode<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Undecodable> {
    serde_json::from_str(json).map_err(|error| {
        let located = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
        let field = located.err().map(|error| error.path().to_string()).filter(|path| !matches!(&**path, "." | "?"));
        let text = error.to_string();
        // A position in JSON that the user never saw misleads, unless the syntax itself is at fault.
        let problem = text.rsplit_once(" at line ").filter(|_| error.is_data()).map_or(&*text, |(problem, _)| problem);
        Undecodable { field: super::one_line(&field.unwrap_or_default(), 300), problem: super::one_line(problem, 300) }
    })
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}{}{problem}", if field.is_empty() { "" } else { ": " })]
pub struct Undecodable {
    pub field: String,
    pub problem: String,
}
