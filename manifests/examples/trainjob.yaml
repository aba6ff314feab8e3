# The three nodes of a TrainJob start together. Needs Kubeflow Trainer, with its runtime torch-distributed.
apiVersion: v1
kind: Namespace
metadata:
  name: language
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata: {name: language}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: language}}
  gang: {frameworks: [TrainJob]}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: language}
spec:
  quota: {cpu: 4}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: finetune, namespace: language}
spec:
  runtimeRef: {name: torch-distributed}
  trainer:
    image: busybox
    command: [sleep, "60"]
    numNodes: 3
    resourcesPerNode:
      requests: {cpu: 1}
