# A leader can freeze between checking its lease and sending a release. This refuses the late release.
{{ include "stallgate.policyBinding" "stallgate-fence" }}
  paramRef:
    name: stallgate
    namespace: {{ quote .Release.Namespace }}
    parameterNotFoundAction: Allow
---
{{ include "stallgate.policyHead" "stallgate-fence" }}
  paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease}
  # A parameter that cannot be loaded fails every matching request, whoever sends it. So match only where quota applies.
  matchConstraints:
    {{- include "stallgate.namespaces" (list $ "true") | nindent 4 }}
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  {{- include "stallgate.onlyRefusals" (list (include "cel.serverAsks" .) (include "validations.fence" .)) | nindent 2 }}
{{- define "validations.fence" }}
{{- $releaser := "object.metadata.?annotations[?'stallgate.dev/released-by'].orValue('')" }}
{{- $term := "object.metadata.?annotations[?'stallgate.dev/released-term'].orValue('')" }}
# The last arm: the API server's cached Lease is older than the releaser's term, so it is the cache that is stale.
- expression: >-
    !{{ include "cel.gated" "oldObject" }}
    || {{ include "cel.gated" "object" }}
    || ({{ $releaser }} != '' && {{ $releaser }} == params.spec.?holderIdentity.orValue(''))
    || ({{ $term }}.matches('^[0-9]{1,18}$') && int({{ $term }}) > int(params.metadata.resourceVersion))
  reason: Forbidden
  message: only the replica that holds the Lease may release a pod
{{- end }}
