# A leader can freeze between checking its lease and sending a release. This refuses the late release.
{{ include "stallgate.policyBinding" "stallgate-fence" }}
  paramRef:
    name: stallgate
    namespace: {{ quote .Release.Namespace }}
    parameterNotFoundAction: Allow
---
{{ include "stallgate.policyHead" "stallgate-fence" }}
  # The replicas copy the Lease's holder onto their ServiceAccount, a kind that the API server always watches. It would stop watching
  # Leases for good once no binding named them, and after a restart it is slow to find a custom resource.
  paramKind: {apiVersion: v1, kind: ServiceAccount}
  # A parameter that cannot be loaded fails every matching request, whoever sends it. So match only where quota applies.
  matchConstraints:
    {{- include "stallgate.queuedNamespaces" . | nindent 4 }}
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  {{- include "stallgate.onlyRefusals" (list (include "cel.isFenced" .) (include "validations.fence" .)) | nindent 2 }}
{{- define "cel.releaser" }}object.metadata.?annotations[?'stallgate.dev/released-by'].orValue(''){{ end }}
{{- /* A release by the server, or the dry run with which the leader and `stallgate doctor` prove that the fence refuses. */}}
{{- define "cel.isFenced" -}}
(({{ include "cel.serverAsks" . }} && {{ include "cel.gated" "oldObject" }} && !{{ include "cel.gated" "object" }}) || (request.dryRun && {{ include "cel.releaser" . }} == 'a former leader'))
{{- end }}
{{- define "validations.fence" }}
{{- $releaser := include "cel.releaser" . }}
{{- $term := "object.metadata.?annotations[?'stallgate.dev/released-term'].orValue('')" }}
# The second arm: the copy is older than the releaser's term, so it is the copy that is behind.
- expression: >-
    ({{ $releaser }} != '' && {{ $releaser }} == params.metadata.?annotations[?'stallgate.dev/leader'].orValue(''))
    || ({{ $term }}.matches('^[0-9]{1,18}$')
    && int({{ $term }}) > int(params.metadata.?annotations[?'stallgate.dev/lease-version'].orValue('0')))
  reason: Forbidden
  message: only the replica that holds the Lease may release a pod
{{- end }}
