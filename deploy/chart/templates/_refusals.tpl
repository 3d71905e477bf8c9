{{/* Fails on values that cannot be honoured, most of which are those of tofu-controller's chart. */}}
{{- define "belay.refusals" -}}
{{- if eq .Release.Namespace "flux-system" }}
{{- fail "Belay needs a namespace of its own, such as belay-system. It keeps its keys and records there and refuses every Terraform object in it, so it cannot be installed in flux-system." }}
{{- end }}
{{- if has (base .Values.image.repository) (list "tofu-controller" "tf-controller") }}
{{- fail "image.repository names tofu-controller's image. Set it, and image.tag, to Belay's." }}
{{- end }}
{{- if eq (base .Values.runner.image.repository) "tf-runner" }}
{{- fail "runner.image.repository names tofu-controller's runner. Set it, and runner.image.tag, to Belay's. An image of your own goes in each object's spec.runnerPodTemplate.spec.image." }}
{{- end }}
{{- if eq (toString .Values.watchAllNamespaces) "false" }}
{{- fail "watchAllNamespaces: false means the controller's own namespace alone, where Belay allows no object. Remove it, and use RBAC to limit where Terraform objects may be created." }}
{{- end }}
{{- if or .Values.nameOverride .Values.fullnameOverride }}
{{- fail "nameOverride and fullnameOverride are refused: the names are fixed, so that no cluster gets two installations. Remove them." }}
{{- end }}
{{- if (.Values.branchPlanner).enabled }}
{{- fail "Belay has no branch planner. Set branchPlanner.enabled to false, and plan a branch with an object that has spec.planOnly." }}
{{- end }}
{{- if (.Values.eksSecurityGroupPolicy).create }}
{{- fail "eksSecurityGroupPolicy.create is refused: the controller and the runners no longer share a namespace, so one policy cannot cover both. Set it to false, and create a SecurityGroupPolicy in each namespace that needs one." }}
{{- end }}
{{- if and ((.Values.metrics).serviceMonitor).enabled (not .Values.metrics.enabled) }}
{{- fail "metrics.serviceMonitor needs the Service. Set metrics.enabled too." }}
{{- end }}
{{- with .Values.runner.serviceAccount }}
{{- if and .create (or .annotations .name) (not .allowedNamespaces) }}
{{- fail "runner.serviceAccount has a name or annotations, but no namespace. List them in runner.serviceAccount.allowedNamespaces, with flux-system if objects are there." }}
{{- end }}
{{- end }}
{{- range include "belay.extraEnv" . | fromYamlArray }}
{{- if eq .name "RUNNER_POD_IMAGE" }}
{{- fail "RUNNER_POD_IMAGE in extraEnv is overridden by runner.image. Set that instead." }}
{{- else if and (eq .name "DISABLE_TF_K8S_BACKEND") (eq (toString .value) "1") }}
{{- fail "DISABLE_TF_K8S_BACKEND throws the state away after each run. Remove it from extraEnv. To keep an object's state out of the cluster, give it a backend of its own with spec.backendConfig." }}
{{- else if and (eq .name "INSECURE_LOCAL_RUNNER") (eq (toString .value) "1") }}
{{- fail "Runners are always pods, reached with mutual TLS. Remove INSECURE_LOCAL_RUNNER from extraEnv." }}
{{- end }}
{{- end }}
{{- end }}
