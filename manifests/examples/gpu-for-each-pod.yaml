# Each pod gets a GPU of its own, and the queue lets two be in use at once.
# Needs a DRA driver with the DeviceClass gpu.example.com.
apiVersion: v1
kind: Namespace
metadata:
  name: inference
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu, namespace: inference}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly: {deviceClassName: gpu.example.com}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: inference}
spec:
  quota: {gpu.example.com.deviceclass.resource.k8s.io/devices: 2}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata:
  name: inference
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: inference}
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: one-gpu, scope: Pod, containers: [main]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: embed, namespace: inference}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "60"]
        resources:
          requests: {cpu: 1, memory: 256Mi}
