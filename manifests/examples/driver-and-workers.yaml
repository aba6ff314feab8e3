# A driver, and workers that start whole in one rack. Each Job gets a PodGroup stamped from its template.
# Needs Kubernetes 1.36 with the Workload API on. On 1.37, write scheduling.k8s.io/v1beta1.
apiVersion: v1
kind: Namespace
metadata:
  name: studio
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: scheduling.k8s.io/v1alpha2
kind: Workload
metadata: {name: render, namespace: studio}
spec:
  podGroupTemplates:
  - name: driver
    schedulingPolicy: {basic: {}}
  - name: workers
    schedulingPolicy:
      gang: {minCount: 3}
    schedulingConstraints:
      topology: [{key: example.com/rack}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: driver, namespace: studio}
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    metadata:
      annotations:
        scheduling.k8s.io/workload-name: render
        stallgate.dev/template: driver
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "60"]
        resources:
          requests: {cpu: 1, memory: 256Mi}
---
apiVersion: batch/v1
kind: Job
metadata: {name: workers, namespace: studio}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        scheduling.k8s.io/workload-name: render
        stallgate.dev/template: workers
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "60"]
        resources:
          requests: {cpu: 1, memory: 256Mi}
