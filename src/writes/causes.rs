//! The Events that name the cause of a stall, on its Node and on the pod itself.

use super::{
    action::{Subject, Write},
    nodes::subject,
};
use crate::{
    api::{names, pressure_policy::Cause},
    index::{Index, fleet::NodeEntry, pods::Entry},
    scheduler::decision::{Finding, Withheld},
};

/// It names no other pod, so the cause's tenant may read it.
pub(super) fn describe(node: &NodeEntry, cause: &Cause) -> String {
    format!("node {} is short of memory, and {cause}, the furthest over its request there", node.name)
}

pub(super) fn report(index: &Index, node: &NodeEntry, pod: &Entry, cause: &Cause, finding: &Finding) -> Option<Write> {
    let (reason, outcome) = match finding {
        Finding::Named => ("StallCause", "raise its memory request, or give it a limit".to_owned()),
        Finding::WouldEvict => ("WouldRelieve", "in the mode Enforce, relief would evict it now".to_owned()),
        Finding::Withheld(why) => ("ReliefWithheld", format!("it is not evicted, as {}", withheld(why))),
    };
    let message = format!("{}; {outcome}", describe(node, cause));
    let event = |about: Subject| about.event(true, reason, &message, index.now());
    Some(event(subject(&node.name, node.node.as_ref()?)).then(Some(event(Subject::pod(&pod.pod)))))
}

fn withheld(why: &Withheld) -> String {
    match why {
        Withheld::SystemNamespace => "its namespace is Kubernetes' or stallgate's own".to_owned(),
        Withheld::OptedOut => format!("it is annotated {}: off", names::RELIEF),
        Withheld::BelongsToNode => "it is a DaemonSet's or a static pod, and would come back on this node".to_owned(),
        Withheld::GangMember => "it is a member of a gang".to_owned(),
        Withheld::NotRemade => "nothing would make it again".to_owned(),
        Withheld::MovedBefore(node) => {
            format!(
                "its workload has stalled node {node} too, and was evicted there; raise its memory request, or give it a limit"
            )
        }
        Withheld::HourlyLimit(most) => format!("relief has used its maxPerHour of {most}"),
        Withheld::DisruptionBudget(budget) => format!("PodDisruptionBudget {budget} does not allow that"),
        Withheld::Widespread => "most nodes are stalled at once".to_owned(),
        Withheld::NoOtherNode => "no other node could take it".to_owned(),
    }
}
