//! Why a Deployment, a StatefulSet or a CronJob has fewer pods than it should.

use anyhow::Context;

use crate::{
    api::{kind::Kind, meta::Id},
    cli::shared::{
        connection::{Connection, escape, unless},
        snapshot::Snapshot,
        target::Target,
    },
};

/// Fails if the object has no pods and does not exist.
pub(super) async fn notes(
    cluster: &Connection,
    snapshot: &Snapshot,
    (kind, target): (Kind, &Target),
    has_pods: bool,
) -> anyhow::Result<Vec<String>> {
    let (namespace, workload) = (&snapshot.namespace, target.to_string());
    let queues = snapshot.index.catalog().queues.iter();
    let refusals = queues.flat_map(|(_, queue)| &queue.status.would_refuse).filter(|it| it.workload == workload);
    let mut notes: Vec<_> = refusals.map(|it| format!("its next pod would be refused: {}", it.message)).collect();
    if has_pods {
        return Ok(notes);
    }
    let path = kind.path(None, &Id::new(&escape(namespace).into(), escape(target.name())));
    let object = unless(&[404], cluster.get(&path).await)?
        .with_context(|| format!("there is no {target} in namespace {namespace}; name another with -n"))?;
    if object["spec"]["replicas"] == 0 {
        notes.push("it is scaled to zero".into());
    } else if object["spec"]["suspend"] == true {
        notes.push("it is suspended; set spec.suspend to false to run it".into());
    }
    Ok(notes)
}
