{{- $name := include "procx.name" . }}
{{- $wideName := include "procx.clusterName" . }}
{{- $scope := ternary "Cluster" "" (empty .Values.watchNamespace) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "procx.labels" . | nindent 4 }}
---
# There is no rule for Secrets: pods refer to them, and the operator never reads one.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $scope }}Role
metadata:
  name: {{ $wideName }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "procx.labels" . | nindent 4 }}
rules:
  # Follow the resources and report on them. Their specs are never written.
  - apiGroups: [procx.dev]
    resources: [procxes, cronfeeds, fanouts]
    verbs: [list, watch]
  - apiGroups: [procx.dev]
    resources: [procxes/status, cronfeeds/status, fanouts/status]
    verbs: [patch]
  # Children: get finds a name that is taken, create and patch are server-side apply, delete prunes.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, list, watch, create, patch, delete]
  # Explain stalls, and annotate busy pods with a deletion cost and an eviction shield.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  # Record a change of state; patch counts a repeat.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $scope }}RoleBinding
metadata:
  name: {{ $wideName }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "procx.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $scope }}Role, name: {{ $wideName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-election
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "procx.labels" . | nindent 4 }}
rules:
  # Make the Lease; create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # Take, renew and release it.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-election
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "procx.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-election}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- if .Values.rbac.aggregate }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $wideName }}-view
  labels: {{- include "procx.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [procx.dev]
    resources: [procxes, cronfeeds, fanouts, procxes/scale, fanouts/scale]
    verbs: [get, list, watch]
---
# Whoever has edit may create Deployments and CronJobs already. ScaledObjects come with this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $wideName }}-edit
  labels: {{- include "procx.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [procx.dev]
    resources: [procxes, cronfeeds, fanouts]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [procx.dev]
    resources: [procxes/scale, fanouts/scale]
    verbs: [update, patch]
{{- end }}
