{{- with .Values.awsPackage }}
{{- if .install }}
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: aws-package
  namespace: {{ .namespace | default "flux-system" | quote }}
  labels:
    {{- include "belay.labels" $ | nindent 4 }}
spec:
  url: {{ required "awsPackage.install needs awsPackage.repository." .repository | printf "oci://%s" | quote }}
  ref:
    tag: {{ required "awsPackage.install needs awsPackage.tag." .tag | quote }}
  interval: 1h
{{- end }}
{{- end }}
