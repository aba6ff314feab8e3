//! The fields of a Job that admission reads.

use serde::Deserialize;

use super::{meta::nullable, pod::Pod, workload::GroupSpec};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    pub parallelism: Option<u32>,
    pub completions: Option<u32>,
    pub completion_mode: Option<String>,
    pub active_deadline_seconds: Option<u64>,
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
