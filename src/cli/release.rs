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
    api::{
        names,
        patch::{ANNOTATIONS, Patch},
        verb::Verb,
    },
    cluster::now,
    index::{books::Entry, pod::PodRecord},
    plan::explain,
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
        bail!("only work can be released; to reopen {target}, set its PressurePolicy's mode to Prefer or Audit");
    }
    cluster.require_install().await?;
    let snapshot = Snapshot::load(cluster, &cluster.namespace).await?;
    let mut gated = snapshot.pods_of(&target)?;
    gated.retain(|entry| entry.pod.gate.is_some() && entry.pod.deleting.is_none());
    let first = snapshot.next_of(&gated).or(gated.first().copied());
    let first = first.with_context(|| format!("{target} is not waiting in a queue; see `stallgate why {target}`"))?;
    let members = unit(&snapshot, first);
    let who = whoami(cluster).await?;

    let pods = path(CORE, Some(&cluster.namespace), "pods");
    let pool = snapshot.state.catalog.queues.get(&first.booking.queue).and_then(|queue| queue.spec.pool.as_deref());
    let patches: Vec<_> = members
        .iter()
        .filter_map(|entry| {
            lift(&entry.pod, &who, pool)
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
    let is_placed =
        snapshot.pool(&first.booking.queue).is_some() || snapshot.state.topology(first).is_some_and(|it| it.ours);
    if is_placed {
        output::tell("note: a release by hand adds neither a pool's nodeSelector nor a topology domain");
    }
    let report = json!({"namespace": cluster.namespace, "released": released, "by": who});
    output::show(common.output, &report, || {
        released.iter().map(|name| format!("pod/{} released\n", clean(name))).collect()
    })
}

/// The pods that go with `entry`. Of a gang that is not complete, those are the members that exist.
fn unit<'a>(snapshot: &'a Snapshot, entry: &'a Entry) -> Vec<&'a Entry> {
    let state = &snapshot.state;
    match (explain::unit_of(state, entry), state.gang_of(entry).filter(|gang| gang.lacks > 0)) {
        (Some(unit), _) => state.pods(&unit.members).collect(),
        (None, Some(gang)) => state.pods(&gang.members).filter(|member| member.pod.gate.is_some()).collect(),
        (None, None) => vec![entry],
    }
}

/// Unlike the leader's, this patch charges nothing first, so it need not test the pod's size or queue.
fn lift(pod: &PodRecord, who: &str, pool: Option<&str>) -> Option<Value> {
    let (gate, mut patch) = (format!("/spec/schedulingGates/{}", pod.gate?), Patch::default());
    patch.test("/metadata/uid", &*pod.uid);
    patch.test(format!("{gate}/name"), names::GATE);
    patch.remove(gate);
    let marks = [(names::RELEASED_BY, who.to_owned()), (names::RELEASED_AT, now().to_string())];
    let pool = pool.map(|pool| (names::RELEASED_POOL, pool.to_owned()));
    patch.set_keys(ANNOTATIONS, pod.profile.annotated, marks.into_iter().chain(pool));
    Some(json!(patch))
}

async fn whoami(cluster: &Connection) -> Result<String, Failure> {
    let reviews = path("authentication.k8s.io/v1", None, "selfsubjectreviews");
    let reply = cluster.send(Verb::Create, &reviews, &json!({})).await?;
    let review: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    Ok(text(&review["status"]["userInfo"]["username"]).to_owned())
}
