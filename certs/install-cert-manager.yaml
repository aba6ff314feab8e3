# Rendered from manifests/chart by manifests/render.sh. Do not edit.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: stallgate
  labels:
    app.kubernetes.io/name: stallgate
value: 1000000000
description: For stallgate's own pods. Enabled namespaces take no new pods while none of them runs.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stallgate
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
    app.kubernetes.io/component: server
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stallgate
      app.kubernetes.io/component: server
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stallgate
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
---
# A kubelet can replay the token that it is shown, so it is shown one of this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stallgate-stats
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
automountServiceAccountToken: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: pressurepolicies.stallgate.dev
spec:
  group: stallgate.dev
  names:
    categories:
    - stallgate
    kind: PressurePolicy
    plural: pressurepolicies
    singular: pressurepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.pressured
      name: Pressured
      type: integer
    - jsonPath: .status.stalled
      name: Stalled
      type: integer
    - jsonPath: .status.closed
      name: Closed
      type: integer
    - jsonPath: .status.unknown
      name: Unknown
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps pods off nodes under pressure. A node follows the first policy by name
          that selects it.
        properties:
          spec:
            description: When a node counts as stalled or pressured, and what is then done about it.
            properties:
              gate:
                default:
                  clearAfter: 30s
                  full:
                    corroborate: true
                    memory: 5.0
                  grace: 1m
                  ignoreSelfInflicted: true
                  maxClosed: 50%
                  window: avg10
                description: When a node is Stalled.
                properties:
                  clearAfter:
                    default: 30s
                    description: At or under 40% of the threshold for this long reopens it.
                    maxLength: 40
                    minLength: 2
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                  full:
                    default:
                      corroborate: true
                      memory: 5.0
                    description: >-
                      Percent of time in full stall above which a resource counts. One that is left
                      out never does.
                    properties:
                      corroborate:
                        description: >-
                          Holds the memory reading against the other readings, so that streaming through
                          files does not count as a shortage.
                        type: boolean
                      cpu:
                        description: Current kernels always report zero here for a whole node.
                        maximum: 100.0
                        minimum: 0.0
                        nullable: true
                        type: number
                      io:
                        description: One synchronous writer can take this to 90.
                        maximum: 100.0
                        minimum: 0.0
                        nullable: true
                        type: number
                      memory:
                        description: Real shortages read 9 to 19.
                        maximum: 100.0
                        minimum: 0.0
                        nullable: true
                        type: number
                    type: object
                  grace:
                    default: 1m
                    description: Above the threshold on every sample for this long closes a node.
                    maxLength: 40
                    minLength: 2
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                  ignoreSelfInflicted:
                    default: true
                    description: A container that thrashes at its own memory limit is not a shortage of the node.
                    type: boolean
                  maxClosed:
                    default: 50%
                    description: "The most nodes of this policy that are closed at once: a percentage, rounded up, or a number."
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  window:
                    default: avg10
                    description: Which of the kernel's averages is read.
                    enum:
                    - avg10
                    - avg60
                    - avg300
                    type: string
                type: object
              mode:
                default: Audit
                description: >-
                  Audit only reports. Prefer also taints softly. Enforce also closes stalled
                  nodes.
                enum:
                - Audit
                - Prefer
                - Enforce
                type: string
              nodeSelector:
                default: {}
                description: "The nodes that it governs: a label selector, or plain labels. Empty selects all."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label's value is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - Gt
                          - Lt
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                          size(self.values) == 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, with these values.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              relief:
                description: >-
                  Evicts the pod that causes a shortage of memory. Unset evicts nothing. Outside
                  Enforce it only reports.
                nullable: true
                properties:
                  after:
                    default: 2m
                    description: >-
                      How long a node must have been Stalled, and how long it gets to recover after
                      an eviction.
                    maxLength: 40
                    minLength: 2
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                  maxPerHour:
                    default: 6
                    description: >-
                      No pod is evicted while the whole cluster has had this many such evictions in
                      the last hour.
                    format: int64
                    maximum: 200.0
                    minimum: 0.0
                    type: integer
                type: object
              score:
                default:
                  avoidAbove: 15.0
                  weights:
                    cpu: 1.0
                    io: 0.5
                    memory: 1.0
                description: How nodes are ranked, and when one is Pressured.
                properties:
                  avoidAbove:
                    default: 15.0
                    description: Pressured above this. The score falls from 10 at no pressure to 0 at twice this.
                    maximum: 100.0
                    minimum: 0.0
                    type: number
                  weights:
                    default:
                      cpu: 1.0
                      io: 0.5
                      memory: 1.0
                    description: >-
                      A node's pressure is the largest of its some.avg60 readings, each times its
                      weight.
                    properties:
                      cpu:
                        default: 1.0
                        description: Fades in between 40% and 70% CPU use.
                        maximum: 100.0
                        minimum: 0.0
                        type: number
                      io:
                        default: 0.5
                        description: At 0, and with no io threshold, kubelets are asked for their shorter Summary.
                        maximum: 100.0
                        minimum: 0.0
                        type: number
                      memory:
                        default: 1.0
                        description: Self-inflicted pressure is left out.
                        maximum: 100.0
                        minimum: 0.0
                        type: number
                    type: object
                type: object
            type: object
          status:
            nullable: true
            properties:
              calm:
                default: 0
                description: Nodes that are Calm.
                format: int64
                minimum: 0.0
                type: integer
              closed:
                default: 0
                description: Stalled nodes that are closed to new pods.
                format: int64
                minimum: 0.0
                type: integer
              evictions:
                description: The pods that relief has evicted in the last day, the oldest first.
                items:
                  properties:
                    at:
                      description: When it was evicted.
                      format: date-time
                      type: string
                    node:
                      description: The node that it was evicted from.
                      type: string
                    pod:
                      description: The pod, as namespace/name.
                      type: string
                    workload:
                      description: Its namespace, and its Deployment or else its owner's uid.
                      type: string
                  required:
                  - at
                  - node
                  - pod
                  - workload
                  type: object
                type: array
              history:
                description: The last 100 stalls, the oldest first.
                items:
                  properties:
                    causes:
                      default: []
                      description: >-
                        The pods that were furthest over their memory requests, the likeliest cause
                        first.
                      items:
                        properties:
                          pod:
                            description: The pod, as namespace/name.
                            type: string
                          requestedBytes:
                            description: The memory that it asked for.
                            format: int64
                            minimum: 0.0
                            type: integer
                          usedBytes:
                            description: Its working set.
                            format: int64
                            minimum: 0.0
                            type: integer
                        required:
                        - pod
                        - requestedBytes
                        - usedBytes
                        type: object
                      type: array
                    from:
                      description: When it became Stalled.
                      format: date-time
                      type: string
                    node:
                      description: The node that stalled.
                      type: string
                    reason:
                      description: The reading, and the threshold that it passed.
                      type: string
                    until:
                      description: When that ended. Absent while it lasts.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - from
                  - node
                  - reason
                  type: object
                type: array
              nodes:
                default: 0
                description: Nodes that follow this policy.
                format: int64
                minimum: 0.0
                type: integer
              pressured:
                default: 0
                description: Nodes that are Pressured.
                format: int64
                minimum: 0.0
                type: integer
              stalled:
                default: 0
                description: Nodes that are Stalled, whether closed or not.
                format: int64
                minimum: 0.0
                type: integer
              stalledSeconds:
                default: 0
                description: The total length of the stalls that have ended.
                format: int64
                minimum: 0.0
                type: integer
              stalls:
                default: 0
                description: How often a node has become Stalled.
                format: int64
                minimum: 0.0
                type: integer
              unknown:
                default: 0
                description: Nodes with no usable reading.
                format: int64
                minimum: 0.0
                type: integer
              warnings:
                description: What is wrong with this policy.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: PressurePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: workloadpolicies.stallgate.dev
spec:
  group: stallgate.dev
  names:
    categories:
    - stallgate
    kind: WorkloadPolicy
    plural: workloadpolicies
    singular: workloadpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.gang.jobs
      name: Gangs
      type: string
    - jsonPath: .spec.topologyKey
      name: Topology
      type: string
    - jsonPath: .spec.priorityClassName
      name: Priority
      type: string
    - jsonPath: .status.warnings[0]
      name: Warning
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Defaults for Jobs, Pods, Workloads and PodGroups. Of the policies that match,
          the first by name to set a field wins.
        properties:
          spec:
            description: The defaults, and the objects that get them.
            properties:
              disruptionMode:
                description: Whether the scheduler preempts a native gang pod by pod, or whole.
                enum:
                - Pod
                - Group
                - null
                nullable: true
                type: string
              gang:
                default: {}
                description: What becomes a gang.
                properties:
                  frameworks:
                    description: >-
                      The frameworks whose pods become gangs. RayCluster covers RayJobs and
                      RayServices too.
                    items:
                      enum:
                      - All
                      - JobSet
                      - LeaderWorkerSet
                      - PyTorchJob
                      - MPIJob
                      - TrainJob
                      - RayCluster
                      type: string
                    maxItems: 16
                    nullable: true
                    type: array
                  jobs:
                    description: >-
                      Indexed makes a gang of each Indexed Job with parallelism == completions > 1
                      that nothing, or a CronJob, owns.
                    enum:
                    - None
                    - Indexed
                    - null
                    nullable: true
                    type: string
                  minCount:
                    description: >-
                      For a Workload or PodGroup that gives no policy. Without it, such a group is
                      basic.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              kueue:
                description: "Honours what tenants have written for Kueue: its queue and priority labels, its topology annotations and its pod groups. A suspended Job with its queue label is resumed as it is created. `{}` turns this on."
                nullable: true
                properties:
                  topologies:
                    description: >-
                      Kueue's Topologies. A gang that fits no domain of its preferred level tries the
                      wider levels of the first one that has that level.
                    items:
                      properties:
                        levels:
                          description: Node labels, the widest first, as Kueue lists them.
                          items:
                            maxLength: 317
                            type: string
                          maxItems: 16
                          type: array
                      required:
                      - levels
                      type: object
                    maxItems: 64
                    type: array
                type: object
              namespaceSelector:
                default: {}
                description: Which of the enabled namespaces it applies in. Empty selects all.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label's value is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - Gt
                          - Lt
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                          size(self.values) == 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, with these values.
                    type: object
                type: object
              preferredTopologyKeys:
                description: >-
                  Node labels, the tightest first. A gang goes to one domain of the first in
                  which it fits now, and else anywhere that topologyKey allows.
                items:
                  maxLength: 317
                  type: string
                maxItems: 8
                nullable: true
                type: array
              priorityClassName:
                description: For work that names no PriorityClass, or the global default.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              resourceClaims:
                description: Claims to add, each from a template or an existing ResourceClaim.
                items:
                  properties:
                    containers:
                      description: The containers that use it. The default is the first.
                      items:
                        type: string
                      type: array
                    name:
                      description: The name by which containers refer to the claim.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    resourceClaimName:
                      description: An existing ResourceClaim in the workload's namespace.
                      nullable: true
                      type: string
                    resourceClaimTemplateName:
                      description: A ResourceClaimTemplate in the workload's namespace.
                      nullable: true
                      type: string
                    scope:
                      default: Pod
                      description: Pod gives each pod a claim. Group gives all members one.
                      enum:
                      - Pod
                      - Group
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of resourceClaimName and resourceClaimTemplateName
                    rule: has(self.resourceClaimName) != has(self.resourceClaimTemplateName)
                maxItems: 16
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              selector:
                default: {}
                description: >-
                  Selects on the Job, Pod, Workload or PodGroup. A group made for a Job goes by
                  the Job, and a framework's gang by the labels of its objects and their pod
                  templates together.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label's value is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - Gt
                          - Lt
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                          size(self.values) == 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, with these values.
                    type: object
                type: object
              topologyKey:
                description: The node label whose value all members of a gang must share.
                maxLength: 317
                nullable: true
                pattern: ^([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                type: string
            type: object
          status:
            nullable: true
            properties:
              warnings:
                description: What is wrong with this policy.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: WorkloadPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: queues.stallgate.dev
spec:
  group: stallgate.dev
  names:
    categories:
    - stallgate
    kind: Queue
    plural: queues
    singular: queue
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.state
      name: State
      type: string
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.usage
      name: Usage
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.head.name
      name: Head
      priority: 1
      type: string
    - jsonPath: .status.warnings[0]
      name: Warning
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A quota for a namespace's pods. What does not fit waits its turn.
        properties:
          spec:
            description: How much may run at once, and how the rest waits.
            properties:
              allowUnsetRequests:
                description: >-
                  Takes a pod that leaves a capped cpu or memory request or limit unset, and
                  counts that as zero. Unset refuses such a pod.
                nullable: true
                type: boolean
              backfill:
                default: Learned
                description: "Which work may use room that is reserved for a head: what will end in time by its deadline or its like's past runs, by its deadline alone, or none."
                enum:
                - Learned
                - Deadlines
                - None
                type: string
              budget:
                description: >-
                  The resource-hours that it may use in a period. Once they are spent, new work
                  waits.
                nullable: true
                properties:
                  hours:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: "Hours of each resource, in the keys of a quota: 8 GPUs for 2 hours spend 16."
                    maxProperties: 16
                    minProperties: 1
                    type: object
                  per:
                    description: By the UTC calendar. A week begins on Monday.
                    enum:
                    - Day
                    - Week
                    - Month
                    type: string
                required:
                - hours
                - per
                type: object
              flavors:
                description: >-
                  The flavors of its pool that it may use, in the order in which they are tried.
                  Unset is all of them, in the pool's order. The queue's quota and guarantee stay
                  totals over all flavors.
                items:
                  properties:
                    guaranteed:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                        x-kubernetes-preserve-unknown-fields: true
                      description: >-
                        The part of this flavor that the queue gets first, and may reclaim. It may not
                        be above the flavor's quota.
                      maxProperties: 256
                      type: object
                    name:
                      description: The name of one of its pool's flavors.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    quota:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                        x-kubernetes-preserve-unknown-fields: true
                      description: >-
                        The most that the queue may use in this flavor. A key that is left out has no
                        cap of its own.
                      maxProperties: 256
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: two flavors have the same name; list each flavor once
                  rule: self.all(a, self.exists_one(b, b.name == a.name))
              guaranteed:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                description: The part of the pool that this queue gets first, and may reclaim.
                maxProperties: 256
                type: object
              launcherShare:
                description: >-
                  The most of its quota or pool that launchers, such as Spark drivers, hold
                  together. Unset is 50%, or 100% with a selector.
                maximum: 100.0
                minimum: 0.0
                nullable: true
                pattern: ^(100|[0-9]{1,2})%$
                x-kubernetes-int-or-string: true
              lendable:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  The most of its idle guarantee that other queues may borrow. For a key that is
                  left out, they may borrow all of it.
                maxProperties: 256
                type: object
              maxRunTime:
                description: Caps each pod's activeDeadlineSeconds. Skips pods with restartPolicy Always.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
                x-kubernetes-validations:
                - message: must be longer than 0s
                  rule: duration(self) > duration('0s')
              maxWait:
                description: A pod that has waited this long fails. Skips pods with restartPolicy Always.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
                x-kubernetes-validations:
                - message: must be longer than 0s
                  rule: duration(self) > duration('0s')
              maxWaiting:
                default: 10000
                description: The most pods that may wait. More are refused.
                format: int32
                maximum: 2147483647.0
                minimum: 1.0
                type: integer
              overtakeFor:
                default: 5m
                description: Smaller work may pass a blocked head until the head has waited this long.
                maxLength: 40
                minLength: 2
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
              pool:
                description: The Pool whose capacity this queue shares.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              preemptAfter:
                description: >-
                  Work that has waited this long stops running pods of lower priority in this
                  queue, to make room. Unset never does.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
              priority:
                default: 0
                description: In a pool, queues of higher priority are served first.
                format: int32
                type: integer
              quota:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                description: "ResourceQuota's keys: cpu, memory, limits.cpu, pods, nvidia.com/gpu, a device class. Unset is unlimited."
                maxProperties: 256
                type: object
              selector:
                description: The pods that must use this queue, whatever their label says.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label's value is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - Gt
                          - Lt
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                          size(self.values) == 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, with these values.
                    type: object
                type: object
              shareBy:
                description: >-
                  A label key, such as user. Within a priority, the value that holds least goes
                  next.
                maxLength: 317
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "must be a label key, such as user or example.com/owner: at most 63 letters, digits, '-', '_' and '.', after an optional domain and '/'"
                  rule: "!format.qualifiedName().validate(self).hasValue()"
              startTimeout:
                default: 15m
                description: >-
                  How long released work has to be placed, and a gang that has lost a member has
                  to be whole again.
                maxLength: 40
                minLength: 2
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
                x-kubernetes-validations:
                - message: must be longer than 0s
                  rule: duration(self) > duration('0s')
              state:
                default: Open
                description: Paused releases nothing. Closed takes nothing new.
                enum:
                - Open
                - Paused
                - Closed
                type: string
              surge:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  How far over the quota a pod may go that replaces a running pod of its own
                  workload, as in a rollout.
                maxProperties: 256
                type: object
              weight:
                default: 1.0
                description: Its share of a busy pool, relative to the other queues.
                format: double
                maximum: 1000000.0
                type: number
                x-kubernetes-validations:
                - message: must be more than 0
                  rule: self > 0.0
            type: object
          status:
            nullable: true
            properties:
              budget:
                description: How much of its budget is spent.
                nullable: true
                properties:
                  renews:
                    description: When the next period begins.
                    format: date-time
                    type: string
                  spent:
                    additionalProperties:
                      format: double
                      type: number
                    description: The hours of each resource in the present period.
                    type: object
                required:
                - renews
                - spent
                type: object
              bypassed:
                description: "In a best-effort namespace: how many of its running pods started without queueing."
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              conditions:
                description: Ready is True while it is in force.
                items:
                  properties:
                    lastTransitionTime:
                      default: "1970-01-01T00:00:00Z"
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, in full.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that it is about.
                      format: int64
                      type: integer
                    reason:
                      default: ""
                      description: Why, as one word.
                      type: string
                    status:
                      default: ""
                      description: True or False.
                      type: string
                    type:
                      default: ""
                      description: Ready.
                      type: string
                  type: object
                type: array
              flavors:
                description: What it is charged in each flavor.
                items:
                  properties:
                    name:
                      default: ""
                      description: The flavor's name.
                      type: string
                    used:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                        x-kubernetes-preserve-unknown-fields: true
                      default: {}
                      description: What the pods in this flavor are charged.
                      type: object
                  type: object
                type: array
              forecasts:
                description: When the first 10 units of its line are expected to start.
                items:
                  properties:
                    basis:
                      description: What that rests on.
                      enum:
                      - deadlines
                      - history
                      - reclaim
                      - null
                      nullable: true
                      type: string
                    message:
                      description: Why no start can be told.
                      nullable: true
                      type: string
                    neverFits:
                      description: It would not fit even with nothing else running, so it is ahead of nobody.
                      type: boolean
                    pod:
                      description: The pod, or one member of the gang.
                      type: string
                    start:
                      description: When it is expected to start.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - pod
                  type: object
                type: array
              head:
                description: The unit that is next.
                nullable: true
                properties:
                  blocked:
                    description: Waiting alone will not start it, so someone has to act.
                    type: boolean
                  expectedStart:
                    description: When it is expected to start, if that can be told.
                    format: date-time
                    nullable: true
                    type: string
                  message:
                    description: Why it waits, with figures.
                    type: string
                  name:
                    description: The pod, or the gang.
                    type: string
                  reason:
                    description: Why it waits, as one word.
                    type: string
                  since:
                    description: When it arrived.
                    format: date-time
                    type: string
                required:
                - message
                - name
                - reason
                - since
                type: object
              history:
                description: Its resource-hours by day, for 13 months. `stallgate usage` shows them.
                nullable: true
                properties:
                  decayed:
                    additionalProperties:
                      format: double
                      type: number
                    description: Its mean usage, in which the past fades by its Pool's usageHalfLife.
                    type: object
                  months:
                    additionalProperties:
                      additionalProperties:
                        items:
                          format: double
                          type: number
                        type: array
                      type: object
                    default: {}
                    description: "For each month, such as 2026-01, and each resource: its hours on each day from the first, in UTC."
                    type: object
                  through:
                    default: "1970-01-01T00:00:00Z"
                    description: All usage until then is counted here, and none after.
                    format: date-time
                    type: string
                  total:
                    additionalProperties:
                      format: double
                      type: number
                    description: The hours of each resource since counting began.
                    type: object
                type: object
              lastRefusal:
                description: When it last did, to within a few seconds.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              overQuotaSeconds:
                description: "In an audit namespace: for how long in all it has been over its quota, counted each time that ends."
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              poolFree:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                description: What its pool has free. Given while work waits.
                nullable: true
                type: object
              recent:
                description: The last releases, 50 at most.
                nullable: true
                properties:
                  lastRelease:
                    description: When the last one was.
                    format: date-time
                    type: string
                  longestWait:
                    description: The longest of their waits.
                    maxLength: 40
                    minLength: 2
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                  medianWait:
                    description: The median of their waits.
                    maxLength: 40
                    minLength: 2
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                  pace:
                    description: The mean time between releases of work that had to wait.
                    maxLength: 40
                    minLength: 2
                    nullable: true
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                required:
                - lastRelease
                - longestWait
                - medianWait
                type: object
              refused:
                description: How many pods and Jobs it has refused.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              runTimes:
                description: >-
                  The last runs of each kind of work, from which run times are guessed. 256 kinds
                  at most.
                items:
                  properties:
                    like:
                      description: A Job, a CronJob, a task, a user, or the whole queue.
                      type: string
                    seconds:
                      description: How long each of its last 5 runs took.
                      items:
                        format: int64
                        minimum: 0.0
                        type: integer
                      type: array
                  required:
                  - like
                  - seconds
                  type: object
                type: array
              running:
                default: 0
                description: Pods that are charged.
                format: int64
                minimum: 0.0
                type: integer
              share:
                description: Its dominant share of the pool, in percent.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              takenBack:
                description: >-
                  The last 50 workloads whose pods stallgate has stopped, the oldest first.
                  `stallgate why` shows them.
                items:
                  properties:
                    last:
                      description: When it last happened.
                      format: date-time
                      type: string
                    reason:
                      description: Why, as in the Events of its pods.
                      type: string
                    times:
                      description: How often. Pods that are stopped together count once.
                      format: int64
                      minimum: 0.0
                      type: integer
                    work:
                      description: Such as job/build.
                      type: string
                    workload:
                      description: "What tells it from other work of that name: mostly its uid."
                      type: string
                  required:
                  - last
                  - reason
                  - times
                  - work
                  - workload
                  type: object
                type: array
              usage:
                default: ""
                description: The same against the quota, as one line.
                type: string
              used:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                default: {}
                description: What its released pods and their devices are charged.
                type: object
              waiting:
                default: 0
                description: Pods that wait.
                format: int64
                minimum: 0.0
                type: integer
              warnings:
                description: What is wrong with this queue, and the fix.
                items:
                  type: string
                type: array
              wouldHaveWaited:
                description: "In an audit namespace: how many pods have arrived that did not fit."
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              wouldRefuse:
                description: The workloads whose next pod it would refuse, 50 at most.
                items:
                  properties:
                    message:
                      description: Why, and the fix.
                      type: string
                    workload:
                      description: Such as deployment/web.
                      type: string
                  required:
                  - message
                  - workload
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Queue
        type: object
        x-kubernetes-validations:
        - message: >-
            a Queue's name goes into a label of its pods, so it may have at most 63
            characters
          optionalOldSelf: true
          rule: oldSelf.hasValue() || size(self.metadata.name) <= 63
        - message: flavors are defined by a Pool; set spec.pool, or take out spec.flavors
          rule: "!has(self.spec.flavors) || size(self.spec.flavors) == 0 || has(self.spec.pool)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: pools.stallgate.dev
spec:
  group: stallgate.dev
  names:
    categories:
    - stallgate
    kind: Pool
    plural: pools
    singular: pool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.usage
      name: Usage
      type: string
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .spec.reclaimAfter
      name: Reclaim
      type: string
    - jsonPath: .spec.parent
      name: Parent
      priority: 1
      type: string
    - jsonPath: .status.warnings[0]
      name: Warning
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cap that several Queues share.
        properties:
          spec:
            anyOf:
            - required:
              - capacity
            - required:
              - nodeSelector
            - required:
              - flavors
            - required:
              - parent
            description: What the queues share, and whether borrowed room is taken back.
            properties:
              budget:
                description: The resource-hours that all its queues together may use in a period.
                nullable: true
                properties:
                  hours:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: "Hours of each resource, in the keys of a quota: 8 GPUs for 2 hours spend 16."
                    maxProperties: 16
                    minProperties: 1
                    type: object
                  per:
                    description: By the UTC calendar. A week begins on Monday.
                    enum:
                    - Day
                    - Week
                    - Month
                    type: string
                required:
                - hours
                - per
                type: object
              capacity:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                description: A fixed cap, in the keys of a Queue's quota.
                maxProperties: 256
                nullable: true
                type: object
              defaultQueue:
                description: >-
                  The spec of the Queue `default` that such a namespace gets. Its pool is always
                  this one.
                nullable: true
                properties:
                  allowUnsetRequests:
                    description: >-
                      Takes a pod that leaves a capped cpu or memory request or limit unset, and
                      counts that as zero. Unset refuses such a pod.
                    nullable: true
                    type: boolean
                  backfill:
                    default: Learned
                    description: "Which work may use room that is reserved for a head: what will end in time by its deadline or its like's past runs, by its deadline alone, or none."
                    enum:
                    - Learned
                    - Deadlines
                    - None
                    type: string
                  budget:
                    description: >-
                      The resource-hours that it may use in a period. Once they are spent, new work
                      waits.
                    nullable: true
                    properties:
                      hours:
                        additionalProperties:
                          minimum: 0.0
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: "Hours of each resource, in the keys of a quota: 8 GPUs for 2 hours spend 16."
                        maxProperties: 16
                        minProperties: 1
                        type: object
                      per:
                        description: By the UTC calendar. A week begins on Monday.
                        enum:
                        - Day
                        - Week
                        - Month
                        type: string
                    required:
                    - hours
                    - per
                    type: object
                  flavors:
                    description: >-
                      The flavors of its pool that it may use, in the order in which they are tried.
                      Unset is all of them, in the pool's order. The queue's quota and guarantee stay
                      totals over all flavors.
                    items:
                      properties:
                        guaranteed:
                          additionalProperties:
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                            x-kubernetes-preserve-unknown-fields: true
                          description: >-
                            The part of this flavor that the queue gets first, and may reclaim. It may not
                            be above the flavor's quota.
                          maxProperties: 256
                          type: object
                        name:
                          description: The name of one of its pool's flavors.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        quota:
                          additionalProperties:
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                            x-kubernetes-preserve-unknown-fields: true
                          description: >-
                            The most that the queue may use in this flavor. A key that is left out has no
                            cap of its own.
                          maxProperties: 256
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 8
                    type: array
                    x-kubernetes-validations:
                    - message: two flavors have the same name; list each flavor once
                      rule: self.all(a, self.exists_one(b, b.name == a.name))
                  guaranteed:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: The part of the pool that this queue gets first, and may reclaim.
                    maxProperties: 256
                    type: object
                  launcherShare:
                    description: >-
                      The most of its quota or pool that launchers, such as Spark drivers, hold
                      together. Unset is 50%, or 100% with a selector.
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  lendable:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: >-
                      The most of its idle guarantee that other queues may borrow. For a key that is
                      left out, they may borrow all of it.
                    maxProperties: 256
                    type: object
                  maxRunTime:
                    description: Caps each pod's activeDeadlineSeconds. Skips pods with restartPolicy Always.
                    maxLength: 40
                    minLength: 2
                    nullable: true
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than 0s
                      rule: duration(self) > duration('0s')
                  maxWait:
                    description: A pod that has waited this long fails. Skips pods with restartPolicy Always.
                    maxLength: 40
                    minLength: 2
                    nullable: true
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than 0s
                      rule: duration(self) > duration('0s')
                  maxWaiting:
                    default: 10000
                    description: The most pods that may wait. More are refused.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    type: integer
                  overtakeFor:
                    default: 5m
                    description: Smaller work may pass a blocked head until the head has waited this long.
                    maxLength: 40
                    minLength: 2
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                  pool:
                    description: The Pool whose capacity this queue shares.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  preemptAfter:
                    description: >-
                      Work that has waited this long stops running pods of lower priority in this
                      queue, to make room. Unset never does.
                    maxLength: 40
                    minLength: 2
                    nullable: true
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                  priority:
                    default: 0
                    description: In a pool, queues of higher priority are served first.
                    format: int32
                    type: integer
                  quota:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: "ResourceQuota's keys: cpu, memory, limits.cpu, pods, nvidia.com/gpu, a device class. Unset is unlimited."
                    maxProperties: 256
                    type: object
                  selector:
                    description: The pods that must use this queue, whatever their label says.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label's value is compared.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                              size(self.values) == 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be present, with these values.
                        type: object
                    type: object
                  shareBy:
                    description: >-
                      A label key, such as user. Within a priority, the value that holds least goes
                      next.
                    maxLength: 317
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a label key, such as user or example.com/owner: at most 63 letters, digits, '-', '_' and '.', after an optional domain and '/'"
                      rule: "!format.qualifiedName().validate(self).hasValue()"
                  startTimeout:
                    default: 15m
                    description: >-
                      How long released work has to be placed, and a gang that has lost a member has
                      to be whole again.
                    maxLength: 40
                    minLength: 2
                    pattern: >-
                      ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than 0s
                      rule: duration(self) > duration('0s')
                  state:
                    default: Open
                    description: Paused releases nothing. Closed takes nothing new.
                    enum:
                    - Open
                    - Paused
                    - Closed
                    type: string
                  surge:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: >-
                      How far over the quota a pod may go that replaces a running pod of its own
                      workload, as in a rollout.
                    maxProperties: 256
                    type: object
                  weight:
                    default: 1.0
                    description: Its share of a busy pool, relative to the other queues.
                    format: double
                    maximum: 1000000.0
                    type: number
                    x-kubernetes-validations:
                    - message: must be more than 0
                      rule: self > 0.0
                type: object
              elastic:
                description: >-
                  An autoscaler adds nodes, so a pod of high priority, or a gang with a topology,
                  is released even if no node has room for it.
                type: boolean
              flavors:
                description: >-
                  The kinds of node that it has, in the order in which they are tried. No node
                  may match two of them. Unset takes those of the nearest pool above it that has any.
                items:
                  properties:
                    capacity:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                        x-kubernetes-preserve-unknown-fields: true
                      description: >-
                        The most that the pool, with the pools under it, may use in this flavor. A key
                        that is left out has no cap of its own.
                      maxProperties: 256
                      type: object
                    name:
                      description: The name by which Queues, and pools under this one, refer to it.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    nodeLabels:
                      additionalProperties:
                        maxLength: 63
                        type: string
                      description: >-
                        The labels that its nodes have. A pod that is released in this flavor gets them
                        as its nodeSelector.
                      maxProperties: 8
                      type: object
                    tolerations:
                      description: Tolerations that are added to such a pod, for the taints of these nodes.
                      items:
                        properties:
                          effect:
                            description: NoSchedule, PreferNoSchedule or NoExecute. Unset is all three.
                            nullable: true
                            type: string
                          key:
                            description: >-
                              The taint's key. Without one, the operator must be Exists, and every taint is
                              tolerated.
                            nullable: true
                            type: string
                          operator:
                            description: Equal or Exists. Unset is Equal.
                            nullable: true
                            type: string
                          value:
                            description: The taint's value, for Equal.
                            nullable: true
                            type: string
                        type: object
                      maxItems: 8
                      type: array
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: "a flavor needs nodeLabels, such as {gpu: h100}; a pool with one kind of node needs no flavors"
                    rule: has(self.nodeLabels) && size(self.nodeLabels) > 0
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: two flavors have the same name; list each flavor once
                  rule: self.all(a, self.exists_one(b, b.name == a.name))
                - message: >-
                    two flavors could match one node; give both the same key in nodeLabels, with
                    different values
                  rule: >-
                    self.all(a, self.all(b, a.name == b.name || !has(a.nodeLabels) ||
                    !has(b.nodeLabels) || a.nodeLabels.exists(key, key in b.nodeLabels && a.nodeLabels[key] !=
                    b.nodeLabels[key])))
              guaranteed:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                description: The part of its parent that this pool gets first, and may reclaim.
                maxProperties: 256
                type: object
              headroom:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  Room that is never lent. It is kept for work within its guarantee, and for pods
                  outside the pool.
                maxProperties: 256
                type: object
              maxPressureWait:
                description: >-
                  The longest that pressure holds guaranteed work back, unless the pool's own
                  batch work causes it. Unset is 15m. With 0s, pressure holds no work back.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
              maxVictimGrace:
                description: Caps the grace period of a pod that is taken back. Unset is 10m.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
              minRunTime:
                description: >-
                  Work that has run for less than this is never stopped to make room for other
                  work. Unset protects none.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
              namespaceSelector:
                description: >-
                  An enabled namespace that matches, and has no Queue, is given defaultQueue in
                  this pool. Unset matches none.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label's value is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - Gt
                          - Lt
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                          size(self.values) == 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, with these values.
                    type: object
                type: object
              nodeSelector:
                description: "A live cap: what these nodes have free while ready, not cordoned and not closed. Also confines the pool's pods."
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label's value is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - Gt
                          - Lt
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) ||
                          size(self.values) == 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, with these values.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              overrideDisruptionBudgetsAfter:
                description: >-
                  A PodDisruptionBudget yields to guaranteed work that has waited this long.
                  Unset never overrides one.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
              pack:
                description: >-
                  Which pods are steered to partly used nodes, so that whole nodes stay free.
                  Unset is Devices.
                enum:
                - Devices
                - All
                - None
                - null
                nullable: true
                type: string
              parent:
                description: >-
                  The Pool that this one is a part of. Its usage also counts there, and pools
                  with one parent lend to each other first.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              priority:
                description: In its parent, pools and queues of higher priority are served first. Unset is 0.
                format: int32
                nullable: true
                type: integer
              reclaimAfter:
                description: >-
                  Work within its queue's guarantee takes borrowed room back after waiting this
                  long. Unset never does.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
              reclaimBarePods:
                default: false
                description: Also take back pods that no controller would recreate.
                type: boolean
              reclaimFor:
                description: "Who may take borrowed room back: a queue that is within its guarantee, or also one that is under its weighted share. Unset is Guarantee."
                enum:
                - Guarantee
                - FairShare
                - null
                nullable: true
                type: string
              usageHalfLife:
                description: >-
                  Orders queues by their past usage, which counts half as much after this long.
                  Unset goes by what they hold now.
                maxLength: 40
                minLength: 2
                nullable: true
                pattern: >-
                  ^(([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,6}\.[0-9]{1,3}[hms])$
                type: string
                x-kubernetes-validations:
                - message: must be longer than 0s
                  rule: duration(self) > duration('0s')
              weight:
                description: >-
                  Its share of a busy parent, relative to the parent's other pools and queues.
                  Unset is 1.
                format: double
                maximum: 1000000.0
                nullable: true
                type: number
                x-kubernetes-validations:
                - message: must be more than 0
                  rule: self > 0.0
            type: object
          status:
            nullable: true
            properties:
              budget:
                description: How much of its budget is spent.
                nullable: true
                properties:
                  renews:
                    description: When the next period begins.
                    format: date-time
                    type: string
                  spent:
                    additionalProperties:
                      format: double
                      type: number
                    description: The hours of each resource in the present period.
                    type: object
                required:
                - renews
                - spent
                type: object
              capacity:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                default: {}
                description: "The cap now: the lower of the fixed and the live one."
                type: object
              closedNodes:
                description: Selected nodes that are closed, cordoned or not ready.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              conditions:
                description: Ready is True while it is in force.
                items:
                  properties:
                    lastTransitionTime:
                      default: "1970-01-01T00:00:00Z"
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, in full.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that it is about.
                      format: int64
                      type: integer
                    reason:
                      default: ""
                      description: Why, as one word.
                      type: string
                    status:
                      default: ""
                      description: True or False.
                      type: string
                    type:
                      default: ""
                      description: Ready.
                      type: string
                  type: object
                type: array
              departed:
                description: >-
                  The resource-hours of each Queue that has been deleted. `stallgate usage` shows
                  them.
                items:
                  properties:
                    history:
                      default:
                        months: {}
                        through: "1970-01-01T00:00:00Z"
                      description: Its resource-hours.
                      properties:
                        decayed:
                          additionalProperties:
                            format: double
                            type: number
                          description: Its mean usage, in which the past fades by its Pool's usageHalfLife.
                          type: object
                        months:
                          additionalProperties:
                            additionalProperties:
                              items:
                                format: double
                                type: number
                              type: array
                            type: object
                          default: {}
                          description: "For each month, such as 2026-01, and each resource: its hours on each day from the first, in UTC."
                          type: object
                        through:
                          default: "1970-01-01T00:00:00Z"
                          description: All usage until then is counted here, and none after.
                          format: date-time
                          type: string
                        total:
                          additionalProperties:
                            format: double
                            type: number
                          description: The hours of each resource since counting began.
                          type: object
                      type: object
                    namespace:
                      default: ""
                      description: The Queue's namespace.
                      type: string
                    queue:
                      default: ""
                      description: Its name.
                      type: string
                    uid:
                      default: ""
                      description: Its uid. Empty in the entry that sums those for which there is no more room.
                      type: string
                  type: object
                type: array
              flavors:
                description: What its queues are charged in each flavor.
                items:
                  properties:
                    name:
                      default: ""
                      description: The flavor's name.
                      type: string
                    used:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                        x-kubernetes-preserve-unknown-fields: true
                      default: {}
                      description: What the pods in this flavor are charged.
                      type: object
                  type: object
                type: array
              history:
                description: The resource-hours of all its queues together, those that are gone included.
                nullable: true
                properties:
                  decayed:
                    additionalProperties:
                      format: double
                      type: number
                    description: Its mean usage, in which the past fades by its Pool's usageHalfLife.
                    type: object
                  months:
                    additionalProperties:
                      additionalProperties:
                        items:
                          format: double
                          type: number
                        type: array
                      type: object
                    default: {}
                    description: "For each month, such as 2026-01, and each resource: its hours on each day from the first, in UTC."
                    type: object
                  through:
                    default: "1970-01-01T00:00:00Z"
                    description: All usage until then is counted here, and none after.
                    format: date-time
                    type: string
                  total:
                    additionalProperties:
                      format: double
                      type: number
                    description: The hours of each resource since counting began.
                    type: object
                type: object
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              openNodes:
                description: Selected nodes that count now.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              outside:
                description: The namespaces that take its room from outside it, 10 at most.
                items:
                  properties:
                    namespace:
                      description: Its name.
                      type: string
                    used:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                        x-kubernetes-preserve-unknown-fields: true
                      description: The requests of its pods.
                      type: object
                  required:
                  - namespace
                  - used
                  type: object
                type: array
              queues:
                default: []
                description: Its queues with the largest shares, 50 at most.
                items:
                  properties:
                    queue:
                      description: The queue, as namespace/name.
                      type: string
                    share:
                      description: Its dominant share, in percent.
                      format: int64
                      minimum: 0.0
                      type: integer
                    waiting:
                      description: Its pods that wait.
                      format: int64
                      minimum: 0.0
                      type: integer
                  required:
                  - queue
                  - share
                  - waiting
                  type: object
                type: array
              running:
                default: 0
                description: Pods that are charged.
                format: int64
                minimum: 0.0
                type: integer
              usage:
                default: ""
                description: The same against the capacity, as one line.
                type: string
              used:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,4})?$
                  x-kubernetes-preserve-unknown-fields: true
                default: {}
                description: What its queues are charged. Includes pods on nodes that have closed.
                type: object
              waiting:
                default: 0
                description: Pods that wait.
                format: int64
                minimum: 0.0
                type: integer
              warnings:
                description: What is wrong with this pool, and the fix.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Pool
        type: object
        x-kubernetes-validations:
        - message: a Pool cannot be its own parent; name another Pool, or take out spec.parent
          rule: "!has(self.spec.parent) || self.spec.parent != self.metadata.name"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stallgate
  labels:
    app.kubernetes.io/name: stallgate
rules:
- apiGroups: [""]
  resources: [pods, nodes, namespaces, limitranges, resourcequotas, persistentvolumeclaims]
  verbs: [get, list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses, podgroups, workloads]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims, resourceclaimtemplates, deviceclasses]
  verbs: [get, list, watch]
- apiGroups: [stallgate.dev]
  resources: [pressurepolicies, workloadpolicies, queues, pools]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets, deployments, statefulsets]
  verbs: [get, list, watch]
- apiGroups: [batch]
  resources: [cronjobs]
  verbs: [get, list, watch]
# Owners, each read by name when a pod names it, for its queue label and its gang.
- {apiGroups: [apps], resources: [replicasets], verbs: [get]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [get]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get]}
- {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get]}
- {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get]}
- {apiGroups: [argoproj.io], resources: [workflows], verbs: [get]}
- {apiGroups: [tekton.dev], resources: [pipelineruns, taskruns], verbs: [get]}
- apiGroups: [stallgate.dev]
  resources: [pressurepolicies/status, workloadpolicies/status, queues/status, pools/status]
  verbs: [patch]
- apiGroups: [stallgate.dev]
  resources: [queues]
  verbs: [release]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# The policies stallgate-own-* narrow the next seven rules to stallgate's own fields and objects.
- apiGroups: [""]
  resources: [pods, pods/status, nodes, nodes/status]
  verbs: [patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups]
  verbs: [create, delete]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [create, delete]
- apiGroups: [stallgate.dev]
  resources: [queues]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stallgate-stats
  labels:
    app.kubernetes.io/name: stallgate
rules:
- apiGroups: [""]
  resources: [nodes/stats]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stallgate-view
  labels:
    app.kubernetes.io/name: stallgate
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups: [stallgate.dev]
  resources: [queues]
  verbs: [get, list, watch]
---
# For people who may run `stallgate release`, which lets work past its quota. Bound to no one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stallgate-releaser
  labels:
    app.kubernetes.io/name: stallgate
rules:
- apiGroups: [stallgate.dev]
  resources: [queues]
  verbs: [get, list, watch, release]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list]
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups]
  verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stallgate
  labels:
    app.kubernetes.io/name: stallgate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stallgate}
subjects:
- {kind: ServiceAccount, name: stallgate, namespace: "stallgate-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stallgate-stats
  labels:
    app.kubernetes.io/name: stallgate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stallgate-stats}
subjects:
- {kind: ServiceAccount, name: stallgate-stats, namespace: "stallgate-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stallgate
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
# RBAC cannot limit `create` to a name. The policy stallgate-own-objects does.
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [stallgate]
  verbs: [get, update]
# The policy stallgate-own-account narrows this to the two annotations that the fence reads.
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [stallgate]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: [stallgate-stats]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stallgate
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stallgate}
subjects:
- {kind: ServiceAccount, name: stallgate, namespace: "stallgate-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: stallgate
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
    app.kubernetes.io/component: server
spec:
  selector:
    app.kubernetes.io/name: stallgate
    app.kubernetes.io/component: server
  ports:
  - {name: https, port: 443, targetPort: https}
  - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stallgate
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
    app.kubernetes.io/component: server
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: stallgate
      app.kubernetes.io/component: server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stallgate
        app.kubernetes.io/component: server
      annotations:
        prometheus.io/port: "8080"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: stallgate
      priorityClassName: "stallgate"
      # A Service named stallgate would otherwise fill the STALLGATE_* variables that set flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # Taints outlive the server, and only the server lifts them.
      tolerations:
      - {key: stallgate.dev/stalled, operator: Exists}
      - {key: stallgate.dev/pressured, operator: Exists}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: stallgate
            app.kubernetes.io/component: server
      containers:
      - name: stallgate
        image: "localhost/stallgate:0.1.0"
        imagePullPolicy: IfNotPresent
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 100m
            memory: 128Mi
        args:
        - serve
        - --namespace=stallgate-system
        - --poll-interval=10s
        - --log-format=text
        - --log-level=info
        - --tls-cert=/etc/stallgate/tls/tls.crt
        - --tls-key=/etc/stallgate/tls/tls.key
        ports:
        - {name: https, containerPort: 8443}
        - {name: metrics, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 2
        # Patient: on a stalled node a slow answer is no reason to start again.
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        # No subPath: such a mount is never updated.
        volumeMounts:
        - {name: tls, mountPath: /etc/stallgate/tls, readOnly: true}
      volumes:
      - name: tls
        secret:
          secretName: stallgate-serving
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: stallgate
  labels:
    app.kubernetes.io/name: stallgate
  annotations:
    # AKS would otherwise rewrite each namespaceSelector, and the next `helm upgrade` would fail with a conflict.
    admissions.enforcer/disabled: "true"
    cert-manager.io/inject-ca-from: stallgate-system/stallgate
webhooks:
- name: enabled.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
- name: audit.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["audit"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
- name: best-effort.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
- name: fail-open.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
# The leader updates a waiting pod to have its owners read again. If this call fails, the pod waits for the next.
- name: owners.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true","best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  objectSelector:
    matchLabels: {stallgate.dev/owners: unread}
  matchConditions:
  - name: stallgate-asks
    expression: request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate'
  rules:
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: stallgate
  labels:
    app.kubernetes.io/name: stallgate
  annotations:
    # AKS would otherwise rewrite each namespaceSelector, and the next `helm upgrade` would fail with a conflict.
    admissions.enforcer/disabled: "true"
    cert-manager.io/inject-ca-from: stallgate-system/stallgate
webhooks:
- name: enabled.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize]}
  - {operations: [CREATE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
- name: audit.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["audit"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize]}
  - {operations: [CREATE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
- name: best-effort.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize]}
  - {operations: [CREATE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
- name: fail-open.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
# Every Binding in the cluster passes here, so it fails open, and soon.
- name: placement.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  - name: names-a-node
    expression: request.kind.kind != 'Pod' || object.spec.?nodeName.orValue('') != ''
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/binding, bindings]}
# Fails open, so that a bad policy can be corrected while no replica runs.
- name: settings.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  rules:
  - operations: [CREATE, UPDATE]
    apiGroups: [stallgate.dev]
    apiVersions: [v1alpha1]
    resources: [pressurepolicies, workloadpolicies, queues, pools]
# This and the next only warn, of workloads that could not restart.
- name: changes.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true","best-effort","audit"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: changes-the-spec-or-the-queue
    expression: >-
      object == null || oldObject == null || object.?spec != oldObject.?spec
      || object.metadata.?labels[?'stallgate.dev/queue'] != oldObject.metadata.?labels[?'stallgate.dev/queue']
  rules:
  - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets]}
  - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [cronjobs]}
  - {operations: [CREATE, UPDATE, DELETE], apiGroups: [""], apiVersions: [v1], resources: [limitranges]}
  - {operations: [DELETE], apiGroups: [stallgate.dev], apiVersions: [v1alpha1], resources: [queues]}
- name: namespaces.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true","best-effort","audit"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: changes-the-labels
    expression: object.metadata.?labels != oldObject.metadata.?labels
  rules:
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: stallgate-ca
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
spec:
  isCA: true
  commonName: stallgate-ca
  secretName: stallgate-ca
  duration: 87600h
  # With the same key, certificates from before and after a renewal verify against either CA certificate.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: stallgate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: stallgate
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
spec:
  secretName: stallgate-serving
  dnsNames: [stallgate.stallgate-system.svc]
  duration: 2160h
  renewBefore: 720h
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {"kind":"Issuer","name":"stallgate-ca"}
---
# A long-lived CA signs the serving certificate, so renewing that one leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: stallgate-self-signed
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: stallgate-ca
  namespace: "stallgate-system"
  labels:
    app.kubernetes.io/name: stallgate
spec:
  ca: {secretName: stallgate-ca}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-fence
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  # The replicas copy the Lease's holder onto their ServiceAccount, a kind that the API server always watches. It would stop watching
  # Leases for good once no binding named them, and after a restart it is slow to find a custom resource.
  paramKind: {apiVersion: v1, kind: ServiceAccount}
  # A parameter that cannot be loaded fails every matching request, whoever sends it. So match only where quota applies.
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: stallgate.dev/enabled
        operator: In
        values: ["true","best-effort"]
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: ["kube-system","stallgate-system"]
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
  - name: is-refused
    expression: >-
      ((request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate' && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && !object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')) || (request.dryRun && object.metadata.?annotations[?'stallgate.dev/released-by'].orValue('') == 'a former leader')) && !(((object.metadata.?annotations[?'stallgate.dev/released-by'].orValue('') != '' && object.metadata.?annotations[?'stallgate.dev/released-by'].orValue('') == params.metadata.?annotations[?'stallgate.dev/leader'].orValue('')) || (object.metadata.?annotations[?'stallgate.dev/released-term'].orValue('').matches('^[0-9]{1,18}$') && int(object.metadata.?annotations[?'stallgate.dev/released-term'].orValue('')) > int(params.metadata.?annotations[?'stallgate.dev/lease-version'].orValue('0')))))
  validations:
  # The second arm: the copy is older than the releaser's term, so it is the copy that is behind.
  - expression: >-
      (object.metadata.?annotations[?'stallgate.dev/released-by'].orValue('') != '' && object.metadata.?annotations[?'stallgate.dev/released-by'].orValue('') == params.metadata.?annotations[?'stallgate.dev/leader'].orValue(''))
      || (object.metadata.?annotations[?'stallgate.dev/released-term'].orValue('').matches('^[0-9]{1,18}$')
      && int(object.metadata.?annotations[?'stallgate.dev/released-term'].orValue('')) > int(params.metadata.?annotations[?'stallgate.dev/lease-version'].orValue('0')))
    reason: Forbidden
    message: only the replica that holds the Lease may release a pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-own-pods
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
  - name: is-refused
    expression: >-
      request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate' && !(([[dyn(object.metadata), dyn(oldObject.metadata)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['labels', 'annotations', 'finalizers', 'managedFields', 'resourceVersion', 'generation'] || m[0][?k] == m[1][?k]))) && [[dyn(object.metadata.?labels.orValue({})), dyn(oldObject.metadata.?labels.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k]))) && [[dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k]))) && object.metadata.?finalizers.orValue([]).filter(i, !(i == 'batch.kubernetes.io/job-tracking')) == oldObject.metadata.?finalizers.orValue([]).filter(i, !(i == 'batch.kubernetes.io/job-tracking'))) && (('batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([])) == ('batch.kubernetes.io/job-tracking' in oldObject.metadata.?finalizers.orValue([])) || (('batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([])) ? oldObject.metadata.?annotations[?'stallgate.dev/preempted'].hasValue() && !object.metadata.?annotations[?'stallgate.dev/preempted'].hasValue() : object.metadata.?annotations[?'stallgate.dev/preempted'].hasValue())) && ([[dyn(object.spec), dyn(oldObject.spec)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['schedulingGates', 'tolerations'] || (k in ['nodeSelector', 'affinity', 'activeDeadlineSeconds'] && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')) || m[0][?k] == m[1][?k]))) && object.spec.?schedulingGates.orValue([]).filter(i, !(i.name == 'stallgate.dev/queue')) == oldObject.spec.?schedulingGates.orValue([]).filter(i, !(i.name == 'stallgate.dev/queue')) && (object.spec.?tolerations.orValue([]).filter(i, !(i.?key.orValue('') == 'stallgate.dev/stalled')) == oldObject.spec.?tolerations.orValue([]).filter(i, !(i.?key.orValue('') == 'stallgate.dev/stalled')) || (oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && !object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && object.metadata.?annotations[?'stallgate.dev/released-flavor'].hasValue()))) && (object.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([]) == oldObject.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([]) || (!object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && oldObject.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([]).all(term, term in object.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([])))) && !((object.metadata.?annotations[?'stallgate.dev/preempted'].hasValue() && !oldObject.metadata.?annotations[?'stallgate.dev/preempted'].hasValue()) || (('batch.kubernetes.io/job-tracking' in oldObject.metadata.?finalizers.orValue([])) && !('batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([])))))
  validations:
  - expression: >-
      [[dyn(object.metadata), dyn(oldObject.metadata)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['labels', 'annotations', 'finalizers', 'managedFields', 'resourceVersion', 'generation'] || m[0][?k] == m[1][?k])))
      && [[dyn(object.metadata.?labels.orValue({})), dyn(oldObject.metadata.?labels.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k])))
      && [[dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k])))
      && object.metadata.?finalizers.orValue([]).filter(i, !(i == 'batch.kubernetes.io/job-tracking')) == oldObject.metadata.?finalizers.orValue([]).filter(i, !(i == 'batch.kubernetes.io/job-tracking'))
    reason: Forbidden
    message: of a pod's metadata, stallgate may change only its own labels and annotations, and a Job's tracking finalizer
  # The mark is how a successor knows to put the finalizer back.
  - expression: >-
      ('batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([])) == ('batch.kubernetes.io/job-tracking' in oldObject.metadata.?finalizers.orValue([]))
      || (('batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([]))
      ? oldObject.metadata.?annotations[?'stallgate.dev/preempted'].hasValue() && !object.metadata.?annotations[?'stallgate.dev/preempted'].hasValue()
      : object.metadata.?annotations[?'stallgate.dev/preempted'].hasValue())
    reason: Forbidden
    message: >-
      stallgate may take a Job's tracking finalizer off only a pod that it marks as preempted, and put it back only as it
      removes that mark
  # The API server itself lets a gated pod's nodeSelector and required node affinity only be narrowed, and a deadline only be shortened.
  - expression: >-
      [[dyn(object.spec), dyn(oldObject.spec)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['schedulingGates', 'tolerations'] || (k in ['nodeSelector', 'affinity', 'activeDeadlineSeconds'] && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')) || m[0][?k] == m[1][?k])))
      && object.spec.?schedulingGates.orValue([]).filter(i, !(i.name == 'stallgate.dev/queue')) == oldObject.spec.?schedulingGates.orValue([]).filter(i, !(i.name == 'stallgate.dev/queue'))
      && (object.spec.?tolerations.orValue([]).filter(i, !(i.?key.orValue('') == 'stallgate.dev/stalled')) == oldObject.spec.?tolerations.orValue([]).filter(i, !(i.?key.orValue('') == 'stallgate.dev/stalled'))
      || (oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && !object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')
      && object.metadata.?annotations[?'stallgate.dev/released-flavor'].hasValue()))
    reason: Forbidden
    message: >-
      of a pod's spec, stallgate may only lift its own gate, and narrow the placement and deadline of a pod that has it;
      and it may add a toleration of its own taint, and those of a flavor as it releases the pod in that
  - expression: >-
      object.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([]) == oldObject.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([])
      || (!object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')
      && oldObject.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([]).all(term, term in object.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([])))
    reason: Forbidden
    message: stallgate may only add to a pod's preferred node affinity, and only as it releases the pod
  # Undoing this is allowed anywhere: a namespace may opt out while a pod is marked.
  - expression: >-
      !((object.metadata.?annotations[?'stallgate.dev/preempted'].hasValue() && !oldObject.metadata.?annotations[?'stallgate.dev/preempted'].hasValue()) || (('batch.kubernetes.io/job-tracking' in oldObject.metadata.?finalizers.orValue([])) && !('batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([]))))
      || namespaceObject.metadata.?labels[?'stallgate.dev/enabled'].orValue('') in ['true', 'best-effort']
      || (object.metadata.?annotations[?'stallgate.dev/moved'].hasValue() && !(request.namespace in ['kube-system', 'stallgate-system']))
    reason: Forbidden
    message: stallgate may mark pods as preempted only in enabled namespaces, or to relieve a node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-own-pod-status
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/status]}
  matchConditions:
  - name: is-refused
    expression: >-
      request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate' && !(([[dyn(object.metadata), dyn(oldObject.metadata)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['managedFields', 'resourceVersion', 'generation'] || m[0][?k] == m[1][?k]))) && [[dyn(object.status), dyn(oldObject.status)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k == 'conditions' || (k in ['phase', 'reason', 'message'] && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && object.status.?phase.orValue('') == 'Failed') || m[0][?k] == m[1][?k]))) && object.status.?conditions.orValue([]).filter(i, !(i.type in ['stallgate.dev/Admitted', 'stallgate.dev/NodeStalled'] || (i.type == 'PodScheduled' && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && object.status.?phase.orValue('') == 'Failed'))) == oldObject.status.?conditions.orValue([]).filter(i, !(i.type in ['stallgate.dev/Admitted', 'stallgate.dev/NodeStalled'] || (i.type == 'PodScheduled' && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && object.status.?phase.orValue('') == 'Failed')))))
  validations:
  - expression: >-
      [[dyn(object.metadata), dyn(oldObject.metadata)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['managedFields', 'resourceVersion', 'generation'] || m[0][?k] == m[1][?k])))
      && [[dyn(object.status), dyn(oldObject.status)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k == 'conditions' || (k in ['phase', 'reason', 'message'] && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && object.status.?phase.orValue('') == 'Failed') || m[0][?k] == m[1][?k])))
      && object.status.?conditions.orValue([]).filter(i, !(i.type in ['stallgate.dev/Admitted', 'stallgate.dev/NodeStalled'] || (i.type == 'PodScheduled' && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && object.status.?phase.orValue('') == 'Failed'))) == oldObject.status.?conditions.orValue([]).filter(i, !(i.type in ['stallgate.dev/Admitted', 'stallgate.dev/NodeStalled'] || (i.type == 'PodScheduled' && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') && object.status.?phase.orValue('') == 'Failed')))
    reason: Forbidden
    message: of a pod's status, stallgate may only set its own condition, and fail a pod that has its gate
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-own-nodes
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status]}
  matchConditions:
  - name: stallgate-asks
    expression: request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate'
  validations:
  - expression: >-
      [[dyn(object.metadata), dyn(oldObject.metadata)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['managedFields', 'resourceVersion', 'generation'] || m[0][?k] == m[1][?k])))
      && [[dyn(object.spec), dyn(oldObject.spec)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k == 'taints' || m[0][?k] == m[1][?k])))
      && object.spec.?taints.orValue([]).filter(i, !(i.key in ['stallgate.dev/stalled', 'stallgate.dev/pressured'] && i.effect != 'NoExecute')) == oldObject.spec.?taints.orValue([]).filter(i, !(i.key in ['stallgate.dev/stalled', 'stallgate.dev/pressured'] && i.effect != 'NoExecute'))
      && [[dyn(object.status), dyn(oldObject.status)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k == 'conditions' || m[0][?k] == m[1][?k])))
      && object.status.?conditions.orValue([]).filter(i, !(i.type == 'stallgate.dev/Stalled')) == oldObject.status.?conditions.orValue([]).filter(i, !(i.type == 'stallgate.dev/Stalled'))
    reason: Forbidden
    message: of a node, stallgate may change only its own condition and its own taints, which never evict
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-own-jobs
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  matchConditions:
  - name: stallgate-asks
    expression: request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate'
  validations:
  - expression: >-
      [[dyn(object.metadata), dyn(oldObject.metadata)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['annotations', 'managedFields', 'resourceVersion', 'generation'] || m[0][?k] == m[1][?k])))
      && [[dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k])))
      && [[dyn(object.spec), dyn(oldObject.spec)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k == 'suspend' || (k == 'activeDeadlineSeconds' && oldObject.metadata.?annotations[?'stallgate.dev/after'].hasValue()) || m[0][?k] == m[1][?k])))
    reason: Forbidden
    message: of a Job, stallgate may change only suspend and its own annotations, and the deadline of one that waits for others
  # Resuming is allowed anywhere: a namespace may opt out while a Job is suspended.
  - expression: >-
      !object.spec.?suspend.orValue(false) || oldObject.spec.?suspend.orValue(false)
      || namespaceObject.metadata.?labels[?'stallgate.dev/enabled'].orValue('') in ['true', 'best-effort']
    reason: Forbidden
    message: stallgate may suspend Jobs only in enabled namespaces
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-own-objects
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction, secrets]}
    - {operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    - {operations: [CREATE], apiGroups: [stallgate.dev], apiVersions: ["*"], resources: [queues]}
    - {operations: [CREATE], apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases]}
    - {operations: [CREATE, DELETE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
    - {operations: [CREATE, DELETE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [podgroups]}
  matchConditions:
  - name: stallgate-asks
    expression: request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate'
  validations:
  - expression: >-
      request.kind.kind != 'Eviction'
      || namespaceObject.metadata.?labels[?'stallgate.dev/enabled'].orValue('') in ['true', 'best-effort']
      || (object.metadata.?annotations[?'stallgate.dev/relief'].hasValue() && !(request.namespace in ['kube-system', 'stallgate-system']))
    reason: Forbidden
    message: stallgate may evict pods only in enabled namespaces, or to relieve a node
  # For a pod whose PodDisruptionBudget has been overridden, and would refuse an eviction.
  - expression: >-
      request.kind.kind != 'Pod'
      || (oldObject.metadata.?annotations[?'stallgate.dev/preempted'].hasValue() && namespaceObject.metadata.?labels[?'stallgate.dev/enabled'].orValue('') in ['true', 'best-effort'])
    reason: Forbidden
    message: stallgate may delete only pods that it has marked as preempted, in enabled namespaces
  - expression: >-
      !(request.kind.kind in ['ResourceClaim', 'PodGroup'])
      || (object == null ? oldObject : object).metadata.?labels[?'stallgate.dev/made-for'].hasValue()
    reason: Forbidden
    message: stallgate may create and delete only claims and groups labelled stallgate.dev/made-for
  # A Secret of the token type would be filled with another account's credentials.
  - expression: >-
      request.kind.kind != 'Secret'
      || (request.name == 'stallgate-tls' && dyn(object).type in ['Opaque', 'kubernetes.io/tls'])
    reason: Forbidden
    message: stallgate may create no Secret but its certificate's, stallgate-tls
  - expression: >-
      request.kind.kind != 'Queue'
      || (request.name == 'default' && has(dyn(object).spec.pool) && namespaceObject.metadata.?labels[?'stallgate.dev/enabled'].orValue('') in ['true', 'best-effort'])
    reason: Forbidden
    message: stallgate may create no Queue but one named default, in a pool, in an enabled namespace
  - expression: request.kind.kind != 'Lease' || request.name == 'stallgate'
    reason: Forbidden
    message: stallgate may create no Lease but its own
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-own-account
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts], resourceNames: [stallgate]}
  matchConditions:
  - name: stallgate-asks
    expression: request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate'
  validations:
  - expression: >-
      [[dyn(object), dyn(oldObject)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k == 'metadata' || m[0][?k] == m[1][?k])))
      && [[dyn(object.metadata), dyn(oldObject.metadata)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['annotations', 'managedFields', 'resourceVersion', 'generation'] || m[0][?k] == m[1][?k])))
      && [[dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['stallgate.dev/leader', 'stallgate.dev/lease-version'] || m[0][?k] == m[1][?k])))
    reason: Forbidden
    message: of its ServiceAccount, stallgate may change only the two annotations that name its leader
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-own-webhooks
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - operations: [UPDATE]
      apiGroups: [admissionregistration.k8s.io]
      apiVersions: [v1]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  matchConditions:
  - name: stallgate-asks
    expression: request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate'
  validations:
  - expression: >-
      [[dyn(object.metadata), dyn(oldObject.metadata)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k in ['managedFields', 'resourceVersion', 'generation'] || m[0][?k] == m[1][?k])))
      && object.?webhooks.orValue([]).map(w, w.name) == oldObject.?webhooks.orValue([]).map(w, w.name)
      && object.?webhooks.orValue([]).all(new, oldObject.webhooks.all(old, new.name != old.name
      || ([[dyn(new), dyn(old)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k == 'clientConfig' || m[0][?k] == m[1][?k])))
      && [[dyn(new.clientConfig), dyn(old.clientConfig)]].all(m, m[0] == m[1] || m.all(side, side.all(k, k == 'caBundle' || m[0][?k] == m[1][?k]))))))
    reason: Forbidden
    message: of its webhook configurations, stallgate may change only each caBundle
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-guard
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: stallgate.dev/enabled
        operator: In
        values: ["true","best-effort"]
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: ["kube-system","stallgate-system"]
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
  - name: is-refused
    expression: >-
      !((((!oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') || object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')) && [[dyn(object.metadata.?labels.orValue({})), dyn(oldObject.metadata.?labels.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, !k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k]))) && [[dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, !k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k])))) || authorizer.group('stallgate.dev').resource('queues').namespace(request.namespace).check('release').allowed()))
  validations:
  # One expression, so that the authorizer is asked only about an update that needs it.
  - expression: >-
      ((!oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')
      || object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue'))
      && [[dyn(object.metadata.?labels.orValue({})), dyn(oldObject.metadata.?labels.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, !k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k])))
      && [[dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))]].all(m, m[0] == m[1] || m.all(side, side.all(k, !k.startsWith('stallgate.dev/') || m[0][?k] == m[1][?k]))))
      || authorizer.group('stallgate.dev').resource('queues').namespace(request.namespace).check('release').allowed()
    reason: Forbidden
    message: >-
      lifting the gate stallgate.dev/queue, or changing a pod's stallgate.dev/ labels or annotations, needs the verb
      `release` on queues; to use another queue or gang, create the pod again
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-guard-jobs
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: stallgate.dev/enabled
        operator: In
        values: ["true","best-effort"]
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: ["kube-system","stallgate-system"]
    resourceRules:
    - {operations: [UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  validations:
  - expression: >-
      ['stallgate.dev/requeue', 'stallgate.dev/requeued', 'stallgate.dev/group'].all(k,
      object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k])
      || authorizer.group('stallgate.dev').resource('queues').namespace(request.namespace).check('release').allowed()
    reason: Forbidden
    message: >-
      changing a Job's annotations stallgate.dev/requeue, requeued or group needs the verb `release` on queues;
      leave them as they are, and out of the file that you apply
  # The label is copied to the pod template once, as the Job is created, and a template cannot change.
  - expression: >-
      object.metadata.?labels[?'stallgate.dev/queue'].optMap(queue,
      queue == oldObject.metadata.?labels[?'stallgate.dev/queue'].orValue('')
      || queue == object.spec.template.?metadata.?labels[?'stallgate.dev/queue'].orValue('default')).orValue(true)
    reason: Forbidden
    message: >-
      a Job's pods stay in the queue in which it was created, so a new label stallgate.dev/queue would do nothing;
      to move the Job, delete it and create it again with that label, as `kubectl replace --force -f FILE` does
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-backstop
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: stallgate.dev/enabled
        operator: In
        values: ["true"]
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: ["kube-system","stallgate-system"]
    resourceRules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
  - name: is-refused
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups) && !((object.spec.?nodeName.orValue('') == '') && (object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') || object.spec.?nodeName.orValue('') != ''))
  validations:
  - expression: object.spec.?nodeName.orValue('') == ''
    reason: Forbidden
    message: >-
      a pod that sets nodeName cannot wait in a queue; choose its node with the nodeSelector kubernetes.io/hostname
  - expression: >-
      object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')
      || object.spec.?nodeName.orValue('') != ''
    reason: Forbidden
    message: >-
      the pod lacks the scheduling gate stallgate.dev/queue, so stallgate's webhook was not called or another one
      removed it; try again, and if this repeats run `stallgate doctor`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stallgate-guard-claims
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: stallgate.dev/enabled
        operator: In
        values: ["true","best-effort"]
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: ["kube-system","stallgate-system"]
    resourceRules:
    - {operations: [CREATE, UPDATE, DELETE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
  matchConditions:
  - name: not-the-control-plane
    expression: >-
      !(request.userInfo.username in ['system:kube-controller-manager', 'system:kube-scheduler']
      || request.userInfo.username.startsWith('system:serviceaccount:kube-system:'))
  variables:
  - name: mark
    expression: "'resource.kubernetes.io/pod-claim-name'"
  - name: generated
    expression: >-
      (object != null && object.metadata.?annotations[?variables.mark].hasValue())
      || (oldObject != null && oldObject.metadata.?annotations[?variables.mark].hasValue())
  validations:
  - expression: >-
      !variables.generated
      || (request.operation == 'UPDATE'
      && object.metadata.?annotations[?variables.mark] == oldObject.metadata.?annotations[?variables.mark]
      && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
      || authorizer.group('stallgate.dev').resource('queues').namespace(request.namespace).check('release').allowed()
    reason: Forbidden
    message: >-
      creating, deleting or reassigning a ResourceClaim that is generated for a pod needs the verb `release` on
      queues; delete the pod, and its claim goes with it
---
# A leader can freeze between checking its lease and sending a release. This refuses the late release.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-fence
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-fence
  validationActions: [Deny]
  paramRef:
    name: stallgate
    namespace: "stallgate-system"
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-own-pods
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-own-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-own-pod-status
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-own-pod-status
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-own-nodes
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-own-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-own-jobs
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-own-jobs
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-own-objects
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-own-objects
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-own-account
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-own-account
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-own-webhooks
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-own-webhooks
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-guard
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-guard
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-guard-jobs
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-guard-jobs
  validationActions: [Deny]
---
# Catches a pod that a later webhook stripped of the gate, or that was made while the webhook was missing.
# A best-effort namespace must take such a pod during an outage, so there the validating webhook makes this check.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-backstop
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-backstop
  validationActions: [Deny]
---
# A pod is charged for the claim that was generated for it. A swapped claim would give it other devices.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stallgate-guard-claims
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-guard-claims
  validationActions: [Deny]
