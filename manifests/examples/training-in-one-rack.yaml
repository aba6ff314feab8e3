# A plain Indexed Job starts whole, in one rack. Nodes need the label example.com/rack.
apiVersion: v1
kind: Namespace
metadata:
  name: training
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata:
  name: training
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: training}
  gang: {jobs: Indexed}
  topologyKey: example.com/rack
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: training}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "60"]
        resources:
          requests: {cpu: 1, memory: 256Mi}
