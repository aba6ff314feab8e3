{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
