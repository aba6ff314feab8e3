//! Where an import reads Kubernetes objects: in files, or else in the cluster.

use std::path::PathBuf;

use serde_json::Value;

use crate::cli::{
    Common, connected,
    shared::{connection::Connection, files::Source},
};

#[derive(clap::Args)]
pub struct Args {
    /// Files or directories of YAML or JSON. - is standard input. Without any, the cluster is read
    #[arg(short, long, num_args = 1.., value_name = "FILE")]
    filename: Vec<PathBuf>,
}

impl Args {
    /// What `list` finds in the cluster is given the form of a file, so that both are read in the same way.
    pub fn read(
        &self,
        common: &Common,
        list: impl AsyncFnOnce(&Connection) -> anyhow::Result<Vec<Value>>,
    ) -> anyhow::Result<Vec<Source>> {
        if !self.filename.is_empty() {
            return Source::read_all(&self.filename);
        }
        let objects = connected(common, list)?;
        Ok(vec![Source::new("<cluster>", &serde_json::to_vec(&objects)?)?])
    }
}
