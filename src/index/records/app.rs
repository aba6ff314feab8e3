//! What we keep of a Deployment, a StatefulSet or a CronJob: enough of its template to tell whether its next pod would be refused.

use serde::{Deserialize, de::IgnoredAny};

use crate::api::{
    Name,
    job::JobSpec,
    kueue::{self, OwnerLabels},
    meta::{Owner, Parts, Specified, nullable},
    names,
    pod::{Pod, PodSpec},
};

#[derive(Clone, Debug)]
pub struct App {
    /// Its uid and generation, which move with its spec.
    version: (Name, i64),
    pub template: Pod,
    /// The queue that its own labels name.
    pub queue: Option<Name>,
    pub kueue: OwnerLabels,
    pub controller: Option<Box<Owner>>,
    pub replicas: u32,
    /// It is scaled to zero, suspended or being deleted.
    pub is_idle: bool,
    /// It is a CronJob that counts on `startingDeadlineSeconds`, and lets its runs overlap.
    piles_up: bool,
}

impl PartialEq for App {
    fn eq(&self, other: &Self) -> bool {
        (&self.version, self.is_idle, &self.queue, &self.kueue, &self.controller)
            == (&other.version, other.is_idle, &other.queue, &other.kueue, &other.controller)
            && self.version.1 > 0
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppSpec {
    replicas: Option<u32>,
    #[serde(deserialize_with = "nullable")]
    template: Pod,
    job_template: Option<Specified<JobSpec>>,
    suspend: Option<bool>,
    starting_deadline_seconds: Option<u64>,
    concurrency_policy: Option<String>,
}

impl App {
    pub fn new(Parts { metadata, spec, .. }: &Parts<AppSpec, IgnoredAny>) -> Self {
        let mut template = spec.job_template.as_ref().map_or(&spec.template, |job| &job.spec.template).clone();
        // A pod that names no queue gets that of its nearest owner.
        for key in [names::QUEUE, kueue::QUEUE] {
            let of_job = spec.job_template.as_ref().and_then(|job| job.metadata.labels().get(key));
            of_job.or(metadata.labels().get(key)).inspect(|queue| template.label_unless_set(key, queue));
        }
        let PodSpec { containers, init_containers, resources, resource_claims, node_name, .. } = template.spec;
        template.spec =
            PodSpec { containers, init_containers, resources, resource_claims, node_name, ..PodSpec::default() };
        Self {
            version: (metadata.uid.clone(), metadata.generation),
            template,
            queue: metadata.labels().get(names::QUEUE).cloned(),
            kueue: OwnerLabels::of(metadata.labels()),
            controller: metadata.controller().cloned().map(Box::new),
            replicas: spec.replicas.unwrap_or(1),
            is_idle: spec.replicas == Some(0) || spec.suspend == Some(true) || metadata.deletion_timestamp.is_some(),
            piles_up: spec.starting_deadline_seconds.is_some()
                && matches!(spec.concurrency_policy.as_deref(), None | Some("Allow")),
        }
    }

    pub fn uid(&self) -> &Name {
        &self.version.0
    }

    pub fn pile_up_warning(&self) -> Option<String> {
        let warning = "startingDeadlineSeconds does not cover time in the queue, so waiting runs pile up; \
                       set concurrencyPolicy: Forbid to skip a run while one waits, or Replace to keep only the newest";
        self.piles_up.then(|| warning.into())
    }
}
