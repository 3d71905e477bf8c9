{{- with (.Values.networkPolicy).controller }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: belay-controller
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "belay.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "belay.selectorLabels" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    # Runners never dial the controller.
    - ports:
        - port: health
    {{- if ($.Values.metrics).enabled }}
    - ports:
        - port: http-prom
      {{- with .metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with .extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  egress:
    {{- .egress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
{{- range (.Values.networkPolicy).runnerNamespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: belay-runners
  namespace: {{ . | quote }}
  labels:
    {{- include "belay.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions:
      - key: belay.dev/terraform
        operator: Exists
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
          podSelector:
            matchLabels:
              {{- include "belay.selectorLabels" $ | nindent 14 }}
      ports:
        - port: 30000
{{- end }}
