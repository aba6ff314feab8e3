//! Nodes, controllers and a clock in memory, around the leader's own engine.
//!
//! ```text
//!            controllers, kube-scheduler, kubelets
//!                           |  ^
//!                           v  |
//! webhooks <-- new objects -- Cluster -- changes --> Leader (the engine)
//!                              ^                       |
//!                              +------- requests ------+
//! ```
//!
//! [`Cluster`] and [`Leader`] never call each other. [`run`] joins them with no delay and no loss. The tests' histories
//! join them over a network that fails.

mod api_server;
mod bare_pods;
mod budgets;
mod claims;
mod cluster;
mod existing;
mod jobs;
mod json;
mod kube_scheduler;
mod kubelet;
mod leader;
mod load;
mod manifests;
mod pods;
mod recording;
mod replicas;
mod report;
mod run;
pub mod scenario;
mod webhooks;
mod workloads;

pub use self::{
    cluster::{Change, Cluster},
    leader::Leader,
    run::run,
    scenario::{Error, JobRun, Outcome, Scenario, TraceJob},
    workloads::WorkloadKey,
};
pub(crate) use self::{recording::Recording, run::record};
pub use crate::{
    api::{failure::Failure, kind::Kind, meta::Id, time::Moment},
    engine::request::{Answer, Request, RequestId},
};
