{{- /* These run in the API server, so they hold while no replica does. */}}
{{ include "stallgate.policy" "stallgate-guard" }}
  matchConstraints:
    {{- include "stallgate.queuedNamespaces" . | nindent 4 }}
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  {{- include "stallgate.onlyRefusals" (list "" (include "validations.guard" .)) | nindent 2 }}
{{- define "validations.guard" }}
# One expression, so that the authorizer is asked only about an update that needs it.
- expression: >-
    ((!{{ include "cel.gated" "oldObject" }}
    || {{ include "cel.gated" "object" }})
    && {{ include "cel.onlyKeys" (list "metadata.?labels" "!k.startsWith('stallgate.dev/')") }}
    && {{ include "cel.onlyKeys" (list "metadata.?annotations" "!k.startsWith('stallgate.dev/')") }})
    || {{ include "cel.mayRelease" . }}
  reason: Forbidden
  message: >-
    lifting the gate stallgate.dev/queue, or changing a pod's stallgate.dev/ labels or annotations, needs the verb
    `release` on queues; to use another queue or gang, create the pod again
{{- end }}
---
{{ include "stallgate.policy" "stallgate-guard-jobs" }}
  matchConstraints:
    {{- include "stallgate.queuedNamespaces" . | nindent 4 }}
    resourceRules:
    - {operations: [UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  validations:
  - expression: >-
      ['stallgate.dev/requeue', 'stallgate.dev/requeued', 'stallgate.dev/group'].all(k,
      object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k])
      || {{ include "cel.mayRelease" . }}
    reason: Forbidden
    message: >-
      changing a Job's annotations stallgate.dev/requeue, requeued or group needs the verb `release` on queues;
      leave them as they are, and out of the file that you apply
  # The label is copied to the pod template once, as the Job is created, and a template cannot change.
  - expression: >-
      object.metadata.?labels[?'stallgate.dev/queue'].optMap(queue,
      queue == oldObject.metadata.?labels[?'stallgate.dev/queue'].orValue('')
      || queue == object.spec.template.?metadata.?labels[?'stallgate.dev/queue'].orValue('default')).orValue(true)
    reason: Forbidden
    message: >-
      a Job's pods stay in the queue in which it was created, so a new label stallgate.dev/queue would do nothing;
      to move the Job, delete it and create it again with that label, as `kubectl replace --force -f FILE` does
---
# Catches a pod that a later webhook stripped of the gate, or that was made while the webhook was missing.
# A best-effort namespace must take such a pod during an outage, so there the validating webhook makes this check.
{{ include "stallgate.policy" "stallgate-backstop" }}
  matchConstraints:
    {{- include "stallgate.namespaces" (list $ "true") | nindent 4 }}
    resourceRules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  {{- include "stallgate.onlyRefusals" (list (include "cel.notKubelet" .) (include "validations.backstop" .)) | nindent 2 }}
{{- define "validations.backstop" }}
- expression: object.spec.?nodeName.orValue('') == ''
  reason: Forbidden
  message: >-
    a pod that sets nodeName cannot wait in a queue; choose its node with the nodeSelector kubernetes.io/hostname
- expression: >-
    {{ include "cel.gated" "object" }}
    || object.spec.?nodeName.orValue('') != ''
  reason: Forbidden
  message: >-
    the pod lacks the scheduling gate stallgate.dev/queue, so stallgate's webhook was not called or another one
    removed it; try again, and if this repeats run `stallgate doctor`
{{- end }}
---
# A pod is charged for the claim that was generated for it. A swapped claim would give it other devices.
{{ include "stallgate.policy" "stallgate-guard-claims" }}
  matchConstraints:
    {{- include "stallgate.queuedNamespaces" . | nindent 4 }}
    resourceRules:
    - {operations: [CREATE, UPDATE, DELETE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
  matchConditions:
  - name: not-the-control-plane
    expression: >-
      !(request.userInfo.username in ['system:kube-controller-manager', 'system:kube-scheduler']
      || request.userInfo.username.startsWith('system:serviceaccount:kube-system:'))
  variables:
  - name: mark
    expression: "'resource.kubernetes.io/pod-claim-name'"
  - name: generated
    expression: >-
      (object != null && object.metadata.?annotations[?variables.mark].hasValue())
      || (oldObject != null && oldObject.metadata.?annotations[?variables.mark].hasValue())
  validations:
  - expression: >-
      !variables.generated
      || (request.operation == 'UPDATE'
      && object.metadata.?annotations[?variables.mark] == oldObject.metadata.?annotations[?variables.mark]
      && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
      || {{ include "cel.mayRelease" . }}
    reason: Forbidden
    message: >-
      creating, deleting or reassigning a ResourceClaim that is generated for a pod needs the verb `release` on
      queues; delete the pod, and its claim goes with it
