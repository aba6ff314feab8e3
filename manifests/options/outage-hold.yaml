# Rendered from manifests/chart by manifests/render.sh. Do not edit.
---
# Runs in the API server before the webhooks. If those cannot be reached, the pod is stored as this leaves it, and waits for a leader.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: stallgate-hold
  labels:
    app.kubernetes.io/name: stallgate
spec:
  failurePolicy: Fail
  # A second pass would strip the marks that the webhook has made.
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: stallgate.dev/enabled
        operator: In
        values: ["true"]
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: ["kube-system","stallgate-system"]
    resourceRules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
  - name: can-be-gated
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups) && object.spec.?nodeName.orValue('') == ''
  variables:
  - name: marks
    expression: >-
      ['arrival', 'unqueued', 'released-by', 'released-term', 'released-at', 'released-with', 'released-pool', 'released-flavor', 'preempted', 'moved']
      .filter(mark, ('stallgate.dev/' + mark) in object.metadata.?annotations.orValue({}))
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'stallgate.dev/queue') ? []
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: stallgate-hold
  labels:
    app.kubernetes.io/name: stallgate
spec:
  policyName: stallgate-hold
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: stallgate
  labels:
    app.kubernetes.io/name: stallgate
  annotations:
    # AKS would otherwise rewrite each namespaceSelector, and the next `helm upgrade` would fail with a conflict.
    admissions.enforcer/disabled: "true"
webhooks:
- name: enabled.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
- name: audit.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["audit"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
- name: best-effort.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
- name: fail-open.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true","best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  # A later webhook may add a container, or drop the gate.
  reinvocationPolicy: IfNeeded
# The leader updates a waiting pod to have its owners read again. If this call fails, the pod waits for the next.
- name: owners.mutate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /mutate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true","best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  objectSelector:
    matchLabels: {stallgate.dev/owners: unread}
  matchConditions:
  - name: stallgate-asks
    expression: request.userInfo.username == 'system:serviceaccount:stallgate-system:stallgate'
  rules:
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: stallgate
  labels:
    app.kubernetes.io/name: stallgate
  annotations:
    # AKS would otherwise rewrite each namespaceSelector, and the next `helm upgrade` would fail with a conflict.
    admissions.enforcer/disabled: "true"
webhooks:
- name: enabled.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize]}
  - {operations: [CREATE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
- name: audit.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["audit"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize]}
  - {operations: [CREATE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
- name: best-effort.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
  - {operations: [CREATE], apiGroups: [scheduling.k8s.io], apiVersions: ["*"], resources: [workloads, podgroups]}
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize]}
  - {operations: [CREATE], apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims]}
- name: fail-open.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true","best-effort"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
# Every Binding in the cluster passes here, so it fails open, and soon.
- name: placement.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: not-a-kubelet
    expression: >-
      !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
  - name: names-a-node
    expression: request.kind.kind != 'Pod' || object.spec.?nodeName.orValue('') != ''
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/binding, bindings]}
# Fails open, so that a bad policy can be corrected while no replica runs.
- name: settings.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  rules:
  - operations: [CREATE, UPDATE]
    apiGroups: [stallgate.dev]
    apiVersions: [v1alpha1]
    resources: [pressurepolicies, workloadpolicies, queues, pools]
# This and the next only warn, of workloads that could not restart.
- name: changes.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true","best-effort","audit"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: changes-the-spec-or-the-queue
    expression: >-
      object == null || oldObject == null || object.?spec != oldObject.?spec
      || object.metadata.?labels[?'stallgate.dev/queue'] != oldObject.metadata.?labels[?'stallgate.dev/queue']
  rules:
  - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets]}
  - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [cronjobs]}
  - {operations: [CREATE, UPDATE, DELETE], apiGroups: [""], apiVersions: [v1], resources: [limitranges]}
  - {operations: [DELETE], apiGroups: [stallgate.dev], apiVersions: [v1alpha1], resources: [queues]}
- name: namespaces.validate.stallgate.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: stallgate
      namespace: "stallgate-system"
      path: /validate
      port: 443
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: stallgate.dev/enabled
      operator: In
      values: ["true","best-effort","audit"]
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: ["kube-system","stallgate-system"]
  matchConditions:
  - name: changes-the-labels
    expression: object.metadata.?labels != oldObject.metadata.?labels
  rules:
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}
