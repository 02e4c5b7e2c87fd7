{{- define "procx.name" -}}
{{- if contains "procx" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name | trunc 47 }}-procx{{ end }}-operator
{{- end }}

{{/* For objects outside the release's namespace, where two releases of one name would collide. */}}
{{- define "procx.clusterName" -}}
{{ include "procx.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "procx.selector" -}}
app.kubernetes.io/name: procx-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "procx.labels" -}}
{{ include "procx.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the image's values and the chart. */}}
{{- define "procx.image" -}}
{{ (first .).repository }}:{{ (first .).tag | default (last .).AppVersion }}
{{- end }}
