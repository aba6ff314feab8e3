{{- if .Values.uninstallHook }}
{{- /* The account exists only while the hook runs. The server's own may not remove webhooks, or release without the Lease. */}}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $common := dict "root" $ "name" "stallgate-uninstall" "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook) }}
{{ include "stallgate.rbac" (set $common "kind" "ServiceAccount") }}
---
{{ include "stallgate.rbac" (set $common "kind" "ClusterRole") }}
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [stallgate]
  verbs: [get, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  - mutatingadmissionpolicies
  - mutatingadmissionpolicybindings
  verbs: [get, list, delete]
- apiGroups: [""]
  resources: [pods, nodes]
  verbs: [get, list, patch]
- apiGroups: [""]
  resources: [pods/status, nodes/status]
  verbs: [patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, patch]
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups]
  verbs: [create]
- apiGroups: [stallgate.dev]
  resources: [queues]
  verbs: [release]
---
{{ include "stallgate.roleBinding" (set $common "kind" "ClusterRole") }}
---
{{ include "stallgate.rbac" (set $common "kind" "Role") }}
rules:
- apiGroups: [apps]
  resources: [deployments, deployments/scale]
  resourceNames: [stallgate]
  verbs: [get, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [stallgate]
  verbs: [get, delete]
---
{{ include "stallgate.roleBinding" (set $common "kind" "Role") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: stallgate-uninstall
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stallgate-uninstall
    spec:
      serviceAccountName: stallgate-uninstall
      restartPolicy: Never
      {{- include "stallgate.podSettings" . | nindent 6 }}
      containers:
      - name: uninstall
        {{- include "stallgate.containerSettings" . | nindent 8 }}
        args: [uninstall, --yes, --namespace={{ .Release.Namespace }}]
{{- end }}
