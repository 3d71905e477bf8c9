{{- /*
The names are fixed, so Helm refuses a second release: two installations would drive the same objects.
Runner pods get no rights. All that they need comes over gRPC.
*/ -}}
{{- if include "belay.creates" .Values.rbac -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-controller
  labels:
    {{- include "belay.labels" . | nindent 4 }}
rules:
  - apiGroups: [infra.contrib.fluxcd.io]
    resources: [terraforms]
    verbs: [get, list, watch, patch]
  - apiGroups: [infra.contrib.fluxcd.io]
    resources: [terraforms/status]
    verbs: [update, patch]
  - apiGroups: [belay.dev]
    resources: [terraformruns]
    verbs: [create, list, patch, delete]
  - apiGroups: [belay.dev]
    resources: [terraformruns/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # A pod that is still starting shows nothing when its node dies.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # A destroy whose namespace is being deleted runs in a rescue namespace, under the same policies.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [gitrepositories, ocirepositories, buckets, externalartifacts]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay-controller
  labels:
    {{- include "belay.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: belay-controller
subjects:
  - kind: ServiceAccount
    name: {{ include "belay.serviceAccountName" . }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "belay.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [deletecollection, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: belay-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "belay.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: belay-controller
subjects:
  - kind: ServiceAccount
    name: {{ include "belay.serviceAccountName" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
