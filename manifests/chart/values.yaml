# Object names are fixed, since the server finds its objects by name: one install to a cluster.

image:
  # Build one with packaging/image.sh, then either load it onto the nodes, or push it to your registry and name it here.
  repository: localhost/stallgate
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # [{name: registry}]

replicas: 2

# Render the Namespace too. For `helm template`; with `helm install`, use --create-namespace.
createNamespace: false

# Namespaces that no webhook covers, beside kube-system and stallgate's own. Add that of your network plugin.
excludedNamespaces: []

# What namespaces labelled stallgate.dev/enabled=true do with new pods while no replica runs.
# refuse: their creation fails. hold: they are stored, and wait. That needs MutatingAdmissionPolicy, as in Kubernetes 1.36.
outage: refuse

tls:
  # self-managed | cert-manager | secret. See certs/README.md.
  mode: self-managed
  # self-managed: the lifetime of the CA.
  caLifetime: 87600h
  # cert-manager: an issuer of yours, which must fill ca.crt. Empty makes a private CA.
  issuerRef: {}  # {kind: ClusterIssuer, name: internal}
  # secret: a kubernetes.io/tls Secret in stallgate's namespace, and the PEM of the CA that signed it.
  secretName: ""
  caBundle: ""
  # Any mode: a ConfigMap with the key ca.crt. Callers of the TLS port must then show a certificate from that CA.
  clientCAConfigMap: ""

kubelet:
  # verify: direct, checking each kubelet's certificate against the cluster's CA, or against caConfigMap.
  # insecure: direct, unchecked. For kubelets with self-signed certificates, as under kubeadm and kind.
  # proxy: through the API server. Grants nodes/proxy, which can also run commands in any pod.
  access: verify
  caConfigMap: ""  # with the key ca.crt
  pollInterval: 10s

log:
  format: text  # or json
  level: info

extraArgs: []

service:
  # A fixed address, for a scheduler that runs on the host's network and cannot resolve Service names.
  clusterIP: ""

# No CPU limit: throttling would delay every pod's creation. Memory grows with the number of pods in the cluster.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

# Empty makes a PriorityClass `stallgate`, with the highest value that is not reserved for the system.
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []  # beside those of stallgate's own taints
podAnnotations: {}

# Set these to null where the platform assigns them, as OpenShift does.
runAsUser: 65532
runAsGroup: 65532

# Run `stallgate uninstall --yes` before `helm uninstall`. Without it, gates and taints outlive the release.
uninstallHook: true
