{{- include "belay.refusals" . }}
{{- $needsScratch := true }}
{{- range .Values.volumeMounts }}
{{- $needsScratch = and $needsScratch (ne (clean .mountPath) "/tmp") }}
{{- end }}
{{- $podSecurity := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- $shards := .Values.shards | default list }}
{{- range $shard := prepend $shards "" }}
{{- with $ }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ list "belay-controller" $shard | compact | join "-" }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "belay.labelsWith" (list .Values.deploymentLabels .) | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount | int }}
  {{- with .Values.updateStrategy }}
  strategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "belay.selectorLabels" . | nindent 6 }}
      {{- with $shard }}
      belay.dev/shard: {{ . | quote }}
      {{- end }}
  template:
    metadata:
      labels:
        {{- include "belay.labelsWith" (list .Values.podLabels .) | nindent 8 }}
        {{- with $shard }}
        belay.dev/shard: {{ . | quote }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "belay.serviceAccountName" . }}
      # A standby is of little use on the leader's node.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "belay.selectorLabels" . | nindent 14 }}
              {{- with $shard }}
              belay.dev/shard: {{ . | quote }}
              {{- end }}
      securityContext:
        {{- include "belay.overlay" (list $podSecurity .Values.podSecurityContext) | nindent 8 }}
      containers:
        - name: controller
          image: {{ include "belay.image" (list .Values.image .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: ["/usr/local/bin/belay-controller"]
          args:
            - --health-addr=:9440
            - --concurrent={{ .Values.concurrency | int }}
            - --runner-image={{ include "belay.image" (list .Values.runner.image .) }}
            - --runner-image-pull-policy={{ .Values.runner.image.pullPolicy }}
            - --runner-creation-timeout={{ .Values.runner.creationTimeout }}
            - --log-level={{ .Values.logLevel }}
            - --log-encoding={{ .Values.logEncoding }}
            - --allow-cross-namespace-refs={{ .Values.allowCrossNamespaceRefs }}
            {{- /* If one of these values is null, the controller's default applies. */}}
            {{- with .Values.caCertValidityDuration }}
            - --ca-cert-validity-duration={{ . }}
            {{- end }}
            {{- with .Values.certRotationCheckFrequency }}
            - --cert-rotation-check-frequency={{ . }}
            {{- end }}
            {{- with .Values.runner.warmIdleTimeout }}
            - --warm-runner-idle-timeout={{ . }}
            {{- end }}
            {{- with (.Values.runner.providerCache).claimName }}
            - --provider-cache-claim={{ . }}
            {{- end }}
            {{- if not (kindIs "invalid" (.Values.runner.providerCache).controllerMiB) }}
            - --provider-cache-mib={{ .Values.runner.providerCache.controllerMiB | int }}
            {{- end }}
            {{- with .Values.runner.serviceAccount }}
            {{- if .required }}
            - --require-service-account-in=*
            {{- else if and .allowedNamespaces (eq (.name | default "tf-runner") "tf-runner") }}
            - --require-service-account-in={{ join "," (uniq .allowedNamespaces) }}
            {{- end }}
            {{- end }}
            {{- if $shard }}
            - --watch-label-selector=sharding.fluxcd.io/key={{ $shard }}
            {{- else if $shards }}
            - --watch-label-selector=sharding.fluxcd.io/key notin ({{ join "," $shards }})
            {{- end }}
            {{- with include "belay.eventsAddress" . }}
            - {{ printf "--events-addr=%s" . | quote }}
            {{- end }}
            {{- with .Values.allowBreakTheGlass }}
            - --allow-break-the-glass=true
            {{- end }}
            {{- range $list, $entries := .Values.egress }}
            {{- with $entries }}
            - {{ printf "--egress-%s=%s" (kebabcase $list) (join "," .) | quote }}
            {{- end }}
            {{- end }}
            {{- if eq (toString .Values.runner.inheritProxy) "false" }}
            - --runner-inherit-proxy=false
            {{- end }}
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # With an arena for each thread, each would keep its own peak.
            - name: MALLOC_ARENA_MAX
              value: "1"
            {{- with include "belay.extraEnv" . | fromYamlArray }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: health
              containerPort: 9440
            # Flux's name for the metrics port, which its PodMonitors select.
            - name: http-prom
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            {{- include "belay.overlay" (list $security .Values.securityContext) | nindent 12 }}
          volumeMounts:
            {{- if $needsScratch }}
            - name: scratch
              mountPath: /tmp
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      volumes:
        {{- if $needsScratch }}
        # Scratch space for git. It has no size limit, because exceeding one would evict the controller.
        - name: scratch
          emptyDir: {}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.terminationGracePeriodSeconds }}
      terminationGracePeriodSeconds: {{ . | int }}
      {{- end }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
