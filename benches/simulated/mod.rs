//! A cluster of Kubernetes' largest size, which no control plane on a small machine can carry.
//!
//! The real binary talks over TLS to an API server and kubelets that run in the benchmark's process.

mod api;
mod churn;
mod kubelets;
mod objects;

use std::{
    fs,
    process::Command,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use lab::Http;
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};

use self::api::Api;
pub use self::{
    kubelets::Kubelets,
    objects::{PODS_A_NODE, Size, node_name},
};
use crate::measure::{
    load::Endpoint,
    process::{Process, free_address},
    tls::{self, Certificates},
};

/// stallgate, leading a simulated cluster.
pub struct Cluster {
    pub stallgate: Process,
    pub webhook: Endpoint,
    pub kubelets: Arc<Kubelets>,
    /// From the start of the process until `/readyz` passed.
    pub ready_after: Duration,
    api: Arc<Api>,
    size: Size,
    status: Http,
    _servers: Runtime,
    _certificates: Certificates,
}

impl Cluster {
    /// Returns once stallgate leads and has counted every pod.
    pub fn start(size: Size, flags: &[&str]) -> Result<Self> {
        let certificates = Certificates::new()?;
        let acceptor = tls::acceptor(&certificates.cert, &certificates.key)?;
        // One thread leaves the other cores to stallgate.
        let servers = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let kubelets = Kubelets::start(&servers, &acceptor)?;
        let api = Arc::new(Api::new(objects::collections(size, &kubelets)?));
        let listener = listen(&servers)?;
        let kubeconfig = certificates.dir.path().join("kubeconfig");
        let config = lab::pki::kubeconfig(listener.local_addr()?.port(), &certificates.ca, "unchecked");
        fs::write(&kubeconfig, config.to_string())?;
        let served = api.clone();
        servers.spawn(tls::serve(listener, acceptor, move |request| served.clone().answer(request)));

        let (address, metrics) = (free_address()?, free_address()?);
        let mut command = Command::new(crate::STALLGATE);
        command.env("KUBECONFIG", &kubeconfig).arg("serve").args(flags);
        command.args(["--listen", &address.to_string(), "--metrics-listen", &metrics.to_string()]);
        command.arg("--tls-cert").arg(&certificates.cert).arg("--tls-key").arg(&certificates.key);
        let (status, start) = (Http::new(metrics.port(), None), Instant::now());
        let mut stallgate = Process::start(&mut command)?;
        stallgate.until("/readyz", || Ok(status.get("/readyz").is_ok()))?;
        let mut cluster = Self {
            ready_after: start.elapsed(),
            webhook: Endpoint::new(address.port(), &certificates.ca, stallgate.meter()),
            stallgate,
            kubelets,
            api,
            size,
            status,
            _servers: servers,
            _certificates: certificates,
        };
        cluster.counted(size.waiting())?;
        Ok(cluster)
    }

    /// Ends every watch with 410 Gone. Gives the time from the first page asked for until all are watched again.
    pub fn relist(&mut self) -> Result<Duration> {
        self.api.expire();
        self.stallgate.until("every kind to be watched again", || Ok(self.api.relisted().is_some()))?;
        self.counted(self.size.waiting())?;
        self.api.relisted().context("a watch ended after the relist")
    }

    /// Sends pod changes at a steady rate, and gives the cores that stallgate used meanwhile.
    pub fn churn(&mut self, a_second: usize, seconds: usize) -> Result<f64> {
        let (meter, events) = (self.stallgate.meter(), a_second * seconds);
        let (start, cpu_before) = (Instant::now(), meter.cpu()?);
        for number in 0..events {
            let (kind, pod) = churn::event(&self.api, self.size, number)?;
            self.api.send_pod_event(kind, &pod)?;
            let next = start + Duration::from_secs_f64((number + 1) as f64 / a_second as f64);
            sleep(next.saturating_duration_since(Instant::now()));
        }
        let cores = (meter.cpu()? - cpu_before) / start.elapsed().as_secs_f64();

        // The last pod waits. Once its deletion shows in the gauges, every event before it has been read.
        self.api.send_pod_event("DELETED", &churn::versioned(self.api.pod(self.size.pods() - 1)?, events))?;
        self.counted(self.size.waiting() - 1)?;
        Ok(cores)
    }

    pub fn metric(&self, name: &str, labelled: &str) -> f64 {
        lab::readings::metric(&self.status.get("/metrics").message(), name, |labels| labels.contains(labelled))
    }

    /// A server that dropped pods would look fast and small, so its gauges must add up to the cluster.
    fn counted(&mut self, waiting: usize) -> Result<()> {
        let expected = [self.size.running(), waiting].map(|pods| pods as f64);
        let what = format!("the queues' gauges to show {expected:?} running and waiting pods");
        let counted = || {
            // A scrape of this size is not free, and would count as stallgate's work.
            if !self.api.is_watched() {
                return Ok(false);
            }
            let text = self.status.get("/metrics").message();
            let gauges = ["stallgate_queue_running_pods", "stallgate_queue_waiting_pods"];
            Ok(gauges.map(|gauge| lab::readings::metric(&text, gauge, |_| true)) == expected)
        };
        self.stallgate.until(&what, counted)
    }
}

fn listen(servers: &Runtime) -> Result<TcpListener> {
    Ok(servers.block_on(TcpListener::bind("127.0.0.1:0"))?)
}
