{{- /* RBAC grants whole objects. These narrow the server's account to its own fields. */}}
{{- define "cel.ours" }}k.startsWith('stallgate.dev/'){{ end }}
{{- define "cel.bookkeeping" }}'managedFields', 'resourceVersion', 'generation'{{ end }}
{{- $enabled := "namespaceObject.metadata.?labels[?'stallgate.dev/enabled'].orValue('') in ['true', 'best-effort']" }}
{{- $ofTenant := printf "!(request.namespace in ['kube-system', '%s'])" .Release.Namespace }}
{{- $marks := printf "%s && !%s" (include "cel.preempted" "object") (include "cel.preempted" "oldObject") }}
{{- $untracks := printf "%s && !%s" (include "cel.tracked" "oldObject") (include "cel.tracked" "object") }}
{{- $preempts := printf "(%s) || (%s)" $marks $untracks }}
{{ include "stallgate.policy" "stallgate-own-pods" }}
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  {{- include "stallgate.onlyRefusals" (list (include "cel.serverAsks" .) (include "validations.own-pods" .) $preempts) | nindent 2 }}
  # Undoing this is allowed anywhere: a namespace may opt out while a pod is marked.
  - expression: >-
      !({{ $preempts }})
      || {{ $enabled }}
      || (object.metadata.?annotations[?'stallgate.dev/moved'].hasValue() && {{ $ofTenant }})
    reason: Forbidden
    message: stallgate may mark pods as preempted only in enabled namespaces, or to relieve a node
{{- define "validations.own-pods" }}
- expression: >-
    {{ include "cel.onlyKeys" (list "metadata" (printf "k in ['labels', 'annotations', 'finalizers', %s]" (include "cel.bookkeeping" .))) }}
    && {{ include "cel.onlyKeys" (list "metadata.?labels" (include "cel.ours" .)) }}
    && {{ include "cel.onlyKeys" (list "metadata.?annotations" (include "cel.ours" .)) }}
    && {{ include "cel.onlyItems" (list "metadata.?finalizers" "i == 'batch.kubernetes.io/job-tracking'") }}
  reason: Forbidden
  message: of a pod's metadata, stallgate may change only its own labels and annotations, and a Job's tracking finalizer
# The mark is how a successor knows to put the finalizer back.
- expression: >-
    {{ include "cel.tracked" "object" }} == {{ include "cel.tracked" "oldObject" }}
    || ({{ include "cel.tracked" "object" }}
    ? {{ include "cel.preempted" "oldObject" }} && !{{ include "cel.preempted" "object" }}
    : {{ include "cel.preempted" "object" }})
  reason: Forbidden
  message: >-
    stallgate may take a Job's tracking finalizer off only a pod that it marks as preempted, and put it back only as it
    removes that mark
# The API server itself lets a gated pod's nodeSelector and required node affinity only be narrowed, and a deadline only be shortened.
- expression: >-
    {{ include "cel.onlyKeys" (list "spec" (printf "k in ['schedulingGates', 'tolerations'] || (k in ['nodeSelector', 'affinity', 'activeDeadlineSeconds'] && %s)" (include "cel.gated" "oldObject"))) }}
    && {{ include "cel.onlyItems" (list "spec.?schedulingGates" "i.name == 'stallgate.dev/queue'") }}
    && ({{ include "cel.onlyItems" (list "spec.?tolerations" "i.?key.orValue('') == 'stallgate.dev/stalled'") }}
    || ({{ include "cel.gated" "oldObject" }} && !{{ include "cel.gated" "object" }}
    && object.metadata.?annotations[?'stallgate.dev/released-flavor'].hasValue()))
  reason: Forbidden
  message: >-
    of a pod's spec, stallgate may only lift its own gate, and narrow the placement and deadline of a pod that has it;
    and it may add a toleration of its own taint, and those of a flavor as it releases the pod in that
- expression: >-
    {{ include "cel.preferences" "object" }} == {{ include "cel.preferences" "oldObject" }}
    || (!{{ include "cel.gated" "object" }}
    && {{ include "cel.preferences" "oldObject" }}.all(term, term in {{ include "cel.preferences" "object" }}))
  reason: Forbidden
  message: stallgate may only add to a pod's preferred node affinity, and only as it releases the pod
{{- end }}
---
{{ include "stallgate.policy" "stallgate-own-pod-status" }}
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/status]}
  {{- include "stallgate.onlyRefusals" (list (include "cel.serverAsks" .) (include "validations.own-pod-status" .)) | nindent 2 }}
{{- define "validations.own-pod-status" }}
{{- $fails := printf "%s && object.status.?phase.orValue('') == 'Failed'" (include "cel.gated" "oldObject") }}
- expression: >-
    {{ include "cel.onlyKeys" (list "metadata" (printf "k in [%s]" (include "cel.bookkeeping" .))) }}
    && {{ include "cel.onlyKeys" (list "status" (printf "k == 'conditions' || (k in ['phase', 'reason', 'message'] && %s)" $fails)) }}
    && {{ include "cel.onlyItems" (list "status.?conditions" (printf "i.type in ['stallgate.dev/Admitted', 'stallgate.dev/NodeStalled'] || (i.type == 'PodScheduled' && %s)" $fails)) }}
  reason: Forbidden
  message: of a pod's status, stallgate may only set its own condition, and fail a pod that has its gate
{{- end }}
---
{{ include "stallgate.policy" "stallgate-own-nodes" }}
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status]}
  {{- include "stallgate.onlyServer" . | nindent 2 }}
  validations:
  - expression: >-
      {{ include "cel.onlyKeys" (list "metadata" (printf "k in [%s]" (include "cel.bookkeeping" .))) }}
      && {{ include "cel.onlyKeys" (list "spec" "k == 'taints'") }}
      && {{ include "cel.onlyItems" (list "spec.?taints" "i.key in ['stallgate.dev/stalled', 'stallgate.dev/pressured'] && i.effect != 'NoExecute'") }}
      && {{ include "cel.onlyKeys" (list "status" "k == 'conditions'") }}
      && {{ include "cel.onlyItems" (list "status.?conditions" "i.type == 'stallgate.dev/Stalled'") }}
    reason: Forbidden
    message: of a node, stallgate may change only its own condition and its own taints, which never evict
---
{{ include "stallgate.policy" "stallgate-own-jobs" }}
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  {{- include "stallgate.onlyServer" . | nindent 2 }}
  validations:
  - expression: >-
      {{ include "cel.onlyKeys" (list "metadata" (printf "k in ['annotations', %s]" (include "cel.bookkeeping" .))) }}
      && {{ include "cel.onlyKeys" (list "metadata.?annotations" (include "cel.ours" .)) }}
      && {{ include "cel.onlyKeys" (list "spec" "k == 'suspend' || (k == 'activeDeadlineSeconds' && oldObject.metadata.?annotations[?'stallgate.dev/after'].hasValue())") }}
    reason: Forbidden
    message: of a Job, stallgate may change only suspend and its own annotations, and the deadline of one that waits for others
  # Resuming is allowed anywhere: a namespace may opt out while a Job is suspended.
  - expression: >-
      !object.spec.?suspend.orValue(false) || oldObject.spec.?suspend.orValue(false)
      || {{ $enabled }}
    reason: Forbidden
    message: stallgate may suspend Jobs only in enabled namespaces
---
{{ include "stallgate.policy" "stallgate-own-objects" }}
  matchConstraints:
    resourceRules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction, secrets]}
    - {operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    - {operations: [CREATE], apiGroups: [stallgate.dev], apiVersions: ["*"], resources: [queues]}
    - {operations: [CREATE], apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases]}
    - {operations: [CREATE, DELETE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
    - {operations: [CREATE, DELETE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [podgroups]}
  {{- include "stallgate.onlyServer" . | nindent 2 }}
  validations:
  - expression: >-
      request.kind.kind != 'Eviction'
      || {{ $enabled }}
      || (object.metadata.?annotations[?'stallgate.dev/relief'].hasValue() && {{ $ofTenant }})
    reason: Forbidden
    message: stallgate may evict pods only in enabled namespaces, or to relieve a node
  # For a pod whose PodDisruptionBudget has been overridden, and would refuse an eviction.
  - expression: >-
      request.kind.kind != 'Pod'
      || ({{ include "cel.preempted" "oldObject" }} && {{ $enabled }})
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
      || (request.name == 'default' && has(dyn(object).spec.pool) && {{ $enabled }})
    reason: Forbidden
    message: stallgate may create no Queue but one named default, in a pool, in an enabled namespace
  - expression: request.kind.kind != 'Lease' || request.name == 'stallgate'
    reason: Forbidden
    message: stallgate may create no Lease but its own
---
{{ include "stallgate.policy" "stallgate-own-account" }}
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts], resourceNames: [stallgate]}
  {{- include "stallgate.onlyServer" . | nindent 2 }}
  validations:
  - expression: >-
      {{ include "cel.onlyKeys" (list "" "k == 'metadata'") }}
      && {{ include "cel.onlyKeys" (list "metadata" (printf "k in ['annotations', %s]" (include "cel.bookkeeping" .))) }}
      && {{ include "cel.onlyKeys" (list "metadata.?annotations" "k in ['stallgate.dev/leader', 'stallgate.dev/lease-version']") }}
    reason: Forbidden
    message: of its ServiceAccount, stallgate may change only the two annotations that name its leader
---
{{ include "stallgate.policy" "stallgate-own-webhooks" }}
  matchConstraints:
    resourceRules:
    - operations: [UPDATE]
      apiGroups: [admissionregistration.k8s.io]
      apiVersions: [v1]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  {{- include "stallgate.onlyServer" . | nindent 2 }}
  validations:
  - expression: >-
      {{ include "cel.onlyKeys" (list "metadata" (printf "k in [%s]" (include "cel.bookkeeping" .))) }}
      && object.?webhooks.orValue([]).map(w, w.name) == oldObject.?webhooks.orValue([]).map(w, w.name)
      && object.?webhooks.orValue([]).all(new, oldObject.webhooks.all(old, new.name != old.name
      || ({{ include "cel.sameBut" (list "dyn(new)" "dyn(old)" "k == 'clientConfig'") }}
      && {{ include "cel.sameBut" (list "dyn(new.clientConfig)" "dyn(old.clientConfig)" "k == 'caBundle'") }})))
    reason: Forbidden
    message: of its webhook configurations, stallgate may change only each caBundle
