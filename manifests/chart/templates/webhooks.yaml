{{- $holds := eq .Values.outage "hold" }}
{{- /* A webhook has one failurePolicy, so the creation of pods has a webhook to itself wherever that alone fails open. */}}
{{- $modes := list
  (dict "name" "enabled" "values" (list "true") "failure" "Fail" "timeout" 10 "pods" (not $holds) "others" true)
  (dict "name" "audit" "values" (list "audit") "failure" "Ignore" "timeout" 2 "pods" true "others" true)
  (dict "name" "best-effort" "values" (list "best-effort") "failure" "Fail" "timeout" 10 "pods" false "others" true)
  (dict "name" "fail-open" "values" (ternary (list "true" "best-effort") (list "best-effort") $holds) "failure" "Ignore" "timeout" 5 "pods" true "others" false)
}}
{{- /* Takes (list $ mode route). The caller may add rules. */}}
{{- define "stallgate.workWebhook" -}}
{{- $root := index . 0 }}{{ $mode := index . 1 }}{{ $route := index . 2 -}}
name: {{ $mode.name }}.{{ $route }}.stallgate.dev
{{ include "stallgate.webhook" (list $root (printf "/%s" $route)) }}
failurePolicy: {{ $mode.failure }}
timeoutSeconds: {{ $mode.timeout }}
{{ include "stallgate.namespaces" (prepend $mode.values $root) }}
matchConditions:
{{ include "stallgate.notKubelet" $root }}
rules:
{{- if $mode.pods }}
- {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
{{- end }}
{{- if $mode.others }}
- {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
- {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
{{- end }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "stallgate.webhookMetadata" . | nindent 2 }}
webhooks:
{{- range $modes }}
- {{ include "stallgate.workWebhook" (list $ . "mutate") | indent 2 | trim }}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
{{- end }}
# The leader updates a waiting pod to have its owners read again. If this call fails, the pod waits for the next.
- name: owners.mutate.stallgate.dev
  {{- include "stallgate.webhook" (list $ "/mutate") | nindent 2 }}
  failurePolicy: Ignore
  timeoutSeconds: 5
  {{- include "stallgate.namespaces" (list $ "true" "best-effort") | nindent 2 }}
  objectSelector:
    matchLabels: {stallgate.dev/owners: unread}
  matchConditions:
  - name: stallgate-asks
    expression: {{ include "cel.serverAsks" . }}
  rules:
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "stallgate.webhookMetadata" . | nindent 2 }}
webhooks:
{{- range $modes }}
- {{ include "stallgate.workWebhook" (list $ . "validate") | indent 2 | trim }}
  {{- if .others }}
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize]}
  - {operations: [CREATE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
  {{- end }}
{{- end }}
# Every Binding in the cluster passes here, so it fails open, and soon.
- name: placement.validate.stallgate.dev
  {{- include "stallgate.webhook" (list $ "/validate") | nindent 2 }}
  failurePolicy: Ignore
  timeoutSeconds: 2
  {{- include "stallgate.namespaces" (list $) | nindent 2 }}
  matchConditions:
  {{- include "stallgate.notKubelet" $ | nindent 2 }}
  - name: names-a-node
    expression: request.kind.kind != 'Pod' || object.spec.?nodeName.orValue('') != ''
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/binding, bindings]}
# Fails open, so that a bad policy can be corrected while no replica runs.
- name: settings.validate.stallgate.dev
  {{- include "stallgate.webhook" (list $ "/validate") | nindent 2 }}
  failurePolicy: Ignore
  timeoutSeconds: 2
  rules:
  - operations: [CREATE, UPDATE]
    apiGroups: [stallgate.dev]
    apiVersions: [v1alpha1]
    resources: [pressurepolicies, workloadpolicies, queues, pools]
# This and the next only warn, of workloads that could not restart.
- name: changes.validate.stallgate.dev
  {{- include "stallgate.webhook" (list $ "/validate") | nindent 2 }}
  failurePolicy: Ignore
  timeoutSeconds: 2
  {{- include "stallgate.namespaces" (list $ "true" "best-effort" "audit") | nindent 2 }}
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
  {{- include "stallgate.webhook" (list $ "/validate") | nindent 2 }}
  failurePolicy: Ignore
  timeoutSeconds: 2
  {{- include "stallgate.namespaces" (list $ "true" "best-effort" "audit") | nindent 2 }}
  matchConditions:
  - name: changes-the-labels
    expression: object.metadata.?labels != oldObject.metadata.?labels
  rules:
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}
