//! `stallgate serve`.

use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub use crate::server::options::Args;
use crate::server::{options::LogFormat, process};

/// Returns when told to stop.
pub fn run(args: Args) -> anyhow::Result<()> {
    // Libraries' debug lines can hold requests, so those never get past warnings.
    let filter = Targets::new()
        .with_default(Level::WARN)
        .with_target("stallgate", args.log_level)
        .with_target("kube_client", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false);
    let lines =
        if args.log_format == LogFormat::Json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).try_init()?;

    process::run(args)
}
