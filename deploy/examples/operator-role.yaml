# The permissions that the belay command needs, in one namespace. Apply it there, and bind it to your team.
# Whoever may edit a Terraform object can run code with its credentials, so give this only to those who may have them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-operator
rules:
  - apiGroups: [infra.contrib.fluxcd.io]
    resources: [terraforms]
    verbs: [get, list, watch, patch, create, delete]
  - apiGroups: [belay.dev]
    resources: [terraformruns]
    verbs: [get, list, watch]
  # Logs, and the text of plans.
  - apiGroups: [""]
    resources: [pods/log, configmaps]
    verbs: [get]
  # Only for `state list`, `state pull` and `state push`.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create]
  # Only for `break-glass`.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
