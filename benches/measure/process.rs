//! Starts servers that need no lab, and reads what any process costs from `/proc`.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// `USER_HZ`, which Linux fixes for `/proc` whatever the kernel's own tick.
const TICKS_A_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub struct Meter(pub u32);

impl Meter {
    /// User and system seconds of all threads, ended ones included.
    pub fn cpu(self) -> Result<f64> {
        let path = format!("/proc/{}/stat", self.0);
        let stat =
            fs::read_to_string(&path).with_context(|| format!("cannot read {path}; the benchmarks need Linux"))?;
        // The command's name may hold spaces. utime and stime are the 12th and 13th fields after it.
        let fields = stat.rsplit_once(')').context("unreadable stat")?.1.split_whitespace();
        let ticks: f64 = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
        Ok(ticks / TICKS_A_SECOND)
    }

    /// The most bytes that were ever resident, the program's own pages included.
    pub fn peak_memory(self) -> Result<f64> {
        self.bytes("VmHWM")
    }

    pub fn memory(self) -> Result<f64> {
        self.bytes("VmRSS")
    }

    fn bytes(self, field: &str) -> Result<f64> {
        Ok(lab::readings::memory_kib(self.0, field).context("the process has ended")? as f64 * 1024.0)
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let output = File::options().append(true).open(log.path())?;
        let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot start {:?}", command.get_program()))?, log })
    }

    pub fn meter(&self) -> Meter {
        Meter(self.child.id())
    }

    /// Like [`until`], but fails at once if the process ends, and shows the end of its log.
    pub fn until(&mut self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        let outcome = until(what, || match self.child.try_wait()? {
            Some(status) => bail!("the process ended with {status} while waiting for {what}"),
            None => holds(),
        });
        outcome.with_context(|| {
            let log = fs::read_to_string(self.log.path()).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            format!("the log ends:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"))
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Asks less often as time passes, so that a short wait is timed to 2% and a long one costs little.
pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    const PATIENCE: Duration = Duration::from_secs(600);
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > PATIENCE {
            bail!("waited {PATIENCE:?} for {what}");
        }
        sleep((start.elapsed() / 50).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
    Ok(())
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
