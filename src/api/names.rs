//! Every label, annotation, taint, gate and condition name, once.

pub const API_VERSION: &str = "stallgate.dev/v1alpha1";
/// Every mark of ours starts with this.
pub const PREFIX: &str = "stallgate.dev/";

/// Namespace label: `true`, `best-effort` or `audit`.
pub const ENABLED: &str = "stallgate.dev/enabled";

pub const STALLED_TAINT: &str = "stallgate.dev/stalled";
pub const PRESSURED_TAINT: &str = "stallgate.dev/pressured";
pub const STALLED_CONDITION: &str = "stallgate.dev/Stalled";
/// Node annotation: a time until which the node is not closed, however it stalls.
pub const OPEN_UNTIL: &str = "stallgate.dev/open-until";
/// Pod condition: its node is Stalled. A tenant cannot read the Node itself.
pub const NODE_STALLED_CONDITION: &str = "stallgate.dev/NodeStalled";
/// Pod annotation, `off`: it is never evicted to relieve its node. On an Eviction, it names the node that is relieved.
pub const RELIEF: &str = "stallgate.dev/relief";
pub const HOSTNAME: &str = "kubernetes.io/hostname";

pub const GATE: &str = "stallgate.dev/queue";
pub const QUEUE: &str = "stallgate.dev/queue";
pub const DEFAULT_QUEUE: &str = "default";
pub const ADMITTED_CONDITION: &str = "stallgate.dev/Admitted";
pub const ARRIVAL: &str = "stallgate.dev/arrival";
/// The pod arrived while its namespace had no Queue. Without this mark it could not be told from one whose Queue was deleted.
pub const UNQUEUED: &str = "stallgate.dev/unqueued";
/// The pod was made from one that had been in the queue of its label, as by a restore, and waits for that Queue to exist.
pub const RESTORED: &str = "stallgate.dev/restored";
pub const RELEASED_BY: &str = "stallgate.dev/released-by";
/// The Lease's resourceVersion when the releaser took it.
pub const RELEASED_TERM: &str = "stallgate.dev/released-term";
pub const RELEASED_AT: &str = "stallgate.dev/released-at";
/// The arrival of the last member with which the gang started. Tells a successor who is still owed a release.
pub const RELEASED_WITH: &str = "stallgate.dev/released-with";
/// The pool that the pod was released into. Tells a successor where the pods of a deleted Queue count.
pub const RELEASED_POOL: &str = "stallgate.dev/released-pool";
/// The flavor that the pod was released in.
pub const RELEASED_FLAVOR: &str = "stallgate.dev/released-flavor";
/// What only the leader writes. On a new pod these prove nothing.
pub const LEADER_MARKS: [&str; 8] =
    [RELEASED_BY, RELEASED_TERM, RELEASED_AT, RELEASED_WITH, RELEASED_POOL, RELEASED_FLAVOR, PREEMPTED, MOVED];

/// On a pod that the leader is stopping: since when. Its replacement does not get its room back.
pub const PREEMPTED: &str = "stallgate.dev/preempted";
/// Beside that, on a pod that is stopped to relieve its node: the node's name. Its replacement does get its room back.
pub const MOVED: &str = "stallgate.dev/moved";
/// The Job controller counts the end of a pod only while it has this finalizer.
pub const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";
/// Label or annotation, `true`: the pod makes other pods, and waits for them.
pub const LAUNCHER: &str = "stallgate.dev/launcher";

pub const GANG: &str = "stallgate.dev/gang";
pub const GANG_SIZE: &str = "stallgate.dev/gang-size";
pub const TOPOLOGY_KEY: &str = "stallgate.dev/topology-key";
/// Node labels with commas between them, the tightest first.
pub const PREFERRED_TOPOLOGY_KEYS: &str = "stallgate.dev/preferred-topology-keys";
/// Keeps a gang apart from others of its name. [`OWN_WORKLOAD`] stands for the pod's workload.
pub const GANG_OF: &str = "stallgate.dev/gang-of";
pub const OWN_WORKLOAD: &str = "workload";
/// On the members of a framework's gang: its roles, and the one that this pod has.
pub const GANG_PLAN: &str = "stallgate.dev/gang-plan";
pub const GANG_ROLE: &str = "stallgate.dev/gang-role";
/// The frameworks' objects above the pod, with commas between them and the top one last, such as `raycluster/a,rayjob/b`.
pub const OWNED_BY: &str = "stallgate.dev/owned-by";
/// Pod label. While it is [`UNREAD`], the pod waits, and an update by the leader makes the webhook read its owners again.
pub const OWNERS: &str = "stallgate.dev/owners";
pub const UNREAD: &str = "unread";
pub const LWS_SIZE: &str = "leaderworkerset.sigs.k8s.io/size";

pub const DEFAULTS: &str = "stallgate.dev/defaults";
pub const DEFAULTED: &str = "stallgate.dev/defaulted";
pub const WORKLOAD_NAME: &str = "scheduling.k8s.io/workload-name";
pub const TEMPLATE: &str = "stallgate.dev/template";
/// On a Job: what the leader makes for it.
pub const GROUP_PLAN: &str = "stallgate.dev/group";
/// Label on a PodGroup or ResourceClaim that the leader made: the Job's uid, or `gang` for a framework's gang.
pub const MADE_FOR: &str = "stallgate.dev/made-for";

/// On a Job, while it is suspended by us.
pub const REQUEUE: &str = "stallgate.dev/requeue";
/// On a Job that we have resumed.
pub const REQUEUED: &str = "stallgate.dev/requeued";

/// On a Job: the Jobs of its namespace, with commas between them, that must succeed before it starts.
pub const AFTER: &str = "stallgate.dev/after";
/// On such a Job: those of them that have succeeded, and may have been deleted since.
pub const AFTER_MET: &str = "stallgate.dev/after-met";
/// On such a Job's pods, which may be seen before their Job is.
pub const HAS_DEPENDENCIES: &str = "stallgate.dev/has-dependencies";
/// On our ServiceAccount, for the fence: who held the Lease, and at which of its resourceVersions that was seen.
pub const LEADER: &str = "stallgate.dev/leader";
pub const LEASE_VERSION: &str = "stallgate.dev/lease-version";
/// On the Lease, while its holder gives releases longer than usual: how long one can take to land.
pub const RELEASE_TIMEOUT: &str = "stallgate.dev/release-timeout";

pub const KUBE_SYSTEM: &str = "kube-system";
pub const DEFAULT_NAMESPACE: &str = "stallgate-system";
/// The name of the Lease, the Service, the ServiceAccount and both webhook configurations.
pub const INSTALL: &str = "stallgate";
pub const STATS_ACCOUNT: &str = "stallgate-stats";
pub const TLS_SECRET: &str = "stallgate-tls";
