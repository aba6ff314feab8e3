# Six pods of 1 CPU through a quota of 4: four run, and two wait their turn.
apiVersion: v1
kind: Namespace
metadata:
  name: analytics
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: analytics}
spec:
  quota: {cpu: 4, memory: 16Gi}
  maxWait: 24h
  maxRunTime: 6h
---
# A pod must request what the quota caps. This gives a request to those that state none.
apiVersion: v1
kind: LimitRange
metadata: {name: default-requests, namespace: analytics}
spec:
  limits:
  - type: Container
    defaultRequest: {cpu: 100m, memory: 128Mi}
---
apiVersion: batch/v1
kind: Job
metadata: {name: report, namespace: analytics}
spec:
  completions: 6
  parallelism: 6
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "60"]
        resources:
          requests: {cpu: 1, memory: 256Mi}
