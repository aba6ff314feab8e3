//! A real etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback, with simulated kubelets.
//!
//! The API blocks: use it from a plain `#[test]`, and from threads for concurrency. Objects are `serde_json::Value`.
//! Whatever cannot be set up panics, and a panic prints the tail of every log and keeps them in `target/lab-logs/`.
//!
//! ```no_run
//! use lab::{Lab, NodeSpec, Options, Stats, build, build::Edit, json};
//!
//! let lab = Lab::start(Options::new("target/debug/stallgate")); // the control plane alone
//! let node = lab.add_node(NodeSpec::new("a").cpu("8").label("rack", "r1"));
//! lab.install(); // manifests/install.yaml
//! let replica = lab.start_stallgate(&["--poll-interval", "500ms"]); // ready, and the webhooks reach it
//! lab.scenarios(&[("a queue holds its quota", &|| {
//!     lab.enabled_namespace("team");
//!     lab.queue("team", "default", json!({"quota": {"cpu": 2}}));
//!     for name in ["one", "two", "three"] {
//!         lab.api.create(&build::pod("team", name, "1").run_for(0.5)).ok();
//!     }
//!     lab.wait_until("three pods have run", 30, || lab.pods.count("team", |pod| pod.phase == "Succeeded") == 3);
//!     assert_eq!(lab.pods.release_order("team"), ["one", "two", "three"]);
//!     assert_eq!(lab.pods.peak_released_cpu(|pod| pod.namespace == "team"), 2000);
//! })]);
//! node.play(Stats::memory_stall(9.0));
//! let refusal = lab.api.as_user("ann", &["tenants"]).delete("Queue", "team", "default");
//! assert_eq!(refusal.code, 403, "{}", refusal.message());
//! replica.kill();
//! ```
//!
//! | For | See |
//! |---|---|
//! | Starting, restarting, waiting, running `kubectl` and the command line | [`Lab`], [`Options`] |
//! | Requests, as anyone | [`Api`], [`Reply`] |
//! | Pods, Jobs and our kinds; how long a pod runs | [`build`] |
//! | JobSets, RayJobs and the like, and stand-ins for their controllers | [`frameworks`] |
//! | Nodes, and what their kubelets answer | [`NodeSpec`], [`Node`], [`Stats`] |
//! | What happened to every pod, and when | [`Pods`], [`PodEvent`] |
//! | stallgate's processes: signals, metrics, losing the API server | [`Replica`], [`Launch`], [`Relay`] |
//! | Checking a message, or a command's success | [`assert_says`], [`succeed`] |
//! | Checking that JSON output keeps its keys | [`assert_released_keys`] |
//! | Certificates, and talking to stallgate's ports | [`pki`], [`Http`] |

mod api;
pub mod build;
mod checks;
mod control_plane;
mod fixtures;
pub mod frameworks;
mod http;
mod install;
mod kubelet;
mod lab;
mod obstruction;
pub mod pki;
mod pods;
mod process;
pub mod programs;
pub mod readings;
mod relay;
mod released;
mod replica;
mod runner;
mod runtime;
mod service;
mod stats;

pub use serde_json::{Value, json};

pub use self::{
    api::{Api, documents, items, text},
    checks::{assert_says, succeed},
    http::{Http, Reply},
    install::NAMESPACE,
    kubelet::{Node, NodeSpec},
    lab::{Lab, Options, notice, repository},
    pods::{PodEvent, Pods},
    process::Process,
    relay::{Interference, Relay},
    released::{assert_released_keys, missing_keys},
    replica::{Launch, Replica},
    runtime::{block_on, in_parallel},
    stats::Stats,
};
