//! The frameworks' files in `manifests/examples`.

use lab::{Lab, PodEvent};

use crate::{
    defaults::examples::apply,
    team::{Team, running, waiting},
};

fn gang(pod: &PodEvent) -> Option<&str> {
    pod.label("stallgate.dev/gang")
}

/// Waits until so many pods run, which must be of one gang.
#[track_caller]
fn runs_one_gang(team: Team, size: usize) -> Vec<PodEvent> {
    let pods = team.has(size, running);
    assert!(pods.iter().all(|pod| gang(pod).is_some() && gang(pod) == gang(&pods[0])), "{pods:?}");
    pods
}

pub fn job_set(lab: &Lab) {
    runs_one_gang(apply(lab, "jobset", "simulation"), 4);
}

pub fn leader_worker_set(lab: &Lab) {
    let team = apply(lab, "leaderworkerset", "serving");
    let first = runs_one_gang(team, 2);
    for pod in team.has(2, waiting) {
        team.waits(&pod.name, "Quota");
        assert_ne!(gang(&pod), gang(&first[0]));
    }
    assert_eq!(team.peak(), 2.0);
}

pub fn pytorch_job(lab: &Lab) {
    let team = apply(lab, "pytorchjob", "vision");
    runs_one_gang(team, 4);
    team.waits(&team.has(1, waiting)[0].name, "Quota");
}

pub fn mpi_job(lab: &Lab) {
    let team = apply(lab, "mpijob", "physics");
    team.finish(&runs_one_gang(team, 3)[0].name);
    team.charged("cpu", "0");
}

pub fn train_job(lab: &Lab) {
    runs_one_gang(apply(lab, "trainjob", "language"), 3);
}

pub fn ray_job(lab: &Lab) {
    let team = apply(lab, "rayjob", "tuning");
    team.has(3, |pod| !pod.gated && pod.label("ray.io/cluster").is_some());
    team.hold(&team.pod("as-large-as-the-rest", "1"), "Quota");
    runs_one_gang(team, 4);
}

pub fn workflow(lab: &Lab) {
    let team = apply(lab, "argo-workflow", "pipelines");
    let (first, second) = (team.has(1, running).remove(0), team.has(1, waiting).remove(0));
    assert_eq!(second.label("stallgate.dev/queue"), Some("steps"));
    team.finish(&first.name);
    team.runs(&second.name);
}
