//! One lab: its options, its life, and waiting on it.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use crate::{
    Api, Node, Pods, Process, Relay,
    control_plane::ControlPlane,
    pki::Authority,
    programs,
    runner::Runner,
    runtime::{Task, lock},
    service::Service,
};

#[derive(Clone)]
pub struct Options {
    /// The stallgate binary.
    pub binary: PathBuf,
    /// From 1.36, serve Workload and PodGroup and turn their feature gates on. True by default.
    pub workloads: bool,
    /// With `workloads`, let the Job controller make PodGroups of its own. True by default.
    pub workload_with_job: bool,
    /// Serve MutatingAdmissionPolicy before 1.36 too, in its beta.
    pub mutating_policies: bool,
    pub api_server_flags: Vec<String>,
}

impl Options {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: std::path::absolute(binary.into()).expect("the path of the stallgate binary"),
            workloads: true,
            workload_with_job: true,
            mutating_policies: false,
            api_server_flags: Vec::new(),
        }
    }
}

/// Everything that it started ends when it is dropped, or when this process dies.
pub struct Lab {
    /// The cluster's administrator.
    pub api: Api,
    pub pods: Pods,
    pub(crate) binary: PathBuf,
    pub(crate) service: Service,
    pub(crate) nodes: Arc<Mutex<Vec<Node>>>,
    /// Servers that are reached through handles, which may outlive the lab.
    pub(crate) tasks: Mutex<Vec<Task>>,
    pub(crate) plane: ControlPlane,
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the lab is in tests/lab")
}

/// Writes past the test harness's capture, for what must be seen in a passing run: a skip, or a measurement.
pub fn notice(text: &str) {
    let _ = writeln!(std::io::stderr(), "lab: {text}");
}

impl Lab {
    /// The control plane, with no nodes and nothing of stallgate.
    pub fn start(options: Options) -> Self {
        let binary = options.binary.clone();
        let plane = ControlPlane::start(options);
        let kubelet = plane.admin.with_token(&plane.token("lab:kubelet"));
        let pods = Pods::default();
        let watch = Task::spawn(pods.clone().follow(kubelet.clone(), Runner::new(kubelet)));
        let (api, service) = (plane.admin.clone(), Service::start());
        Self { api, pods, binary, service, nodes: Arc::default(), tasks: vec![watch].into(), plane }
    }

    /// The `N` of the control plane's version `1.N`.
    pub fn minor_version(&self) -> u32 {
        self.plane.minor
    }

    /// Whether Workload and PodGroup are served.
    pub fn has_workloads(&self) -> bool {
        self.plane.workloads
    }

    /// The same, for a check that needs them. If they are not served, says that `what` is skipped.
    pub fn has_workloads_for(&self, what: &str) -> bool {
        if !self.has_workloads() {
            notice(&format!("SKIPPED {what}: this Kubernetes 1.{} serves no PodGroups", self.minor_version()));
        }
        self.has_workloads()
    }

    /// The cluster's CA.
    pub fn authority(&self) -> &Authority {
        &self.plane.authority
    }

    /// A directory that goes with the lab.
    pub fn dir(&self) -> &Path {
        &self.plane.sandbox.dir
    }

    /// Writes a file into [`Lab::dir`], and gives its path.
    pub fn write(&self, name: &str, content: &str) -> String {
        self.plane.sandbox.write(name, content)
    }

    /// A free loopback port that no other lab will take.
    pub fn port(&self) -> u16 {
        self.plane.sandbox.port()
    }

    /// Starts any program, to end with the lab. Its output goes to a log called `name`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        self.plane.sandbox.spawn(name, command)
    }

    /// The latest process of that name, such as `kube-apiserver`.
    pub fn process(&self, name: &str) -> Process {
        let latest = self.plane.sandbox.children().into_iter().rfind(|child| child.name == name);
        latest.unwrap_or_else(|| panic!("the lab has started no {name}"))
    }

    /// Kills the API server, and returns when a new one is ready on the same port.
    pub fn restart_api_server(&self) {
        self.process("kube-apiserver").kill();
        self.plane.start_api_server();
    }

    /// The path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> String {
        let path = self.dir().join("admin.kubeconfig");
        // Written once: a reader must never meet it half rewritten.
        let _turn = lock(&self.tasks);
        match path.exists() {
            true => path.display().to_string(),
            false => self.kubeconfig_with("admin", &self.plane.token("admin")),
        }
    }

    /// The same through a [`Relay`], for what reads a kubelet through `nodes/proxy`, as `stallgate nodes` does.
    pub fn relayed_kubeconfig(&self) -> String {
        self.relay_for_admin().1
    }

    /// Such a kubeconfig's path, with its relay.
    pub fn relay_for_admin(&self) -> (Relay, String) {
        let (relay, port) = Relay::start(self);
        (relay, self.plane.kubeconfig(&format!("admin-{port}"), port, &self.plane.token("admin")))
    }

    /// Writes a kubeconfig that holds `token`, and gives its path.
    pub fn kubeconfig_with(&self, name: &str, token: &str) -> String {
        self.plane.kubeconfig(name, self.api.http.port, token)
    }

    /// `program`, with the administrator's `KUBECONFIG`.
    pub fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(args).env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.dir().join("cache"));
        command
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        self.command(programs::require("kubectl"), args)
    }

    /// stallgate's command line.
    pub fn cli(&self, args: &[&str]) -> Command {
        self.command(&self.binary, args)
    }

    /// Polls until `probe` gives a value. Panics after `seconds`, naming `what`.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, seconds: u64, mut probe: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let mut pause = Duration::from_millis(10);
        loop {
            let late = Instant::now() > deadline;
            if let Some(found) = probe() {
                return found;
            }
            assert!(!late, "waited {seconds} s in vain for this: {what}");
            thread::sleep(pause);
            pause = (pause * 3 / 2).min(Duration::from_millis(200));
        }
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, seconds: u64, mut holds: impl FnMut() -> bool) {
        self.wait_for(what, seconds, || holds().then_some(()));
    }

    /// Panics if `holds` is false at any time in the next `seconds`.
    #[track_caller]
    pub fn assert_stays(&self, what: &str, seconds: u64, mut holds: impl FnMut() -> bool) {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(seconds) {
            assert!(holds(), "after {:.1?}, this was not so: {what}", start.elapsed());
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Runs `work`, while another thread calls `step` again and again, with `pause` between. Gives the number of steps.
    pub fn meanwhile(&self, pause: Duration, step: impl Fn(usize) + Sync, work: impl FnOnce()) -> usize {
        let (running, stopped) = mpsc::channel::<()>();
        let step = &step;
        thread::scope(|scope| {
            let going = move |_: &usize| stopped.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout);
            let steps = scope.spawn(move || (0..).take_while(going).inspect(|turn| step(*turn)).count());
            // Moved in, so that a panic in `work` drops it too.
            let running = running;
            work();
            drop(running);
            steps.join().expect("every step in the background succeeds")
        })
    }

    /// Runs them all at once, each on a thread of its name, and then fails with the names of those that failed.
    #[track_caller]
    pub fn scenarios(&self, scenarios: &[(&str, &(dyn Fn() + Sync))]) {
        let failed: Vec<_> = thread::scope(|scope| {
            let start = |name: &str| thread::Builder::new().name(name.into());
            let running: Vec<_> = scenarios
                .iter()
                .map(|(name, run)| (name, start(name).spawn_scoped(scope, run).expect("a thread")))
                .collect();
            running.into_iter().filter_map(|(name, thread)| thread.join().is_err().then_some(name)).collect()
        });
        assert!(failed.is_empty(), "these scenarios failed: {failed:#?}");
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let test = thread::current().name().unwrap_or("lab").replace("::", "-");
        let kept = repository().join("target/lab-logs").join(test);
        let _ = fs::remove_dir_all(&kept);
        let _ = fs::create_dir_all(&kept);
        for child in self.plane.sandbox.children() {
            let ours = child.name != "etcd" && !child.name.starts_with("kube-");
            eprint!("{}", child.tail(if ours { 20 } else { 3 }));
            let _ = fs::write(kept.join(format!("{}.log", child.name)), child.log());
        }
        let pods = self.pods.events().iter().map(|event| format!("{event:?}\n")).collect::<String>();
        let _ = fs::write(kept.join("pods.log"), pods);
        eprintln!("--- the whole logs, and the pod stream, are in {}", kept.display());
    }
}
