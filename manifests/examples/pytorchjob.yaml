# The master and two workers start together. The other two workers are elastic, and start one by one as room allows.
# Needs the Kubeflow training operator.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata: {name: vision}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: vision}}
  gang: {frameworks: [PyTorchJob]}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: vision}
spec:
  quota: {cpu: 4}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: resnet, namespace: vision}
spec:
  elasticPolicy: {rdzvBackend: c10d, minReplicas: 2, maxReplicas: 4}
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
          - name: pytorch
            image: busybox
            command: [sleep, "60"]
            resources:
              requests: {cpu: 1}
    Worker:
      replicas: 4
      restartPolicy: OnFailure
      template:
        spec:
          containers:
          - name: pytorch
            image: busybox
            command: [sleep, "60"]
            resources:
              requests: {cpu: 1}
