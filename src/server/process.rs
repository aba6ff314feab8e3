//! Starts every part of the server, and stops them in order.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use rustls::pki_types::CertificateDer;
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{
    admin::Admin,
    managed,
    options::Args,
    tls::{self, Files, Identity},
    webhook::Webhook,
};
use crate::{
    api::kind::Kind,
    cluster::{
        api::Api,
        discovery,
        hub::Hub,
        kubelet::{Access, Kubelets},
        poller, watch,
    },
    engine::Engine,
    leader,
};

/// A large node's cores would only add threads, each with memory of its own.
const MOST_WORKERS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Each kind of work has threads of its own, so that neither a long list nor a burst of polls keeps a request waiting. The steps
/// from a watch event to a release also stay on one thread, and wake no other.
struct Threads {
    requests: Runtime,
    /// Watches, the engine and the certificates.
    control: Runtime,
    polls: Runtime,
    lease: Runtime,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let pool = |name: &str, workers| {
        Builder::new_multi_thread().thread_name(name).worker_threads(workers).enable_all().build()
    };
    let workers = std::thread::available_parallelism().map_or(1, usize::from).clamp(2, MOST_WORKERS);
    let threads = Threads {
        requests: pool("requests", workers)?,
        control: pool("control", 1)?,
        polls: pool("polls", 1)?,
        lease: pool("lease", 1)?,
    };
    threads.requests.block_on(serve(args, &threads))
}

async fn serve(args: Args, threads: &Threads) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let identity = Arc::new(Identity::default());
    let files = args.tls_cert.clone().zip(args.tls_key.clone()).map(|(chain, key)| Files { chain, key });
    files.iter().try_for_each(|files| files.load(&identity))?;
    let acceptor = tls::acceptor(identity.clone(), args.client_ca.as_deref())?;

    let config =
        kube::Config::infer().await.context("no credentials for a cluster; set KUBECONFIG, or run this in a pod")?;
    let access = kubelet_access(&args, &config)?;
    // A client has a task of its own, which runs where the client was made.
    let client = |runtime: &Runtime| {
        let _there = runtime.enter();
        Api::new(config.clone(), CONNECT_TIMEOUT).context("cannot use the credentials for the cluster")
    };
    let (api, control) = (client(&threads.control)?, threads.control.handle());
    let kubelets = Kubelets::new(client(&threads.polls)?, access, &args.namespace);
    let (listener, admin_listener) =
        (listen(args.listen, "--listen")?, listen(args.metrics_listen, "--metrics-listen")?);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), listen = %listener.local_addr()?, metrics = %admin_listener.local_addr()?, "starting");

    let (hub, leaving) =
        (Arc::new(Hub::new(api.clone(), Engine::new(args.stale_after, &args.namespace))), CancellationToken::new());
    // None of these ends, and the process is of no use without any one of them.
    let mut endless = JoinSet::new();
    endless.spawn(
        Arc::new(Admin { hub: hub.clone(), identity: identity.clone(), leaving: leaving.clone() })
            .serve(admin_listener),
    );
    match files {
        Some(files) => endless.spawn_on(files.reload(identity), control),
        None => endless.spawn_on(managed::run(api, identity, args.namespace.clone(), args.ca_lifetime.0), control),
    };
    endless.spawn_on(watch_all(hub.clone()), control);
    endless.spawn_on(leader::driver::run(hub.clone()), control);
    endless.spawn_on(poller::run(hub.clone(), kubelets, args.poll_interval.0), threads.polls.handle());
    let mut ending = JoinSet::new();
    let election =
        leader::run(hub.clone(), client(&threads.lease)?, control.clone(), args.namespace.clone(), leaving.clone());
    ending.spawn_on(election, threads.lease.handle());
    ending.spawn(Webhook::new(hub, acceptor, leaving.clone()).serve(listener, args.shutdown_delay.0));

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        ended = endless.join_next() => bail!("a part of the server has stopped: {ended:?}"),
        ended = ending.join_next() => bail!("a part of the server has stopped: {ended:?}"),
    }
    tracing::info!("shutting down");
    leaving.cancel();
    tokio::select! {
        _ = ending.join_all() => {}
        // A second Ctrl-C means now.
        _ = interrupt.recv() => {}
    }
    Ok(())
}

async fn watch_all(hub: Arc<Hub>) {
    discovery::once(&hub).await;
    let mut watches: JoinSet<()> = Kind::all().map(|kind| watch::run(hub.clone(), kind)).collect();
    watches.spawn(discovery::run(hub));
    watches.join_next().await;
}

fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // The API server opens a connection for each call of a burst.
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

fn kubelet_access(args: &Args, config: &kube::Config) -> anyhow::Result<Access> {
    Ok(match (&args.kubelet_ca, args.kubelet_insecure_tls, args.kubelet_via_proxy) {
        (None, false, false) => match (&config.root_cert, &config.root_cert_file) {
            (None, Some(file)) => Access::Verified(tls::read_certificates(file)?),
            (roots, _) => Access::Verified(roots.iter().flatten().cloned().map(CertificateDer::from).collect()),
        },
        (Some(file), false, false) => Access::Verified(tls::read_certificates(file)?),
        (None, true, false) => Access::Insecure,
        (None, false, true) => Access::Proxy,
        _ => bail!("give only one of --kubelet-ca, --kubelet-insecure-tls and --kubelet-via-proxy"),
    })
}
