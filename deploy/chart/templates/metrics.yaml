{{- $metrics := .Values.metrics | default dict }}
{{- if $metrics.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: belay-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "belay.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "belay.selectorLabels" . | nindent 4 }}
  # Replicas that are not ready are scraped too, because their metrics show what is wrong.
  publishNotReadyAddresses: true
  ports:
    - name: metrics
      port: 8080
      targetPort: http-prom
{{- end }}
{{- with $metrics.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "belay.monitoringMetadata" (list "belay" . $) }}
spec:
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- .matchLabels | default (include "belay.selectorLabels" $ | fromYaml) | toYaml | nindent 6 }}
  {{- with .targetLabels }}
  targetLabels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  endpoints:
    - port: metrics
      {{- range $field, $value := .endpoint }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- with $metrics.prometheusRule }}
{{- if .enabled }}
{{- $rules := list }}
{{- $without := .without | default list }}
{{- range (first ($.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
{{- if not (has .alert $without) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "belay.monitoringMetadata" (list "belay" . $) }}
spec:
  groups:
    - name: belay
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
{{- with $metrics.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "belay.monitoringMetadata" (list "belay-dashboard" . $) }}
data:
  belay.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
