# A node follows the first policy by name that selects it.
# Batch nodes are closed by the default rule: memory full.avg10 above 5% for a minute.
apiVersion: stallgate.dev/v1alpha1
kind: PressurePolicy
metadata:
  name: batch-nodes
spec:
  nodeSelector:
    matchLabels: {example.com/fleet: batch}
  mode: Enforce
---
# The rest are only avoided while a calmer node has room.
apiVersion: stallgate.dev/v1alpha1
kind: PressurePolicy
metadata:
  name: other-nodes
spec:
  mode: Prefer
