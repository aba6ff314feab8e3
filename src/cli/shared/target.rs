//! What a command is about, written as kubectl would take it.

use std::fmt;

use anyhow::{Context, bail};

use crate::{
    api::kind::Kind,
    frameworks::{self, Framework},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The kind is pod, job, cronjob, deployment, statefulset, podgroup, gang, or a framework's, such as jobset or rayjob; for why, also node. A bare name is a pod
    #[arg(value_name = "KIND/NAME")]
    what: String,
    /// The name, if the kind stands alone before it
    name: Option<String>,
}

/// For a command that takes only a node.
#[derive(clap::Args)]
#[group(skip)]
pub struct NodeArgs {
    /// node/NAME. A bare name is a node
    #[arg(value_name = "node/NAME")]
    what: String,
    /// The name, if the word node stands alone before it
    name: Option<String>,
}

pub enum Target {
    Pod(String),
    Job(String),
    CronJob(String),
    Deployment(String),
    StatefulSet(String),
    PodGroup(String),
    /// By the label `stallgate.dev/gang`.
    Gang(String),
    Node(String),
    Framework(&'static Framework, String),
}

fn kind_and_name<'a>(what: &'a str, name: Option<&'a str>, bare_kind: &'a str) -> (&'a str, &'a str) {
    name.map_or_else(|| what.split_once('/').unwrap_or((bare_kind, what)), |name| (what, name))
}

fn framework_called(singular: &str, written: &str) -> anyhow::Result<&'static Framework> {
    let kind = match singular {
        "lw" => "leaderworkerset",
        "wf" => "workflow",
        kind => kind,
    };
    frameworks::kinds().find(|framework| framework.kind.eq_ignore_ascii_case(kind)).with_context(|| {
        let others: Vec<_> = frameworks::kinds().map(|framework| framework.kind.to_lowercase()).collect();
        format!(
            "the kind must be pod, job, cronjob, deployment, statefulset, podgroup, gang, {} or node; \
             for a {written}, name one of its pods",
            others.join(", ")
        )
    })
}

impl NodeArgs {
    pub fn name(&self) -> anyhow::Result<&str> {
        let (kind, name) = kind_and_name(&self.what, self.name.as_deref(), "node");
        match Target::new(kind, name) {
            Ok(Target::Node(_)) => Ok(name),
            _ => bail!("give one node, such as node/n1"),
        }
    }
}

impl Args {
    /// `what` is `KIND/NAME`.
    pub fn new(what: &str) -> Self {
        Self { what: what.into(), name: None }
    }

    pub fn target(&self) -> anyhow::Result<Target> {
        let (kind, name) = kind_and_name(&self.what, self.name.as_deref(), "pod");
        Target::new(kind, name)
    }
}

impl Target {
    fn new(kind: &str, name: &str) -> anyhow::Result<Self> {
        // `kubectl get -o name` prints job.batch/NAME.
        let word = kind.split('.').next().unwrap_or_default().to_lowercase();
        let make = match word.trim_end_matches('s') {
            _ if name.is_empty() || kind.contains('/') => bail!("give one object, such as job/train"),
            "pod" | "po" => Target::Pod,
            "job" => Target::Job,
            "cronjob" | "cj" => Target::CronJob,
            "deployment" | "deploy" => Target::Deployment,
            // `sts` has lost its last letter.
            "statefulset" | "st" => Target::StatefulSet,
            "podgroup" => Target::PodGroup,
            "gang" => Target::Gang,
            "node" | "no" => Target::Node,
            singular => return Ok(Self::Framework(framework_called(singular, kind)?, name.to_owned())),
        };
        Ok(make(name.to_owned()))
    }

    fn parts(&self) -> (&str, &str) {
        match self {
            Self::Pod(name) => ("pod", name),
            Self::Job(name) => ("job", name),
            Self::CronJob(name) => ("cronjob", name),
            Self::Deployment(name) => ("deployment", name),
            Self::StatefulSet(name) => ("statefulset", name),
            Self::PodGroup(name) => ("podgroup", name),
            Self::Gang(name) => ("gang", name),
            Self::Node(name) => ("node", name),
            Self::Framework(framework, name) => (framework.kind, name),
        }
    }

    /// Its kind, if it makes pods or Jobs from a template for as long as it exists.
    pub fn app_kind(&self) -> Option<Kind> {
        match self {
            Self::CronJob(_) => Some(Kind::CronJob),
            Self::Deployment(_) => Some(Kind::Deployment),
            Self::StatefulSet(_) => Some(Kind::StatefulSet),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.parts().0.to_lowercase(), self.name())
    }
}
