//! What `why` and `release` are about, written as kubectl would take it.

use std::fmt;

use anyhow::bail;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// pod/NAME, job/NAME, podgroup/NAME or gang/NAME; for why, also node/NAME. A bare name is a pod
    #[arg(value_name = "KIND/NAME")]
    what: String,
    /// The name, if the kind stands alone before it
    name: Option<String>,
}

pub enum Target {
    Pod(String),
    Job(String),
    PodGroup(String),
    /// By the label `stallgate.dev/gang`.
    Gang(String),
    Node(String),
}

impl Args {
    pub fn target(&self) -> anyhow::Result<Target> {
        let (kind, name) = match &self.name {
            Some(name) => (&*self.what, &**name),
            None => self.what.split_once('/').unwrap_or(("pod", &self.what)),
        };
        // `kubectl get -o name` prints job.batch/NAME.
        let make = match kind.split('.').next().unwrap_or_default().to_lowercase().trim_end_matches('s') {
            _ if name.is_empty() || kind.contains('/') => bail!("give one object, such as job/train"),
            "pod" | "po" => Target::Pod,
            "job" => Target::Job,
            "podgroup" => Target::PodGroup,
            "gang" => Target::Gang,
            "node" | "no" => Target::Node,
            _ => bail!("the kind must be pod, job, podgroup, gang or node; for a {kind}, name one of its pods"),
        };
        Ok(make(name.to_owned()))
    }
}

impl Target {
    fn parts(&self) -> (&str, &str) {
        match self {
            Self::Pod(name) => ("pod", name),
            Self::Job(name) => ("job", name),
            Self::PodGroup(name) => ("podgroup", name),
            Self::Gang(name) => ("gang", name),
            Self::Node(name) => ("node", name),
        }
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.parts().0, self.name())
    }
}
