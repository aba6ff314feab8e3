# The quota has room for three of these four pods. One whole group runs, and the other waits whole.
# Needs the LeaderWorkerSet controller.
apiVersion: v1
kind: Namespace
metadata:
  name: serving
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata: {name: serving}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: serving}}
  gang: {frameworks: [LeaderWorkerSet]}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: serving}
spec:
  quota: {cpu: 3}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: model, namespace: serving}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources:
            requests: {cpu: 1}
