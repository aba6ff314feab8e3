//! Keeps pods off closed nodes. It refuses only on the taint, as the scheduler and the extender do, or a pod would loop
//! between them.

use serde::Deserialize;

use super::{review::Request, verdict::Stop};
use crate::{
    api::{
        Name,
        meta::{Id, Meta, nullable},
        names,
        pod::{Pod, Toleration},
        time::{Moment, Span},
    },
    frameworks,
    index::{records::Node, view::View},
    pressure::tracker::Verdict,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Binding {
    #[serde(deserialize_with = "nullable")]
    metadata: Meta,
    target: Target,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    name: Name,
}

pub(super) fn is_closed_to(node: &Node, tolerations: &[Toleration]) -> bool {
    node.closing_taint().is_some_and(|taint| !taint.tolerated_by(tolerations))
}

fn stall(name: &str, node: &Node, now: Moment) -> Option<String> {
    let cause = node.verdict().filter(|(verdict, _)| *verdict == Verdict::Stalled).map(|(_, cause)| cause);
    let since = node.since().filter(|_| cause.is_some());
    let since = since.or(node.closing_taint().and_then(|taint| taint.time_added));
    let length = since.map(|since| format!(" for {}", Span::about(now.since(since)))).unwrap_or_default();
    let cause = cause.or(node.closing_taint().map(|_| "it carries the taint"))?;
    Some(format!("node {name} has been stalled{length}: {cause}"))
}

/// Refuses if `refused`, and otherwise warns of a stall.
fn object(view: View<'_>, name: &str, node: &Node, refused: bool, warnings: &mut Vec<String>) -> Result<(), Stop> {
    match stall(name, node, view.now) {
        Some(stall) if refused => Err(Stop::Refuse(format!(
            "{stall}. It reopens when the stall clears; let the scheduler choose among nodes with a nodeSelector, \
             or tolerate {}, or have an administrator run `stallgate open node/{name} --for 1h`",
            names::STALLED_TAINT
        ))),
        stall => {
            warnings.extend(stall);
            Ok(())
        }
    }
}

/// A Pod CREATE, which places the pod if it has a `nodeName`.
pub(super) fn pinned(view: View<'_>, pod: &Pod, warnings: &mut Vec<String>) -> Result<(), Stop> {
    let Some((name, node)) = pod.node_name().and_then(|name| Some((name, view.index.fleet().node(name)?))) else {
        return Ok(());
    };
    // It can run on no other node, and refusing it would keep the service down.
    let is_service = pod.runs_for_ever() && frameworks::is_remade(pod);
    object(view, name, node, is_closed_to(node, &pod.spec.tolerations) && !is_service, warnings)
}

pub(super) fn binding(view: View<'_>, request: &Request<'_>, warnings: &mut Vec<String>) -> Result<(), Stop> {
    let Binding { metadata, target } = request.object()?;
    let Some(node) = view.index.fleet().node(&target.name) else { return Ok(()) };
    let mut refused = false;
    if node.closing_taint().is_some()
        && let Some(pod) = view.unbound_pod(&Id::new(&request.namespace, metadata.name), &metadata.uid)?
    {
        // Its fellows may be bound already, and refusing one member would split the gang.
        let basic = |group: &Name| {
            view.index
                .catalog()
                .groups
                .get(&Id::new(&request.namespace, group.clone()))
                .is_some_and(|group| !group.spec.is_gang())
        };
        let in_gang = pod.profile.gang.as_ref().is_some_and(|(name, size)| size.is_some() || !basic(name));
        refused = !in_gang && pod.constraints.as_ref().is_some_and(|wants| is_closed_to(node, &wants.tolerations));
    }
    object(view, &target.name, node, refused, warnings)
}
