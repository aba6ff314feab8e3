//! Kueue's policies as settings of a Queue or a Pool, with a note wherever the two differ.

use serde_json::{Map, Value, json};

use super::kinds::{ClusterQueue, Fungibility};
use crate::{
    api::queue::MOST_WEIGHT,
    cli::shared::json::{each, text},
    resources::quantity::Quantity,
};

/// Stands for Kueue's weight of 0, which borrows last.
const LEAST_WEIGHT: f64 = 0.001;

/// Writes the notes on one of Kueue's objects.
pub struct Remarks<'a> {
    pub title: String,
    pub notes: &'a mut Vec<String>,
}

impl Remarks<'_> {
    pub fn note(&mut self, words: impl AsRef<str>) {
        self.notes.push(format!("{}: {}", self.title, words.as_ref()));
    }

    fn unknown(&mut self, field: &str, value: &str) {
        self.note(format!(
            "{field}: {value} is not known to this import and is left out; check its spelling, or do without it"
        ));
    }

    /// `None` for the default.
    pub fn weight(&mut self, weight: Option<Quantity>) -> Option<f64> {
        let given = weight.filter(|weight| *weight != Quantity::ONE)?.as_f64();
        let usable = given.clamp(LEAST_WEIGHT, MOST_WEIGHT.into());
        if usable != given {
            self.note(format!("its fairSharing.weight of {given} is out of range here, and becomes {usable}"));
        }
        Some(usable)
    }

    pub fn is_stopped(&mut self, policy: Option<&str>) -> bool {
        match policy {
            None | Some("None") => return false,
            Some("Hold") => {}
            Some("HoldAndDrain") => {
                self.note(
                    "stopPolicy: HoldAndDrain becomes state: Paused, which stops no running work; delete that yourself",
                );
            }
            Some(other) => {
                self.note(format!("stopPolicy: {other} is not known to this import, so it becomes state: Paused"))
            }
        }
        true
    }

    /// What every Queue of this ClusterQueue gets.
    pub fn queue_settings(&mut self, queue: &ClusterQueue, local_queues: usize) -> Map<String, Value> {
        let mut spec = Map::new();
        if self.is_stopped(queue.stop_policy.as_deref()) {
            spec.insert("state".into(), json!("Paused"));
        }
        match queue.queueing_strategy.as_deref() {
            None | Some("BestEffortFIFO") => {}
            Some("StrictFIFO") => {
                spec.extend([("overtakeFor".into(), json!("0s")), ("backfill".into(), json!("None"))]);
                if local_queues > 1 {
                    self.note(
                        "StrictFIFO holds inside each of its Queues, which take turns; for one line, use one Queue",
                    );
                }
            }
            Some(other) => self.unknown("queueingStrategy", other),
        }
        match queue.preemption.within_cluster_queue.as_deref() {
            None | Some("Never") => {}
            Some(policy @ ("LowerPriority" | "LowerOrNewerEqualPriority")) => {
                spec.insert("preemptAfter".into(), json!("0s"));
                if policy != "LowerPriority" {
                    self.note(
                        "withinClusterQueue: only work of lower priority is preempted; give urgent work a higher class",
                    );
                }
                if local_queues > 1 {
                    self.note(
                        "withinClusterQueue: work preempts only inside its own Queue; to let one Queue displace another, give \
                         it a higher spec.priority, and set reclaimAfter on their Pool",
                    );
                }
            }
            Some(other) => self.unknown("preemption.withinClusterQueue", other),
        }
        spec
    }

    /// `others_do` says that another ClusterQueue of its cohort reclaims.
    pub fn reclaiming(&mut self, queue: &ClusterQueue, others_do: bool) {
        match queue.preemption.reclaim_within_cohort.as_deref() {
            None | Some("Never") if others_do => self.note(
                "it will take back what it has lent, since reclaimAfter holds for a whole Pool and another ClusterQueue \
                 asks for that; take out its guarantee if it must not",
            ),
            None | Some("Never" | "Any") => {}
            Some("LowerPriority") => self.note(
                "reclaimWithinCohort: borrowed room is taken back whatever the priority of the pods in it; to protect a \
                 Queue's borrowed work for longest, give it a higher spec.priority",
            ),
            Some(other) => self.unknown("preemption.reclaimWithinCohort", other),
        }
        if queue.preemption.borrow_within_cohort.policy.as_deref().is_some_and(|policy| policy != "Never") {
            self.note(
                "borrowWithinCohort is left out, since a pod's priority never counts across queues; give it a higher \
                 spec.priority than the queues whose borrowed work it may displace",
            );
        }
    }

    /// The settings that have no equal at all.
    pub fn left_out(&mut self, queue: &ClusterQueue) {
        match &queue.namespace_selector {
            Value::Null => self.note(
                "it has no namespaceSelector, so Kueue admits nothing to it, while its Queues here do; pause them if that was meant",
            ),
            selector if *selector == json!({}) => {}
            _ => self.note(
                "namespaceSelector is left out: any Queue that names a Pool draws on it, and tenants cannot make Queues; \
                 take out the Queues of namespaces that it does not select",
            ),
        }
        let Fungibility { when_can_borrow, when_can_preempt, preference } = &queue.flavor_fungibility;
        let borrows_first = matches!(when_can_borrow.as_deref(), None | Some("Borrow" | "MayStopSearch"));
        let preempts_last = matches!(when_can_preempt.as_deref(), None | Some("TryNextFlavor"));
        if !borrows_first || !preempts_last || preference.as_deref().is_some_and(|it| it != "BorrowingOverPreemption") {
            self.note(
                "flavorFungibility is left out: work takes the first flavor that has room, borrowed or not; to move on \
                 sooner, lower that flavor's quota",
            );
        }
        let by_strategy = each(&queue.admission_checks_strategy["admissionChecks"]).map(|check| text(&check["name"]));
        let checks: Vec<_> = queue.admission_checks.iter().map(String::as_str).chain(by_strategy).collect();
        if !checks.is_empty() {
            self.note(format!(
                "its admission checks ({}) are left out. For a ProvisioningRequest, set elastic: true on the Pool; for a \
                 check of your own, give pods a scheduling gate that your controller lifts; for MultiKueue, keep Kueue",
                checks.join(", ")
            ));
        }
        match queue.admission_scope.admission_mode.as_deref() {
            None | Some("NoAdmissionFairSharing") => {}
            Some("UsageBasedAdmissionFairSharing") => self.note(
                "its Queues take turns by what they hold now; for past usage, set usageHalfLife on the Pool to the \
                 usageHalfLifeTime of Kueue's configuration",
            ),
            Some(other) => self.unknown("admissionScope.admissionMode", other),
        }
        if !queue.concurrent_admission_policy.is_null() {
            self.note(
                "concurrentAdmissionPolicy is left out: running work never moves to a better flavor; create it again to move it",
            );
        }
    }
}

pub fn reclaims(queue: &ClusterQueue) -> bool {
    matches!(queue.preemption.reclaim_within_cohort.as_deref(), Some("Any" | "LowerPriority"))
}
