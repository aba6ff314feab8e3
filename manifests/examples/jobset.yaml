# The leader and the three workers of a JobSet start together. Needs the JobSet controller.
apiVersion: v1
kind: Namespace
metadata:
  name: simulation
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata: {name: simulation}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: simulation}}
  gang: {frameworks: [JobSet]}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: simulation}
spec:
  quota: {cpu: 4}
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: simulate, namespace: simulation}
spec:
  replicatedJobs:
  - name: leader
    template:
      spec:
        completions: 1
        parallelism: 1
        template:
          spec:
            restartPolicy: Never
            containers:
            - name: main
              image: busybox
              command: [sleep, "60"]
              resources:
                requests: {cpu: 500m}
  - name: workers
    template:
      spec:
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
                requests: {cpu: 1}
