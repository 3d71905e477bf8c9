apiVersion: v1
kind: ServiceAccount
metadata:
  name: belay-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "belay.labels" . | nindent 4 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
