//! Child processes that cannot outlive their lab, and the directory and ports that they use.

use std::{
    env,
    fs::{self, File},
    net::TcpListener,
    ops::Range,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
};

use crate::{http::loopback, runtime::lock};

/// Its input closes however we end, SIGKILL included. It then kills its process group, which every child has joined.
const JANITOR: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$1"; kill -s KILL 0"#;
/// Under the ephemeral range, where an outgoing connection could take a port before its server binds it.
const PORTS: Range<u16> = 12_000..32_000;
const PORTS_PER_LAB: u16 = 200;

pub(crate) struct Sandbox {
    pub dir: PathBuf,
    janitor: Child,
    children: Mutex<Vec<Process>>,
    ports: Mutex<Range<u16>>,
    _claim: File,
}

#[derive(Clone)]
pub struct Process {
    pub name: String,
    pub pid: u32,
    log: PathBuf,
    child: Arc<Mutex<Child>>,
}

impl Sandbox {
    pub fn new() -> Self {
        // On tmpfs, etcd's fsync costs nothing. A container's /dev/shm may be too small for its log, though.
        let memory = Path::new("/dev/shm");
        let parent = if free_kib(memory) > Some(2 << 20) { memory.into() } else { env::temp_dir() };
        let dir = tempfile::Builder::new().prefix("stallgate-lab-").tempdir_in(parent).expect("a directory").keep();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, "janitor"]).arg(&dir).process_group(0);
        let janitor = janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("sh");
        let (ports, _claim) = claim_ports();
        Self { dir, janitor, children: Mutex::default(), ports: ports.into(), _claim }
    }

    pub fn port(&self) -> u16 {
        lock(&self.ports).find(|port| TcpListener::bind(loopback(*port)).is_ok()).expect("a free port")
    }

    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.dir.join(name);
        fs::write(&path, content).unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path.display().to_string()
    }

    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        let log = self.dir.join(format!("{name}.log"));
        let file = || File::options().create(true).append(true).open(&log).expect("a log file");
        command.stdin(Stdio::null()).stdout(file()).stderr(file()).process_group(self.janitor.id() as i32);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let process = Process { name: name.into(), pid: child.id(), log, child: Arc::new(child.into()) };
        lock(&self.children).push(process.clone());
        process
    }

    pub fn children(&self) -> Vec<Process> {
        lock(&self.children).clone()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.children().iter().rev().for_each(Process::kill);
        // Waiting closes its input first.
        let _ = self.janitor.wait();
    }
}

fn free_kib(dir: &Path) -> Option<u64> {
    let table = Command::new("df").arg("-Pk").arg(dir).output().ok()?.stdout;
    String::from_utf8_lossy(&table).lines().nth(1)?.split_whitespace().nth(3)?.parse().ok()
}

/// A file lock keeps a block of ports from the labs of this and every other process.
fn claim_ports() -> (Range<u16>, File) {
    let claim = |first: u16| {
        let file = File::create(env::temp_dir().join(format!("stallgate-lab-{first}.lock"))).ok()?;
        file.try_lock().ok().map(|()| (first..first + PORTS_PER_LAB, file))
    };
    PORTS.step_by(PORTS_PER_LAB.into()).find_map(claim).expect("a block of ports that no other lab holds")
}

impl Process {
    /// `name` is as for kill(1): `TERM`, `STOP`, `CONT`.
    pub fn signal(&self, name: &str) {
        // Held, so that the pid cannot be reaped and reused meanwhile.
        let mut child = lock(&self.child);
        if matches!(child.try_wait(), Ok(None)) {
            let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.pid.to_string()]).status();
            assert!(sent.is_ok_and(|status| status.success()), "cannot send {name} to {}", self.name);
        }
    }

    /// SIGKILL. Returns when it has ended.
    pub fn kill(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().ok().flatten()
    }

    /// Its standard output and error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// A figure from `/proc/PID/status`, such as `VmHWM`, in KiB.
    pub fn memory_kib(&self, field: &str) -> Option<u64> {
        crate::readings::memory_kib(self.pid, field)
    }

    pub(crate) fn tail(&self, lines: usize) -> String {
        let log = self.log();
        let mut last: Vec<String> =
            log.lines().rev().take(lines).map(|line| line.chars().take(400).collect()).collect();
        last.reverse();
        let state = self.exit_status().map_or("running".into(), |status| status.to_string());
        format!("--- {} ({state})\n{}\n", self.name, last.join("\n"))
    }
}
