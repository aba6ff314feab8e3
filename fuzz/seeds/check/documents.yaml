apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default}
spec:
  quota: {cpu: 2, memory: 1Gi}
---
# An empty document.
---
apiVersion: v1
kind: Pod
metadata:
  name: large
spec:
  containers:
    - name: main
      args:
        - |
          two
          lines
      resources:
        requests: &size {cpu: 3, memory: 1e6}
        limits: *size
