# Two teams share 16 CPUs. Either may borrow all of them, and gets its guarantee back after waiting 2 minutes.
# Beyond the guarantees, research gets twice the share of ads.
apiVersion: stallgate.dev/v1alpha1
kind: Pool
metadata:
  name: shared
spec:
  capacity: {cpu: 16}
  reclaimAfter: 2m
---
apiVersion: v1
kind: Namespace
metadata:
  name: research
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: research}
spec:
  pool: shared
  guaranteed: {cpu: 8}
  weight: 2
---
apiVersion: v1
kind: Namespace
metadata:
  name: ads
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: ads}
spec:
  pool: shared
  guaranteed: {cpu: 4}
