{{- /* A binding and the head of its policy, up to `spec`. Takes the name. */}}
{{- define "stallgate.policy" -}}
{{ include "stallgate.policyBinding" . }}
---
{{ include "stallgate.policyHead" . }}
{{- end }}

{{- define "stallgate.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}

{{- define "stallgate.policyHead" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ . }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
{{- end }}

{{- define "stallgate.onlyServer" -}}
matchConditions:
- name: stallgate-asks
  expression: {{ include "cel.serverAsks" . }}
{{- end }}

{{- /* The conditions and validations of a policy that every pod meets. Takes (list whom validations): CEL for the requests that it
applies to, and the validations as YAML, without variables. The API server converts the pod three more times for a policy that
matches, so this matches only a request that it will refuse. One condition, since separate ones are all evaluated.
A condition cannot see the namespace. So a third item is CEL for more requests to match, for a validation that the caller appends. */}}
{{- define "stallgate.onlyRefusals" -}}
{{- $valid := list -}}
{{- range fromYamlArray (index . 1) }}{{ $valid = append $valid (printf "(%s)" (required "a validation has no expression" .expression)) }}{{ end -}}
matchConditions:
- name: is-refused
  expression: >-
    {{ with index . 0 }}{{ . }} && {{ end }}!({{ join " && " $valid }}{{ range slice . 2 }} && !({{ . }}){{ end }})
validations:
{{- index . 1 }}
{{- end }}

{{- /* The rest are CEL. */}}
{{- define "cel.serverAsks" -}}
request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:stallgate'
{{- end }}

{{- /* Takes "object" or "oldObject". */}}
{{- define "cel.gated" -}}
{{ . }}.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue')
{{- end }}

{{- /* The next three take the same. */}}
{{- define "cel.preempted" -}}
{{ . }}.metadata.?annotations[?'stallgate.dev/preempted'].hasValue()
{{- end }}

{{- define "cel.tracked" -}}
('batch.kubernetes.io/job-tracking' in {{ . }}.metadata.?finalizers.orValue([]))
{{- end }}

{{- define "cel.preferences" -}}
{{ . }}.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([])
{{- end }}

{{- define "cel.mayRelease" -}}
authorizer.group('stallgate.dev').resource('queues').namespace(request.namespace).check('release').allowed()
{{- end }}

{{- /* Whether two maps or structs differ in no key but those for which a test of `k` holds. Takes (list new old test).
Naming what may change also protects fields that Kubernetes adds later. The plain comparison comes first because it is
cheap: no number of annotations can then make an update that leaves them alone exceed the cost limit. */}}
{{- define "cel.sameBut" -}}
[[{{ index . 0 }}, {{ index . 1 }}]].all(m, m[0] == m[1] || m.all(side, side.all(k, {{ index . 2 }} || m[0][?k] == m[1][?k])))
{{- end }}

{{- /* The same for one part of the object and of the old object. Takes (list path test); an empty path is the whole object. */}}
{{- define "cel.onlyKeys" -}}
{{- $path := index . 0 -}}
{{- $part := printf "%s%s%s" (empty $path | ternary "" ".") $path (contains "?" $path | ternary ".orValue({})" "") -}}
{{ include "cel.sameBut" (list (printf "dyn(object%s)" $part) (printf "dyn(oldObject%s)" $part) (index . 1)) }}
{{- end }}

{{- /* The same for the items `i` of a list. */}}
{{- define "cel.onlyItems" -}}
object.{{ index . 0 }}.orValue([]).filter(i, !({{ index . 1 }})) == oldObject.{{ index . 0 }}.orValue([]).filter(i, !({{ index . 1 }}))
{{- end }}
