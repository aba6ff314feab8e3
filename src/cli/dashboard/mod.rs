//! `stallgate dashboard`: read-only pages on loopback, of a cluster or of a simulated run.
//!
//! ```text
//! watches, or a simulation's frames --> Mirror --> pages (JSON) --> server --> web/ (the browser)
//!                 kubelets' readings --> Trends --/
//! ```
//!
//! The mirror also stands in for the API server, so that `why` and the other commands' own code runs on it.

mod ended;
mod line;
mod mirror;
mod pages;
mod playback;
mod sampler;
mod server;
mod state;
mod trends;
mod watch;

use std::{cell::RefCell, rc::Rc};

pub use self::server::listen;
use self::{mirror::Mirror, pages::Snapshots, playback::Playback, sampler::Samples, trends::Trends};
use super::{
    Common,
    shared::connection::{Connection, Failure, path, unless},
};
use crate::{api::names, simulator::Recording};

pub const PORT: u16 = 8765;

#[derive(clap::Args)]
#[command(after_help = "It shows every namespace if you may list Queues in all of them; -n narrows it to one.

Examples:
  stallgate dashboard
  stallgate dashboard -n team-a --port 0")]
pub struct Args {
    /// The port on 127.0.0.1. 0 takes a free one
    #[arg(long, default_value_t = PORT)]
    port: u16,
}

/// All that the pages are made from. Everything runs on one thread, and no borrow is held across an `await`.
struct Dashboard {
    /// Reads through the mirror.
    cluster: Connection,
    mirror: Rc<RefCell<Mirror>>,
    trends: RefCell<Trends>,
    samples: RefCell<Samples>,
    snapshots: Snapshots,
    playback: Option<Playback>,
}

impl Dashboard {
    fn new(cluster: Connection, mirror: Rc<RefCell<Mirror>>, playback: Option<Playback>) -> Self {
        let (trends, samples, snapshots) = Default::default();
        Self { cluster, mirror, trends, samples, snapshots, playback }
    }
}

pub(super) async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    cluster.require_install().await?;
    let listener = listen(args.port)?;
    let (namespace, native) = (only_namespace(cluster, common).await?, cluster.workload_api().await?);
    let mirror = Rc::new(RefCell::new(Mirror::new(namespace, native)));
    let dashboard = Dashboard::new(cluster.cached(mirror.clone()), mirror, None);
    let following = futures::future::join(watch::all(cluster, &dashboard.mirror), sampler::run(&dashboard));
    tokio::select! {
        result = server::serve(listener, &dashboard) => result,
        _ = following => Ok(()),
    }
}

/// Serves a simulated run until the process is stopped.
pub async fn show(listener: std::net::TcpListener, recording: Recording) -> anyhow::Result<()> {
    let mirror = Rc::new(RefCell::new(Mirror::simulated(recording.native)));
    let dashboard = Dashboard::new(Connection::simulated(mirror.clone()), mirror, Some(Playback::new(recording)));
    server::serve(listener, &dashboard).await
}

/// `None` for all of them.
async fn only_namespace(cluster: &Connection, common: &Common) -> Result<Option<String>, Failure> {
    let everywhere = format!("{}?limit=1", path(names::API_VERSION, None, "queues"));
    let sees_all = common.namespace.is_none() && unless(&[403], cluster.get(&everywhere).await)?.is_some();
    Ok((!sees_all && !common.all_namespaces).then(|| cluster.namespace.clone()))
}
