//! What the headers of a CSV trace mean.

use crate::resources::amounts::Key;

#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    Name,
    Submit,
    Run,
    Limit,
    User,
    Queue,
    Priority,
    Resource(Key),
}

impl Column {
    /// Case, spaces and punctuation do not matter. Seconds are the only unit that a header may state.
    pub fn from_header(header: &str) -> Option<Self> {
        let lower = header.to_lowercase();
        let is_resource_name = lower.split_once('/').is_some_and(|(domain, _)| domain.contains('.'));
        if is_resource_name && !lower.contains(' ') {
            return Some(Self::Resource(Key::from(&*lower)));
        }
        let mut words: Vec<_> = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        words.pop_if(|last| ["s", "sec", "secs", "seconds"].contains(last));
        Some(match &*words.concat() {
            "name" | "job" | "id" | "jobid" | "jobname" | "jobnumber" | "number" => Self::Name,
            "submit" | "submitted" | "submittime" | "submittedat" | "submissiontime" | "arrival" | "arrivaltime" => {
                Self::Submit
            }
            "run" | "runtime" | "duration" | "elapsed" | "elapsedraw" => Self::Run,
            "limit" | "timelimit" | "requestedtime" | "deadline" | "activedeadlineseconds" => Self::Limit,
            "user" | "username" | "userid" | "owner" => Self::User,
            "queue" | "queuename" | "jobqueue" => Self::Queue,
            "priority" => Self::Priority,
            "cpu" | "cpus" | "ncpus" | "reqcpus" | "vcpu" | "vcpus" | "cores" | "procs" | "processors" => {
                Self::Resource(Key::Cpu)
            }
            "memory" | "mem" | "reqmem" | "ram" => Self::Resource(Key::Memory),
            "gpu" | "gpus" | "ngpus" => Self::Resource(Key::from("nvidia.com/gpu")),
            "ephemeralstorage" => Self::Resource(Key::from("ephemeral-storage")),
            _ => return None,
        })
    }
}
