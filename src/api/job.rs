//! The fields of a Job that admission reads.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Name, meta::nullable, pod::Pod, workload::GroupSpec};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    pub parallelism: Option<u32>,
    pub completions: Option<u32>,
    pub completion_mode: Option<String>,
    pub active_deadline_seconds: Option<u64>,
    pub suspend: Option<bool>,
    pub scheduling: Option<GroupSpec>,
    #[serde(deserialize_with = "nullable")]
    pub template: Pod,
}

impl JobSpec {
    /// How many of its pods exist at once.
    pub fn width(&self) -> u32 {
        self.parallelism.unwrap_or(1).min(self.completions.unwrap_or(u32::MAX))
    }
}

pub const MOST_DEPENDENCIES: usize = 100;

/// The names in the annotation `after`, each once.
pub fn names_in(list: &str) -> Vec<Name> {
    let names = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    names.take(MOST_DEPENDENCIES + 1).collect::<BTreeSet<_>>().into_iter().map(Name::from).collect()
}
