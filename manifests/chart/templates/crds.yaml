{{- /* In templates/, so that `helm upgrade` updates them; kept, so that `helm uninstall` deletes no one's Queues. */}}
{{ .Files.Get "files/crds.yaml" | replace "\nmetadata:\n" "\nmetadata:\n  annotations:\n    helm.sh/resource-policy: keep\n" }}
