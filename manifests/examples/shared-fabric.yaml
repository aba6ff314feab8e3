# All members of a gang share one ResourceClaim, which is made for the Job and deleted when it ends.
# Needs a DRA driver with the DeviceClass fabric.example.com, whose devices several nodes can reach.
apiVersion: v1
kind: Namespace
metadata:
  name: fabric
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: fabric-channel, namespace: fabric}
spec:
  spec:
    devices:
      requests:
      - name: fabric
        exactly: {deviceClassName: fabric.example.com}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata:
  name: fabric
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: fabric}
  gang: {jobs: Indexed}
  resourceClaims:
  - {name: fabric, resourceClaimTemplateName: fabric-channel, scope: Group}
---
apiVersion: batch/v1
kind: Job
metadata: {name: allreduce, namespace: fabric}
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
