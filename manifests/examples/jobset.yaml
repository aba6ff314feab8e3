# A JobSet as one gang: every pod template carries the same gang label, and the size of the whole set.
# Needs the JobSet controller. Leave its startup order at AnyOrder, since a gang waits until all its members exist.
apiVersion: v1
kind: Namespace
metadata:
  name: simulation
  labels: {stallgate.dev/enabled: "true"}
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
    replicas: 1
    template:
      spec:
        completionMode: Indexed
        completions: 1
        parallelism: 1
        template:
          metadata:
            labels: {stallgate.dev/gang: simulate}
            annotations: {stallgate.dev/gang-size: "4"}
          spec:
            restartPolicy: Never
            containers:
            - name: main
              image: busybox
              command: [sleep, "60"]
              resources:
                requests: {cpu: 500m}
  - name: workers
    replicas: 1
    template:
      spec:
        completionMode: Indexed
        completions: 3
        parallelism: 3
        template:
          metadata:
            labels: {stallgate.dev/gang: simulate}
            annotations: {stallgate.dev/gang-size: "4"}
          spec:
            restartPolicy: Never
            containers:
            - name: main
              image: busybox
              command: [sleep, "60"]
              resources:
                requests: {cpu: 1}
