//! stallgate's own processes: the real binary, with its ServiceAccount's token.

use std::{
    ops::Deref,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::json;

use crate::{Http, Lab, NAMESPACE, Process, Relay, api::items, build, runtime::lock};

/// How to start a replica.
#[derive(Clone, Default)]
pub struct Launch {
    /// Flags of `serve`, beside the two listen addresses.
    pub flags: Vec<String>,
    /// Reach the API server through a [`Relay`], which costs a hop.
    pub relayed: bool,
    /// Another binary than the lab's.
    pub binary: Option<PathBuf>,
    /// A limit on open files that it cannot raise. It needs `prlimit`, of util-linux.
    pub open_files: Option<u32>,
}

impl Launch {
    pub fn new(flags: &[&str]) -> Self {
        Self { flags: flags.iter().map(|flag| flag.to_string()).collect(), ..Self::default() }
    }

    pub fn relayed(self) -> Self {
        Self { relayed: true, ..self }
    }
}

/// Also a [`Process`]: `pid`, `log()`, `kill()`, `exit_status()`, `memory_kib("VmHWM")`.
#[derive(Clone)]
pub struct Replica {
    process: Process,
    /// The TLS port.
    pub port: u16,
    /// A client of `/healthz`, `/readyz` and `/metrics`.
    pub status: Http,
    pub(crate) ready: Arc<AtomicBool>,
    relay: Option<Relay>,
}

impl Deref for Replica {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Replica {
    /// Whether the Service sends it new connections.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed) && self.exit_status().is_none()
    }

    pub fn is_leader(&self) -> bool {
        self.is_ready() && self.metric("stallgate_leader", &[]) == 1.0
    }

    /// SIGTERM. [`Lab::stop`] also waits.
    pub fn terminate(&self) {
        self.signal("TERM");
    }

    /// SIGSTOP.
    pub fn freeze(&self) {
        self.signal("STOP");
        self.ready.store(false, Ordering::Relaxed);
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    pub fn relay(&self) -> &Relay {
        self.relay.as_ref().expect("the replica was launched with Launch::relayed")
    }

    /// The text of `/metrics`.
    pub fn metrics(&self) -> String {
        self.status.get("/metrics").message()
    }

    /// The sum of the series called `name` that have all of `labels`. 0 if there are none.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let has_all = |written: &str| labels.iter().all(|(key, value)| written.contains(&format!("{key}=\"{value}\"")));
        crate::readings::metric(&self.metrics(), name, has_all)
    }
}

impl Lab {
    /// Starts a replica, and returns when it is ready, the webhooks reach stallgate, and there is a leader.
    pub fn start_stallgate(&self, flags: &[&str]) -> Replica {
        self.launch(&Launch::new(flags))
    }

    /// [`Lab::start_stallgate`], with more choices.
    pub fn launch(&self, launch: &Launch) -> Replica {
        let replica = self.spawn_replica(launch);
        self.wait_until_ready(&replica);
        self.wait_for_webhooks();
        self.leader();
        replica
    }

    /// Starts a replica and waits for nothing.
    pub fn spawn_replica(&self, launch: &Launch) -> Replica {
        let (port, status) = (self.port(), self.port());
        let name = format!("stallgate-{port}");
        let (relay, relay_port) = launch.relayed.then(|| Relay::start(self)).unzip();
        let token = self.token(NAMESPACE, "stallgate");
        let kubeconfig = self.plane.kubeconfig(&name, relay_port.unwrap_or(self.api.http.port), &token);
        let binary = launch.binary.as_ref().unwrap_or(&self.binary);
        let mut command = Command::new(binary);
        if let Some(most) = launch.open_files {
            command = Command::new("prlimit");
            command.arg(format!("--nofile={most}")).arg(binary);
        }
        command.current_dir(self.dir()).env("KUBECONFIG", kubeconfig).arg("serve");
        command.args([format!("--listen=127.0.0.1:{port}"), format!("--metrics-listen=127.0.0.1:{status}")]);
        let process = self.spawn(&name, command.args(&launch.flags));
        let replica = Replica { process, port, status: Http::new(status, None), ready: Arc::default(), relay };
        let probe = self.service.add(replica.clone());
        lock(&self.tasks).push(probe);
        replica
    }

    #[track_caller]
    pub fn wait_until_ready(&self, replica: &Replica) {
        self.wait_until(&format!("{} is ready", replica.name), 60, || {
            assert!(replica.exit_status().is_none(), "{} has exited", replica.name);
            replica.is_ready()
        });
    }

    /// Waits until the API server has loaded both webhook configurations, with a CA that verifies stallgate.
    pub fn wait_for_webhooks(&self) {
        const PROBE: &str = "lab-probe";
        self.enabled_namespace(PROBE);
        let pod = build::pod(PROBE, "probe", "1m");
        let has_validated = || {
            let mut ready = self.replicas().into_iter().filter(Replica::is_ready);
            let validated = |line: &str| line.starts_with("stallgate_reviews_total") && line.contains("validate");
            ready.any(|replica| replica.metrics().lines().any(validated))
        };
        let mut last = String::new();
        self.wait_until("both webhooks answer", 60, || {
            let reply = self.api.dry_run().create(&pod);
            if !reply.is_ok() && last != reply.message() {
                last = reply.message();
                eprintln!("waiting for the webhooks: {reply}");
            }
            !items(&reply.body["spec"]["schedulingGates"]).is_empty() && has_validated()
        });
        self.api.patch("Namespace", "", PROBE, &json!({"metadata": {"labels": {"stallgate.dev/enabled": null}}})).ok();
    }

    /// SIGTERM, and a wait for it to exit with status 0.
    #[track_caller]
    pub fn stop(&self, replica: &Replica) {
        replica.terminate();
        let status = self.wait_for(&format!("{} exits", replica.name), 60, || replica.exit_status());
        assert!(status.success(), "{} ended with {status}", replica.name);
    }

    /// Those that have not exited.
    pub fn replicas(&self) -> Vec<Replica> {
        lock(&self.service.replicas).iter().filter(|replica| replica.exit_status().is_none()).cloned().collect()
    }

    /// Waits for a ready replica that says it leads.
    #[track_caller]
    pub fn leader(&self) -> Replica {
        self.wait_for("a replica leads", 60, || self.replicas().into_iter().find(Replica::is_leader))
    }
}
