{{- if .Values.podMonitor.enabled }}
{{- $labels := merge (include "procx.labels" . | fromYaml) .Values.podMonitor.labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "procx.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "procx.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ .Values.podMonitor.interval }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "procx.name" . }}-pods
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  namespaceSelector: {{ if .Values.watchNamespace }}{matchNames: [{{ quote .Values.watchNamespace }}]}{{ else }}{any: true}{{ end }}
  selector:
    matchExpressions:
      - {key: procx.dev/role, operator: In, values: [worker, watcher, feeder]}
  # They become procx_dev_kind, procx_dev_name and procx_dev_role.
  podTargetLabels: [procx.dev/kind, procx.dev/name, procx.dev/role]
  podMetricsEndpoints:
    - {port: procx, interval: {{ .Values.podMonitor.interval }}}
{{- end }}
