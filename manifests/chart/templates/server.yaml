{{- $tls := .Values.tls }}
{{- $kubelet := .Values.kubelet }}
{{- $volumes := dict }}
{{- if eq $tls.mode "cert-manager" }}
{{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" "stallgate-serving")) }}
{{- else if eq $tls.mode "secret" }}
{{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" (required "tls.mode=secret needs tls.secretName" $tls.secretName))) }}
{{- else if or $tls.secretName $tls.caBundle }}
{{- fail "tls.secretName and tls.caBundle apply only with tls.mode=secret" }}
{{- end }}
{{- with $tls.clientCAConfigMap }}
{{- $_ := set $volumes "client-ca" (dict "configMap" (dict "name" .)) }}
{{- end }}
{{- with $kubelet.caConfigMap }}
{{- if ne $kubelet.access "verify" }}
{{- fail "kubelet.caConfigMap applies only with kubelet.access=verify" }}
{{- end }}
{{- $_ := set $volumes "kubelet-ca" (dict "configMap" (dict "name" .)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stallgate
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.serverLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "stallgate.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stallgate.serverLabels" . | nindent 8 }}
      annotations:
        {{- merge (dict) .Values.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: stallgate
      {{- include "stallgate.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            {{- include "stallgate.serverLabels" . | nindent 12 }}
      containers:
      - name: stallgate
        {{- include "stallgate.containerSettings" . | nindent 8 }}
        args:
        - serve
        - --namespace={{ .Release.Namespace }}
        - --poll-interval={{ $kubelet.pollInterval }}
        - --log-format={{ .Values.log.format }}
        - --log-level={{ .Values.log.level }}
        {{- if eq $tls.mode "self-managed" }}
        - --ca-lifetime={{ $tls.caLifetime }}
        {{- else }}
        - --tls-cert=/etc/stallgate/tls/tls.crt
        - --tls-key=/etc/stallgate/tls/tls.key
        {{- end }}
        {{- if $tls.clientCAConfigMap }}
        - --client-ca=/etc/stallgate/client-ca/ca.crt
        {{- end }}
        {{- if eq $kubelet.access "insecure" }}
        - --kubelet-insecure-tls
        {{- else if eq $kubelet.access "proxy" }}
        - --kubelet-via-proxy
        {{- else if $kubelet.caConfigMap }}
        - --kubelet-ca=/etc/stallgate/kubelet-ca/ca.crt
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        ports:
        - {name: https, containerPort: 8443}
        - {name: metrics, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 2
        # Patient: on a stalled node a slow answer is no reason to start again.
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
      {{- with $volumes }}
        # No subPath: such a mount is never updated.
        volumeMounts:
        {{- range $name, $_ := . }}
        - {name: {{ $name }}, mountPath: /etc/stallgate/{{ $name }}, readOnly: true}
        {{- end }}
      volumes:
      {{- range $name, $source := . }}
      - name: {{ $name }}
        {{- toYaml $source | nindent 8 }}
      {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: stallgate
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.serverLabels" . | nindent 4 }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "stallgate.serverLabels" . | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: https}
  - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stallgate
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stallgate.serverLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "stallgate.serverLabels" . | nindent 6 }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: stallgate
  labels:
    {{- include "stallgate.labels" . | nindent 4 }}
value: 1000000000
description: For stallgate's own pods. Enabled namespaces take no new pods while none of them runs.
{{- end }}
