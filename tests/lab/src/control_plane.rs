//! How the four programs are configured and started.

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::{
    Api, Http, Options, Process,
    pki::{self, Authority, Pair},
    process::Sandbox,
    programs,
};

const WORKLOAD_GATES: [&str; 5] = [
    "GenericWorkload",
    "GangScheduling",
    "TopologyAwareWorkloadScheduling",
    "DRAWorkloadResourceClaims",
    "WorkloadAwarePreemption",
];
/// Not the node lifecycle controller: simulated kubelets send no heartbeats.
const CONTROLLERS: &str = "job,cronjob,deployment,replicaset,daemonset,statefulset,ttl-after-finished,disruption,\
    garbagecollector,namespace,serviceaccount,resourcequota,clusterrole-aggregation,resourceclaim-controller";
/// At their default rate limits, the scheduler and the controllers are what a benchmark would measure.
const QPS: u32 = 2000;
/// Users with a static token, and their groups.
const USERS: [(&str, &str); 4] = [
    ("admin", "system:masters"),
    ("lab:kubelet", "system:masters"),
    ("system:kube-scheduler", "system:authenticated"),
    ("system:kube-controller-manager", "system:authenticated"),
];

pub(crate) struct ControlPlane {
    pub sandbox: Sandbox,
    pub authority: Authority,
    /// For 127.0.0.1, from `authority`.
    pub serving: Pair,
    pub admin: Api,
    pub minor: u32,
    pub workloads: bool,
    secret: String,
    etcd_url: String,
    options: Options,
}

impl ControlPlane {
    pub fn start(options: Options) -> Self {
        let minor = programs::minor_version();
        let (sandbox, authority) = (Sandbox::new(), Authority::new("lab"));
        let serving = authority.issue(&["127.0.0.1", "localhost"]);
        let key = || KeyPair::generate().expect("a key");
        let secret = key().public_key_raw().iter().take(24).map(|byte| format!("{byte:02x}")).collect();
        let http = Http::new(sandbox.port(), Some(pki::client_config(&authority.pem, None)));
        let admin = Api::new(http, &format!("admin-{secret}"));
        let etcd_url = format!("http://127.0.0.1:{}", sandbox.port());
        let workloads = minor >= 36 && options.workloads;
        let plane = Self { sandbox, authority, serving, admin, minor, workloads, secret, etcd_url, options };

        let signer = key();
        let tokens = USERS.map(|(user, group)| format!("{},{user},{user},{group}\n", plane.token(user)));
        for (name, content) in [
            ("ca.crt", &plane.authority.pem),
            ("server.crt", &plane.serving.cert),
            ("server.key", &plane.serving.key),
            ("accounts.key", &signer.serialize_pem()),
            ("accounts.pub", &signer.public_key_pem()),
            ("tokens.csv", &tokens.concat()),
        ] {
            plane.sandbox.write(name, content);
        }
        plane.start_etcd();
        plane.start_api_server();
        plane.start_scheduler(json!({}));
        plane.start_controller_manager();
        plane
    }

    pub fn token(&self, user: &str) -> String {
        format!("{user}-{}", self.secret)
    }

    pub fn kubeconfig(&self, name: &str, port: u16, token: &str) -> String {
        let config = pki::kubeconfig(port, &self.authority.pem, token);
        self.sandbox.write(&format!("{name}.kubeconfig"), &config.to_string())
    }

    fn kubeconfig_of(&self, program: &str) -> String {
        self.kubeconfig(program, self.admin.http.port, &self.token(&format!("system:{program}")))
    }

    fn run(&self, program: &str, flags: &str, more: &[String]) -> Process {
        let mut command = Command::new(programs::require(program));
        command.current_dir(&self.sandbox.dir).args(flags.split_whitespace()).args(more);
        // Trades memory for CPU, and lets etcd 3.4 start on Arm.
        command.env("GOGC", "300").env("ETCD_UNSUPPORTED_ARCH", "arm64");
        if self.workloads && program != "etcd" {
            let gates = WORKLOAD_GATES.map(|gate| format!("{gate}=true")).join(",");
            command.arg(format!("--feature-gates={gates},WorkloadWithJob={}", self.options.workload_with_job));
        }
        self.sandbox.spawn(program, &mut command)
    }

    fn start_etcd(&self) {
        let (client, peer) = (&self.etcd_url, format!("http://127.0.0.1:{}", self.sandbox.port()));
        let flags = format!(
            "--data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client} --listen-peer-urls={peer}
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} --logger=zap --log-level=error
             --experimental-watch-progress-notify-interval=5s"
        );
        self.run("etcd", &flags, &[]);
    }

    pub fn start_api_server(&self) {
        let mut flags = format!(
            "--etcd-servers={} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --cert-dir=.
             --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt
             --token-auth-file=tokens.csv --authorization-mode=Node,RBAC
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.pub
             --service-account-signing-key-file=accounts.key --kubelet-preferred-address-types=InternalIP
             --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement --profiling=false",
            self.etcd_url, self.admin.http.port
        );
        if self.workloads {
            let version = if self.minor == 36 { "v1alpha2" } else { "v1beta1" };
            flags += &format!(" --runtime-config=scheduling.k8s.io/{version}=true");
        }
        if self.options.mutating_policies && self.minor < 36 {
            flags += " --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true";
        }
        let server = self.run("kube-apiserver", &flags, &self.options.api_server_flags);
        self.await_path(&server, "/readyz");
    }

    /// `config` is a KubeSchedulerConfiguration, or part of one.
    pub fn start_scheduler(&self, mut config: Value) {
        config["apiVersion"] = json!("kubescheduler.config.k8s.io/v1");
        config["kind"] = json!("KubeSchedulerConfiguration");
        config["leaderElection"] = json!({"leaderElect": false});
        config["clientConnection"] =
            json!({"kubeconfig": self.kubeconfig_of("kube-scheduler"), "qps": QPS, "burst": QPS});
        self.sandbox.write("scheduler.json", &config.to_string());
        self.run("kube-scheduler", "--config=scheduler.json --secure-port=0", &[]);
    }

    fn start_controller_manager(&self) {
        let mut controllers = vec![CONTROLLERS];
        controllers.extend(self.workloads.then_some("podgroup-protection-controller"));
        let flags = format!(
            "--controllers={} --use-service-account-credentials --leader-elect=false --secure-port=0
             --kube-api-qps={QPS} --kube-api-burst={QPS}",
            controllers.join(",")
        );
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig_of("kube-controller-manager"));
        let manager = self.run("kube-controller-manager", &flags, &[kubeconfig]);
        self.await_path(&manager, "/api/v1/namespaces/default/serviceaccounts/default");
    }

    fn await_path(&self, process: &Process, path: &str) {
        let deadline = Instant::now() + Duration::from_secs(180);
        loop {
            let reply = self.admin.call("GET", path, "application/json", &Value::Null);
            if reply.is_ok() {
                return;
            }
            if process.exit_status().is_some() || Instant::now() > deadline {
                let tails: String = self.sandbox.children().iter().map(|child| child.tail(15)).collect();
                panic!("{} did not start: {path} gave {reply}\n{tails}", process.name);
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}
