{{- /* `stallgate uninstall` and `stallgate doctor` find the admission policies by this label. */}}
{{- define "stallgate.labels" -}}
app.kubernetes.io/name: stallgate
{{- end }}

{{- define "stallgate.serverLabels" -}}
{{ include "stallgate.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "stallgate.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- /* A namespaceSelector. Takes (list $ value...), with the values of stallgate.dev/enabled to select, or none for any namespace.
The exclusion lives here because it has to hold while no replica runs. */}}
{{- define "stallgate.namespaces" -}}
{{- $root := first . -}}
namespaceSelector:
  matchExpressions:
  {{- with rest . }}
  - key: stallgate.dev/enabled
    operator: In
    values: {{ toJson . }}
  {{- end }}
  - key: kubernetes.io/metadata.name
    operator: NotIn
    values: {{ concat (list "kube-system" $root.Release.Namespace) $root.Values.excludedNamespaces | uniq | toJson }}
{{- end }}

{{- /* The same for every namespace whose pods queue. */}}
{{- define "stallgate.queuedNamespaces" -}}
{{ include "stallgate.namespaces" (list . "true" "best-effort") }}
{{- end }}

{{- /* A mirror pod is known by who asks: anyone can write its annotation. */}}
{{- define "stallgate.notKubelet" -}}
- name: not-a-kubelet
  expression: >-
    {{ include "cel.notKubelet" . }}
{{- end }}

{{- define "cel.notKubelet" -}}
!(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
{{- end }}

{{- /* What every webhook shares. Takes (list $ path). */}}
{{- define "stallgate.webhook" -}}
{{- $root := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: stallgate
    namespace: {{ quote $root.Release.Namespace }}
    path: {{ index . 1 }}
    port: 443
  {{- if eq $root.Values.tls.mode "secret" }}
  caBundle: {{ required "tls.mode=secret needs its CA: --set-file tls.caBundle=ca.crt" $root.Values.tls.caBundle | b64enc }}
  {{- end }}
{{- end }}

{{- define "stallgate.webhookMetadata" -}}
name: stallgate
labels:
  {{- include "stallgate.labels" . | nindent 2 }}
annotations:
  # AKS would otherwise rewrite each namespaceSelector, and the next `helm upgrade` would fail with a conflict.
  admissions.enforcer/disabled: "true"
  {{- if eq .Values.tls.mode "cert-manager" }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/stallgate
  {{- end }}
{{- end }}

{{- /* What the server's pods and the uninstall hook's share. */}}
{{- define "stallgate.podSettings" -}}
priorityClassName: {{ .Values.priorityClassName | default "stallgate" | quote }}
# A Service named stallgate would otherwise fill the STALLGATE_* variables that set flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- with .Values.runAsUser }}
  runAsUser: {{ int64 . }}
  {{- end }}
  {{- with .Values.runAsGroup }}
  runAsGroup: {{ int64 . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
# Taints outlive the server, and only the server lifts them.
tolerations:
- {key: stallgate.dev/stalled, operator: Exists}
- {key: stallgate.dev/pressured, operator: Exists}
{{- with .Values.tolerations }}
{{ toYaml . }}
{{- end }}
{{- range $field, $value := dict "imagePullSecrets" .Values.image.pullSecrets "nodeSelector" .Values.nodeSelector "affinity" .Values.affinity }}
{{- with $value }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "stallgate.containerSettings" -}}
image: {{ include "stallgate.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}
