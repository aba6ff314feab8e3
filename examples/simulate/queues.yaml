# Two teams share 16 CPUs. Each is guaranteed half, and may borrow what the other leaves idle.
apiVersion: stallgate.dev/v1alpha1
kind: Pool
metadata:
  name: shared
spec:
  capacity: {cpu: 16}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata:
  name: default
  namespace: research
spec:
  pool: shared
  guaranteed: {cpu: 8}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata:
  name: default
  namespace: reports
spec:
  pool: shared
  guaranteed: {cpu: 8}
  quota: {cpu: 12}
