{{- define "belay.selectorLabels" -}}
app.kubernetes.io/name: belay
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "belay.labels" -}}
{{ include "belay.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes (list LABELS ROOT). The chart's own labels win, because selectors depend on them. */}}
{{- define "belay.labelsWith" -}}
{{ merge (include "belay.labels" (last .) | fromYaml) (first . | default dict) | toYaml }}
{{- end }}

{{/* "true" unless the given section has `create: false`. The section may be null. */}}
{{- define "belay.creates" -}}
{{ ne (toString (. | default dict).create) "false" | ternary "true" "" }}
{{- end }}

{{- define "belay.serviceAccountName" -}}
{{- if include "belay.creates" .Values.serviceAccount -}}
{{ (.Values.serviceAccount).name | default "belay-controller" | quote }}
{{- else -}}
{{ required "With serviceAccount.create false, set serviceAccount.name." .Values.serviceAccount.name | quote }}
{{- end -}}
{{- end }}

{{/* Takes (list DEFAULTS GIVEN). Each given field replaces its default whole. */}}
{{- define "belay.overlay" -}}
{{- $all := first . | deepCopy }}
{{- range $field, $value := last . }}
{{- $_ := set $all $field $value }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* Takes (list NAME SECTION ROOT), where the section of `metrics` may have a namespace, labels and annotations. */}}
{{- define "belay.monitoringMetadata" -}}
{{- $section := index . 1 -}}
metadata:
  name: {{ first . }}
  namespace: {{ $section.namespace | default (last .).Release.Namespace | quote }}
  labels:
    {{- include "belay.labelsWith" (list $section.labels (last .)) | nindent 4 }}
  {{- with $section.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* extraEnv as a list, whether it was given as a list or as a map. */}}
{{- define "belay.extraEnv" -}}
{{- if kindIs "map" .Values.extraEnv }}
{{- $all := list }}
{{- range $name, $value := .Values.extraEnv }}
{{- $all = append $all (dict "name" $name "value" (toString $value)) }}
{{- end }}
{{- toYaml $all }}
{{- else }}
{{- .Values.extraEnv | default list | toYaml }}
{{- end }}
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
