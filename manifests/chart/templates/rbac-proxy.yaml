{{- if eq .Values.kubelet.access "proxy" }}
{{ include "stallgate.rbac" (dict "root" $ "kind" "ClusterRole" "name" "stallgate-proxy") }}
rules:
- apiGroups: [""]
  resources: [nodes/proxy]
  verbs: [get]
---
{{ include "stallgate.roleBinding" (dict "root" $ "kind" "ClusterRole" "name" "stallgate-proxy" "account" "stallgate") }}
{{- end }}
