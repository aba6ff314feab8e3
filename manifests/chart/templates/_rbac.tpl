{{- /* Binds the role `name` to the ServiceAccount `account`, or else to that of the same name.
Takes (dict "root" $ "kind" K "name" N "annotations" A "account" S). */}}
{{- define "stallgate.roleBinding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "stallgate.rbacMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
- {kind: ServiceAccount, name: {{ .account | default .name }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- /* The head of a ServiceAccount, Role or ClusterRole. Takes the same. */}}
{{- define "stallgate.rbac" -}}
apiVersion: {{ eq .kind "ServiceAccount" | ternary "v1" "rbac.authorization.k8s.io/v1" }}
kind: {{ .kind }}
{{ include "stallgate.rbacMetadata" . }}
{{- end }}

{{- define "stallgate.rbacMetadata" -}}
metadata:
  name: {{ .name }}
  {{- if ne .kind "ClusterRole" }}
  namespace: {{ quote .root.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
