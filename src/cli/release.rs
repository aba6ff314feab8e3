//! `stallgate release`: lets one unit through, whatever the quota says. It needs no running server.

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::{
    Common,
    shared::{
        connection::{CORE, Connection, Failure, escape, path},
        json::text,
        output::{self, clean},
        snapshot::Snapshot,
        target::{self, Target},
    },
};
use crate::{
    api::{names, patch::ANNOTATIONS, verb::Verb},
    index::pods::Entry,
    scheduler::unit::Topology,
    writes::release::out_of_turn,
};

#[derive(clap::Args)]
#[command(
    after_help = "A unit is a pod, or a whole gang. It is charged like any other, so the queue may go over its quota.
It needs the verb release on queues, which the ClusterRole stallgate-releaser has.

Examples:
  stallgate release pod/urgent -n team-a
  stallgate release job/train -n team-a"
)]
pub struct Args {
    #[command(flatten)]
    target: target::Args,
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    let target = args.target.target()?;
    if matches!(target, Target::Node(_)) {
        bail!(
            "only work can be released; to reopen {target}, run `stallgate open {target}`, or set its PressurePolicy's mode to Prefer or Audit"
        );
    }
    cluster.require_install().await?;
    let snapshot = Snapshot::load(cluster, &cluster.namespace).await?;
    let mut gated = snapshot.pods_of(&target)?;
    gated.retain(|entry| entry.pod.gate.is_some() && entry.pod.deleting().is_none());
    let first = snapshot.next_of(&gated).or(gated.first().copied());
    let first = first.with_context(|| format!("{target} is not waiting in a queue; see `stallgate why {target}`"))?;
    let members = unit(&snapshot, first);
    let who = whoami(cluster).await?;

    let pods = path(CORE, Some(&cluster.namespace), "pods");
    let patches: Vec<_> = members
        .iter()
        .filter_map(|entry| {
            lift(&snapshot, entry, &who)
                .map(|patch| (format!("{pods}/{}", escape(&entry.pod.id.name)), patch, &entry.pod.id.name))
        })
        .collect();
    // A gang must not be left half released by a refusal that could have been foreseen.
    for (path, patch, name) in &patches {
        let tried = cluster.send(Verb::JsonPatch, &format!("{path}?dryRun=All"), patch).await;
        tried.with_context(|| format!("nothing was released, as pod/{name} cannot be"))?;
    }
    let mut released = Vec::new();
    for (path, patch, name) in &patches {
        let sent = cluster.send(Verb::JsonPatch, path, patch).await;
        sent.with_context(|| {
            format!("released {} of {} pods; run this again for the rest", released.len(), patches.len())
        })?;
        released.push(name);
    }
    let is_placed = snapshot.pool(&first.standing.queue).is_some()
        || Topology::of(&snapshot.index, first).is_some_and(|it| it.ours);
    if is_placed {
        output::tell("note: a release by hand adds neither a pool's nodeSelector, nor a flavor, nor a topology domain");
    }
    let report = json!({"namespace": cluster.namespace, "released": released, "by": who});
    output::show(common.output, &report, || {
        released.iter().map(|name| format!("pod/{} released\n", clean(name))).collect()
    })
}

/// The pods that go with `entry`. Of a gang that is not complete, those are the members that exist.
fn unit<'a>(snapshot: &'a Snapshot, entry: &'a Entry) -> Vec<&'a Entry> {
    let index = &snapshot.index;
    match (snapshot.unit_of(entry), index.gang_of(entry).filter(|_| snapshot.is_in_incomplete_gang(entry))) {
        (Some(unit), _) => unit.members().filter_map(|pod| index.pod(*pod)).collect(),
        (None, Some(gang)) => index.pods(gang.waiting.iter().map(|(_, pod)| pod)).collect(),
        (None, None) => vec![entry],
    }
}

/// The leader's own patch, and who sent it.
fn lift(snapshot: &Snapshot, entry: &Entry, who: &str) -> Option<Value> {
    let mut patch = out_of_turn(&snapshot.index, entry, snapshot.pool(&entry.standing.queue))?.patch;
    patch.set_keys(ANNOTATIONS, true, [(names::RELEASED_BY, who.to_owned())]);
    Some(json!(patch))
}

async fn whoami(cluster: &Connection) -> Result<String, Failure> {
    let reviews = path("authentication.k8s.io/v1", None, "selfsubjectreviews");
    let reply = cluster.send(Verb::Create, &reviews, &json!({})).await?;
    let review: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    Ok(text(&review["status"]["userInfo"]["username"]).to_owned())
}
