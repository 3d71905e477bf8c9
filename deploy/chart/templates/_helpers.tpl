{{- define "belay.selectorLabels" -}}
app.kubernetes.io/name: belay
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "belay.labels" -}}
{{ include "belay.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "belay.eventsAddress" -}}
{{- if ne (.Values.eventsAddress | default "") "auto" -}}
{{ .Values.eventsAddress | default "" }}
{{- else if .Capabilities.APIVersions.Has "notification.toolkit.fluxcd.io/v1" -}}
http://notification-controller.flux-system.svc.{{ .Values.clusterDomain | default "cluster.local" | trimSuffix "." }}./
{{- end -}}
{{- end }}

{{/* Takes (list IMAGE ROOT). A tag of digits arrives as a number, which from a file would print as 2.026e+07. */}}
{{- define "belay.image" -}}
{{- $image := first . -}}
{{- $tag := $image.tag -}}
{{- if or (kindIs "float64" $tag) (kindIs "int64" $tag) -}}
{{- $tag = $tag | int64 | toString -}}
{{- end -}}
{{ $image.repository }}:{{ $tag | default (last .).Chart.AppVersion }}
{{- end }}
