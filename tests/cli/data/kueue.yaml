# Made up. Two departments lend to each other; one has a team of its own, the other two teams that share a ClusterQueue.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: hall}
spec:
  levels: [{nodeLabel: example.com/block}, {nodeLabel: example.com/rack}, {nodeLabel: kubernetes.io/hostname}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {gpu: h100}
  tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}]
  topologyName: hall
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: a100}
spec:
  nodeLabels: {gpu: a100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata: {name: research}
spec:
  parentName: company
  fairSharing: {weight: 2}
  resourceGroups:
  - coveredResources: [example.com/gpu]
    flavors:
    - name: h100
      resources: [{name: example.com/gpu, nominalQuota: 2, borrowingLimit: 1}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  cohortName: research
  namespaceSelector: {}
  queueingStrategy: StrictFIFO
  preemption: {reclaimWithinCohort: Any, withinClusterQueue: LowerPriority}
  fairSharing: {weight: 500m}
  resourceGroups:
  - coveredResources: [example.com/gpu]
    flavors:
    - name: h100
      resources: [{name: example.com/gpu, nominalQuota: 8, lendingLimit: 3}]
    - name: a100
      resources: [{name: example.com/gpu, nominalQuota: 4, borrowingLimit: 2}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: products}
spec:
  cohortName: company
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [example.com/gpu]
    flavors:
    - name: a100
      resources: [{name: example.com/gpu, nominalQuota: 16, borrowingLimit: 0}]
    - name: h100
      resources: [{name: example.com/gpu, nominalQuota: 6}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: default, namespace: vision}
spec: {clusterQueue: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: batch, namespace: search}
spec: {clusterQueue: products, fairSharing: {weight: 3}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: default, namespace: ads}
spec: {clusterQueue: products, stopPolicy: Hold}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: urgent}
value: 1000
description: For deadlines
