# Rendered from manifests/chart by manifests/render.sh. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stallgate-proxy
  labels:
    app.kubernetes.io/name: stallgate
rules:
- apiGroups: [""]
  resources: [nodes/proxy]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stallgate-proxy
  labels:
    app.kubernetes.io/name: stallgate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stallgate-proxy}
subjects:
- {kind: ServiceAccount, name: stallgate, namespace: "stallgate-system"}
