//! Stands in for stallgate's Service: each new connection goes to the next ready replica, and stays there.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::Request;
use tokio::{
    io::copy_bidirectional,
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{
    Replica,
    http::{listen, loopback},
    runtime::{Task, lock},
};

const PROBE_EVERY: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Service {
    pub port: u16,
    pub replicas: Arc<Mutex<Vec<Replica>>>,
    _proxy: Task,
}

impl Service {
    pub fn start() -> Self {
        let replicas = Arc::<Mutex<Vec<Replica>>>::default();
        let (endpoints, turn) = (replicas.clone(), AtomicUsize::new(0));
        let (port, _proxy) = listen(move |mut client| {
            let ready: Vec<_> =
                lock(&endpoints).iter().filter(|replica| replica.is_ready()).map(|it| it.port).collect();
            let chosen = turn.fetch_add(1, Ordering::Relaxed).checked_rem(ready.len()).map(|index| ready[index]);
            async move {
                let mut server = TcpStream::connect(loopback(chosen.context("no endpoints")?)).await?;
                server.set_nodelay(true)?;
                Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?)
            }
        });
        Self { port, replicas, _proxy }
    }

    /// The task is the replica's readiness probe.
    pub fn add(&self, replica: Replica) -> Task {
        lock(&self.replicas).push(replica.clone());
        Task::spawn(async move {
            while replica.exit_status().is_none() {
                let probe = replica.status.send(Request::get("/readyz").body(Bytes::new()).expect("a path"));
                let ready = timeout(PROBE_TIMEOUT, probe).await.is_ok_and(|reply| reply.is_ok());
                replica.ready.store(ready, Ordering::Relaxed);
                sleep(PROBE_EVERY).await;
            }
        })
    }
}
