//! Scheduling with time: backfill, forecasts, usage, budgets and fair share.

mod backfill;
mod forecasts;
mod shares;
mod usage;

use serde_json::{Value, json};

use crate::fixture::*;

fn limited(name: &str, cpus: u32, seconds: u32) -> Value {
    pod(name, cpus).spec(json!({"activeDeadlineSeconds": seconds}))
}

fn by(user: &str, pod: Value) -> Value {
    pod.labelled(json!({"user": user}))
}

/// A queue of 4 CPUs whose head reserves at once.
fn strict(more: Value) -> Cluster {
    Cluster::new(json!({"quota": {"cpu": 4}, "overtakeFor": "0s"}).with(more))
}

impl Cluster {
    /// Runs a pod alone for so long.
    pub fn teach(&mut self, pod: Value, seconds: u64) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        self.start(pod, "n");
        self.wait(seconds);
        self.end(&name, "Succeeded");
        self.delete("Pod", &name);
    }

    /// Stores the statuses that are due, and says how many those were.
    pub fn report(&mut self) -> usize {
        let writes = self.core.reports(self.now);
        for write in &writes {
            for (kind, plural) in [("Queue", "/queues/"), ("Pool", "/pools/")] {
                if let Some((_, path)) = write["path"].as_str().unwrap().split_once(plural) {
                    self.edit(kind, path.trim_end_matches("/status"), write["body"].clone());
                }
            }
        }
        writes.len()
    }

    /// Once the pause between two writes has passed.
    pub fn status(&mut self, queue: &str) -> Value {
        self.wait(5);
        self.report();
        self.get("Queue", queue)["status"].take()
    }
}
