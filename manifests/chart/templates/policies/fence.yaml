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
  {{- include "stallgate.onlyServer" . | nindent 2 }}
  variables:
  - name: releaser
    expression: object.metadata.?annotations[?'stallgate.dev/released-by'].orValue('')
  - name: term
    expression: object.metadata.?annotations[?'stallgate.dev/released-term'].orValue('')
  validations:
  # The last arm: the API server's cached Lease is older than the releaser's term, so it is the cache that is stale.
  - expression: >-
      !{{ include "cel.gated" "oldObject" }}
      || {{ include "cel.gated" "object" }}
      || (variables.releaser != '' && variables.releaser == params.spec.?holderIdentity.orValue(''))
      || (variables.term.matches('^[0-9]{1,18}$') && int(variables.term) > int(params.metadata.resourceVersion))
    reason: Forbidden
    message: only the replica that holds the Lease may release a pod
