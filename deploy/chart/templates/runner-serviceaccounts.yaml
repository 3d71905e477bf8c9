{{- /* These accounts only carry cloud identities. No role is bound to them. */ -}}
{{- $account := .Values.runner.serviceAccount | default dict }}
{{- if $account.create }}
{{- range $account.allowedNamespaces | default list | uniq }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name | default "tf-runner" | quote }}
  namespace: {{ . | quote }}
  labels:
    {{- include "belay.labels" $ | nindent 4 }}
  annotations:
    {{- /* An object that ran with a cloud identity cannot destroy without it. */}}
    {{- merge (dict) ($account.annotations | default dict) (dict "helm.sh/resource-policy" "keep") | toYaml | nindent 4 }}
{{- with $.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
