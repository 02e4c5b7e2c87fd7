{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "procx.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "procx.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "procx.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with $policy.monitoringNamespace }}
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}}
      ports: [{port: metrics}]
  {{- end }}
  egress:
    # The API server, which no selector can name.
    - ports:
        {{- range $policy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
    # The status of generated pods.
    - to:
        - namespaceSelector: {}
          podSelector: {matchExpressions: [{key: procx.dev/kind, operator: Exists}]}
      ports: [{port: procx}]
{{- range $namespace := $policy.namespaces | default (list (.Values.watchNamespace | default .Release.Namespace)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "procx.clusterName" $ }}-pods
  namespace: {{ quote $namespace }}
  labels: {{- include "procx.labels" $ | nindent 4 }}
spec:
  podSelector: {matchExpressions: [{key: procx.dev/kind, operator: Exists}]}
  policyTypes: [Ingress, Egress]
  ingress:
    # Status and metrics, for the operator, the watchers and Prometheus.
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}}
          podSelector:
            matchLabels: {{- include "procx.selector" $ | nindent 14 }}
        - podSelector: {matchLabels: {procx.dev/role: watcher}}
        {{- with $policy.monitoringNamespace }}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}}
        {{- end }}
      ports: [{port: procx}]
    # KEDA asks the watchers, which alone have this port.
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote $policy.kedaNamespace }}}}
      ports: [{port: scaler}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # The watchers ask the workers, and during a rollout each other.
    - to:
        - podSelector: {matchExpressions: [{key: procx.dev/kind, operator: Exists}]}
      ports: [{port: procx}]
    {{- with $policy.brokerEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
