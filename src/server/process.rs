//! Starts every part of the server, and stops them in order.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use arc_swap::ArcSwap;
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
    sockets::{self, Shares},
    tls::{self, Files, Identity},
    webhook::Webhook,
};
use crate::{
    api::kind::Kind,
    cluster::{
        allowance::Allowance,
        api::Api,
        discovery,
        hub::Hub,
        kubelet::{Access, Kubelets},
        poller, watch,
    },
    engine::Engine,
    leader::{self, fence::Fence},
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
    let client_ca = args.client_ca.as_deref().map(tls::read_certificates).transpose()?;
    let tls_config = Arc::new(ArcSwap::from_pointee(tls::config(identity.clone(), client_ca)?));
    let shares = Shares::of_this_process();

    let config =
        kube::Config::infer().await.context("no credentials for a cluster; set KUBECONFIG, or run this in a pod")?;
    let (access, kubelet_ca) = kubelet_access(&args, &config)?;
    // A client has a task of its own, which runs where the client was made.
    let client = |runtime: &Runtime| {
        let _there = runtime.enter();
        Api::new(config.clone(), CONNECT_TIMEOUT).context("cannot use the credentials for the cluster")
    };
    let (api, control) = (client(&threads.control)?, threads.control.handle());
    let kubelets = Arc::new(Kubelets::new(client(&threads.polls)?, access, &args.namespace));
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
    if let Some(file) = kubelet_ca {
        let kubelets = kubelets.clone();
        let adopt = move |authorities| {
            kubelets.trust(authorities);
            Ok(())
        };
        endless.spawn_on(tls::follow_authorities(file, adopt), control);
    }
    if let Some(file) = args.client_ca.clone() {
        let (config, identity) = (tls_config.clone(), identity.clone());
        let adopt =
            move |authorities| tls::config(identity.clone(), Some(authorities)).map(|new| config.store(new.into()));
        endless.spawn_on(tls::follow_authorities(file, adopt), control);
    }
    endless.spawn_on(Fence::new(api.clone(), &args.namespace).keep(hub.clone()), control);
    match files {
        Some(files) => endless.spawn_on(files.reload(identity), control),
        None => endless.spawn_on(managed::run(api, identity, args.namespace.clone(), args.ca_lifetime.0), control),
    };
    endless.spawn_on(crate::cluster::refusals::report(hub.clone()), control);
    endless.spawn_on(watch_all(hub.clone()), control);
    endless.spawn_on(leader::driver::run(hub.clone()), control);
    let polls = poller::run(hub.clone(), kubelets, Allowance::new(shares.polls), args.poll_interval.0);
    endless.spawn_on(polls, threads.polls.handle());
    let mut ending = JoinSet::new();
    let election =
        leader::run(hub.clone(), client(&threads.lease)?, control.clone(), args.namespace.clone(), leaving.clone());
    ending.spawn_on(election, threads.lease.handle());
    ending.spawn(Webhook::new(hub, tls_config, shares.webhook, leaving.clone()).serve(listener, args.shutdown_delay.0));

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
    sockets::listen(address).with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

/// Also gives the file that the CAs are from, if they are from one.
fn kubelet_access(args: &Args, config: &kube::Config) -> anyhow::Result<(Access, Option<PathBuf>)> {
    let from_file = |file: &PathBuf| Ok((Access::Verified(tls::read_certificates(file)?), Some(file.clone())));
    match (&args.kubelet_ca, args.kubelet_insecure_tls, args.kubelet_via_proxy) {
        (None, false, false) => match &config.root_cert_file {
            Some(file) => from_file(file),
            None => {
                let roots = config.root_cert.iter().flatten().cloned().map(CertificateDer::from);
                Ok((Access::Verified(roots.collect()), None))
            }
        },
        (Some(file), false, false) => from_file(file),
        (None, true, false) => Ok((Access::Insecure, None)),
        (None, false, true) => Ok((Access::Proxy, None)),
        _ => bail!("give only one of --kubelet-ca, --kubelet-insecure-tls and --kubelet-via-proxy"),
    }
}
