//! An owner that we do not watch, and read when a pod names it.

use serde::Deserialize;
use serde_json::Value;

use super::layout::Group;
use crate::api::{
    Name,
    meta::{Id, Meta, Named, Owner},
};

#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct OwnerId {
    pub api_version: Name,
    pub kind: Name,
    pub id: Id,
    /// Empty if only its name is known.
    pub uid: Name,
}

#[derive(Debug)]
pub struct Ancestor {
    pub meta: Meta,
    pub replicas: Option<u64>,
    pub groups: Vec<Group>,
}

impl OwnerId {
    pub fn new(namespace: &Name, owner: &Owner) -> Self {
        let Owner { api_version, kind, name, uid, .. } = owner.clone();
        Self { api_version, kind, id: Id::new(namespace, name), uid }
    }

    /// `None` if a part of it could not be a name. Each is a tenant's text.
    pub fn path(&self) -> Option<String> {
        let (root, parts) = match self.api_version.split_once('/') {
            Some((group, version)) => ("apis", [group, version]),
            None => ("api", [&*self.api_version; 2]),
        };
        let is_plain = parts.into_iter().chain([&*self.kind, &self.id.namespace, &self.id.name]).all(is_plain);
        let (Id { namespace, name }, plural) = (&self.id, plural(&self.kind));
        is_plain.then(|| format!("/{root}/{}/namespaces/{namespace}/{plural}/{name}", self.api_version))
    }
}

/// Whether the text can be one part of a URL's path as it is.
pub fn is_plain(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && !text.starts_with('.')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

/// The name that code generators give a kind's resource. An owner whose resource has another is not found.
pub fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if kind.ends_with(['s', 'x']) => format!("{kind}es"),
        _ => format!("{kind}s"),
    }
}

impl Ancestor {
    /// `None` if its metadata cannot be read.
    pub fn new(object: &Value) -> Option<Self> {
        let framework = super::of_kind(object["apiVersion"].as_str()?, object["kind"].as_str()?);
        Some(Self {
            meta: Named::deserialize(object).ok()?.metadata,
            replicas: object["spec"]["replicas"].as_u64(),
            groups: framework.and_then(|framework| framework.layout).map(|layout| layout(object)).unwrap_or_default(),
        })
    }
}
