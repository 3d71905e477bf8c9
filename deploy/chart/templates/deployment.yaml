{{- if eq .Release.Namespace "flux-system" }}
{{- fail "Belay needs a namespace of its own, such as belay-system. It keeps its keys and records there and refuses every Terraform object in it, so it cannot be installed in flux-system." }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: belay-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "belay.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount | int }}
  selector:
    matchLabels:
      {{- include "belay.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "belay.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: belay-controller
      # A standby is of little use on the leader's node.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "belay.selectorLabels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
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
            {{- /* Absent after `helm upgrade --reuse-values` from a release without them. */}}
            {{- with .Values.caCertValidityDuration }}
            - --ca-cert-validity-duration={{ . }}
            {{- end }}
            {{- with .Values.certRotationCheckFrequency }}
            - --cert-rotation-check-frequency={{ . }}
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
          env:
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: health
              containerPort: 9440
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
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /tmp
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      volumes:
        # For git. It has no size limit, as passing one would evict the controller.
        - name: scratch
          emptyDir: {}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
