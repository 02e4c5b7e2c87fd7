{{- /* As templates they upgrade with the chart. The annotations keep them, and so every resource, when it goes. */ -}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $definition := $.Files.Get $path | fromYaml }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $_ := set $definition.metadata "annotations" $keep }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
