{{- if eq .Values.outage "hold" }}
{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- $version = required "outage=hold needs MutatingAdmissionPolicy, which Kubernetes serves from 1.36" $version }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: stallgate-hold
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
spec:
  policyName: stallgate-hold
---
# Runs in the API server before the webhooks. If those cannot be reached, the pod is stored as this leaves it, and waits for a leader.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: stallgate-hold
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  # A second pass would strip the marks that the webhook has made.
  reinvocationPolicy: Never
  matchConstraints:
    {{- include "stallgate.namespaces" (list $ "true") | nindent 4 }}
    resourceRules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
  - name: can-be-gated
    expression: >-
      {{ include "cel.notKubelet" . }} && object.spec.?nodeName.orValue('') == ''
  variables:
  - name: marks
    expression: >-
      ['arrival', 'unqueued', 'released-by', 'released-term', 'released-at', 'released-with', 'released-pool', 'released-flavor', 'preempted', 'moved']
      .filter(mark, ('stallgate.dev/' + mark) in object.metadata.?annotations.orValue({}))
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        {{ include "cel.gated" "object" }} ? []
        : has(object.spec.schedulingGates)
        ? [JSONPatch{op: 'add', path: '/spec/schedulingGates/-', value: {'name': 'stallgate.dev/queue'}}]
        : [JSONPatch{op: 'add', path: '/spec/schedulingGates', value: [{'name': 'stallgate.dev/queue'}]}]
  # Its owner may name a queue or a gang. A Job has put those in its pod template.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.kind != 'Job') ? []
        : has(object.metadata.labels)
        ? [JSONPatch{op: 'add', path: '/metadata/labels/stallgate.dev~1owners', value: 'unread'}]
        : [JSONPatch{op: 'add', path: '/metadata/labels', value: {'stallgate.dev/owners': 'unread'}}]
  # A pod that has been in a queue before, as a restored one has, must wait for that Queue.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        ('arrival' in variables.marks && !('unqueued' in variables.marks)
        ? [JSONPatch{op: 'add', path: '/metadata/annotations/stallgate.dev~1restored', value: 'true'}] : [])
        + variables.marks.map(mark, JSONPatch{op: 'remove', path: '/metadata/annotations/stallgate.dev~1' + mark})
{{- end }}
