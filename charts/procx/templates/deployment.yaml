apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "procx.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "procx.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "procx.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "procx.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "procx.name" . }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "procx.selector" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "procx.image" (list .Values.image .Chart) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --listen=[::]:8080,0.0.0.0:8080
            - --lease={{ include "procx.name" . }}
            - --poll-interval={{ .Values.pollInterval }}
            - --log-level={{ .Values.log.level }}
            - --worker-image={{ include "procx.image" (list .Values.workerImage .Chart) }}
            - --worker-pull-policy={{ .Values.workerImage.pullPolicy }}
            {{- range .Values.workerImage.pullSecrets }}
            - --worker-pull-secret={{ . }}
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- if eq .Values.log.format "json" }}
            - --log-json
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "procx.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "procx.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "procx.selector" . | nindent 6 }}
{{- end }}
