{{- $selfManaged := eq .Values.tls.mode "self-managed" }}
{{- $proxied := eq .Values.kubelet.access "proxy" }}
{{ include "stallgate.rbac" (dict "root" $ "kind" "ServiceAccount" "name" "stallgate") }}
---
{{ include "stallgate.rbac" (dict "root" $ "kind" "ClusterRole" "name" "stallgate") }}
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
{{- if $selfManaged }}
# The policy stallgate-own-webhooks narrows this to each caBundle.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [stallgate]
  verbs: [get, patch]
{{- end }}
---
{{ include "stallgate.roleBinding" (dict "root" $ "kind" "ClusterRole" "name" "stallgate") }}
---
{{ include "stallgate.rbac" (dict "root" $ "kind" "Role" "name" "stallgate") }}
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
{{- if $selfManaged }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [stallgate-tls]
  verbs: [get, update]
{{- end }}
{{- if not $proxied }}
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: [stallgate-stats]
  verbs: [create]
{{- end }}
---
{{ include "stallgate.roleBinding" (dict "root" $ "kind" "Role" "name" "stallgate") }}
{{- if not $proxied }}
---
# A kubelet can replay the token that it is shown, so it is shown one of this account.
{{ include "stallgate.rbac" (dict "root" $ "kind" "ServiceAccount" "name" "stallgate-stats") }}
automountServiceAccountToken: false
---
{{ include "stallgate.rbac" (dict "root" $ "kind" "ClusterRole" "name" "stallgate-stats") }}
rules:
- apiGroups: [""]
  resources: [nodes/stats]
  verbs: [get]
---
{{ include "stallgate.roleBinding" (dict "root" $ "kind" "ClusterRole" "name" "stallgate-stats") }}
{{- end }}
---
{{ include "stallgate.rbac" (dict "root" $ "kind" "ClusterRole" "name" "stallgate-view") }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups: [stallgate.dev]
  resources: [queues]
  verbs: [get, list, watch]
---
# For people who may run `stallgate release`, which lets work past its quota. Bound to no one.
{{ include "stallgate.rbac" (dict "root" $ "kind" "ClusterRole" "name" "stallgate-releaser") }}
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
