{{- $modes := list (list "enabled" "true" "Fail" 10) (list "audit" "audit" "Ignore" 2) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "stallgate.webhookMetadata" . | nindent 2 }}
webhooks:
{{- range $modes }}
- name: {{ index . 0 }}.mutate.stallgate.dev
  {{- include "stallgate.webhook" (list $ "/mutate") | nindent 2 }}
  failurePolicy: {{ index . 2 }}
  timeoutSeconds: {{ index . 3 }}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
  {{- include "stallgate.namespaces" (list $ (index . 1)) | nindent 2 }}
  matchConditions:
  {{- include "stallgate.notKubelet" $ | nindent 2 }}
  rules:
  {{- include "stallgate.workRules" $ | nindent 2 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "stallgate.webhookMetadata" . | nindent 2 }}
webhooks:
{{- range $modes }}
- name: {{ index . 0 }}.validate.stallgate.dev
  {{- include "stallgate.webhook" (list $ "/validate") | nindent 2 }}
  failurePolicy: {{ index . 2 }}
  timeoutSeconds: {{ index . 3 }}
  {{- include "stallgate.namespaces" (list $ (index . 1)) | nindent 2 }}
  matchConditions:
  {{- include "stallgate.notKubelet" $ | nindent 2 }}
  rules:
  {{- include "stallgate.workRules" $ | nindent 2 }}
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize]}
  - {operations: [CREATE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
{{- end }}
# Every Binding in the cluster passes here, so it fails open, and soon.
- name: placement.validate.stallgate.dev
  {{- include "stallgate.webhook" (list $ "/validate") | nindent 2 }}
  failurePolicy: Ignore
  timeoutSeconds: 2
  {{- include "stallgate.namespaces" (list $ "") | nindent 2 }}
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
