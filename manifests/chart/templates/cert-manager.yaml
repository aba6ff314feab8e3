{{- if eq .Values.tls.mode "cert-manager" }}
{{- if not .Values.tls.issuerRef }}
# A long-lived CA signs the serving certificate, so renewing that one leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: stallgate-self-signed
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: stallgate-ca
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: stallgate-ca
  secretName: stallgate-ca
  duration: 87600h
  # With the same key, certificates from before and after a renewal verify against either CA certificate.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: stallgate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: stallgate-ca
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
spec:
  ca: {secretName: stallgate-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: stallgate
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
spec:
  secretName: stallgate-serving
  dnsNames: [stallgate.{{ .Release.Namespace }}.svc]
  duration: 2160h
  renewBefore: 720h
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ .Values.tls.issuerRef | default (dict "kind" "Issuer" "name" "stallgate-ca") | toJson }}
{{- end }}
