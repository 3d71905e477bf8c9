# Generated from controller/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: terraforms.infra.contrib.fluxcd.io
spec:
  group: infra.contrib.fluxcd.io
  names:
    kind: Terraform
    plural: terraforms
    shortNames:
    - tf
    singular: terraform
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.plan.changes
      name: Pending
      type: string
    - jsonPath: .status.lastRun
      name: Last Run
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: A Terraform or OpenTofu root module that Belay keeps applied.
        properties:
          spec:
            description: "The desired state: which root module to run, with which inputs, and when."
            properties:
              alwaysCleanupRunnerPod:
                description: |-
                  Deletes the runner pod after each run. If false, the pod is kept and reused for the next run. See
                  docs/operations.md#warm-runners.

                  Default: `true`.
                nullable: true
                type: boolean
              approvePlan:
                description: |-
                  Which plans are applied. If unset, each plan with changes waits until this field holds its id, from
                  `status.plan.pending`. `auto` applies every plan. `non-destructive` applies the plans that delete,
                  replace and forget nothing. `disable` applies nothing, writes no outputs, and reports changes as drift.
                  See docs/runs.md#approving-plans.
                nullable: true
                type: string
              backendConfig:
                description: |-
                  Where the state is stored. If unset, Belay manages the state, in the Secret `tfstate-WORKSPACE-NAME`.
                  See docs/state.md#choosing-where-the-state-lives.
                nullable: true
                properties:
                  configPath:
                    description: |-
                      The path of a kubeconfig in the runner pod. The engine then uses its own `kubernetes` backend with
                      that kubeconfig, in place of managed state.
                    nullable: true
                    type: string
                  customConfiguration:
                    description: |-
                      HCL for the inside of a `terraform` block, such as `backend "s3" {}`. It overrides the module's
                      backend.
                    nullable: true
                    type: string
                  disable:
                    description: |-
                      Turns off managed state, and uses the backend that the module declares. The other fields of
                      `backendConfig` then have no effect.

                      Default: `false`.
                    nullable: true
                    type: boolean
                  inClusterConfig:
                    description: |-
                      Uses managed state even if `configPath` is set.

                      Default: `false`.
                    nullable: true
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the state's Secret and Lease.
                    nullable: true
                    type: object
                  secretSuffix:
                    description: |-
                      The last part of the names of the state's Secret and Lease. Setting it also allows managed state to
                      override a backend that the module declares.

                      Default: the object's name.
                    nullable: true
                    type: string
                type: object
              backendConfigsFrom:
                description: |-
                  Backend settings from Secrets and ConfigMaps. Each key acts as `-backend-config=key=value`, but never
                  appears in process arguments. Managed state accepts only the key `secret_suffix`.
                items:
                  properties:
                    keys:
                      description: |-
                        The keys to read. A missing key is an error unless `optional` is set.

                        Default: all keys.
                      items:
                        type: string
                      nullable: true
                      type: array
                    kind:
                      description: The kind of the object to read.
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The name of the Secret or ConfigMap.
                      type: string
                    optional:
                      description: |-
                        Allows the Secret, the ConfigMap or a listed key to be missing. The missing settings are left out.

                        Default: `false`.
                      nullable: true
                      type: boolean
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              branchPlanner:
                description: >-
                  Accepted and ignored. It configures tofu-controller's branch planner, which is
                  a separate program.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              breakTheGlass:
                description: |-
                  Pauses each run after `init`, so that a person can work in its pod. It needs the chart's
                  `allowBreakTheGlass`. See docs/operations.md#breaking-the-glass.

                  Default: `false`.
                nullable: true
                type: boolean
              cliConfigSecretRef:
                description: >-
                  A Secret with one key that ends in `.tfrc`. The engine uses that key as its CLI
                  configuration file.
                nullable: true
                properties:
                  name:
                    description: The name of the Secret.
                    nullable: true
                    type: string
                  namespace:
                    description: |-
                      The namespace of the referenced object. Another namespace needs the chart's `allowCrossNamespaceRefs`.

                      Default: this object's namespace.
                    nullable: true
                    type: string
                type: object
              cloud:
                description: |-
                  Stores the state in HCP Terraform or a compatible service. It takes precedence over `backendConfig`,
                  and cannot be combined with `backendConfigsFrom`. See docs/state.md#cloud-and-remote-backends.
                nullable: true
                properties:
                  hostname:
                    description: |-
                      The host name of the service.

                      Default: the engine's default, which OpenTofu does not have.
                    nullable: true
                    type: string
                  organization:
                    description: The organization that has the workspace.
                    type: string
                  token:
                    description: >-
                      An API token. Anyone who can read this object can read it, so prefer
                      `cliConfigSecretRef`.
                    nullable: true
                    type: string
                  workspaces:
                    description: Selects the workspace. Set either `name` or `tags`.
                    properties:
                      name:
                        description: The name of the workspace.
                        nullable: true
                        type: string
                      tags:
                        description: >-
                          The tags of the candidate workspaces. `spec.workspace` selects one of them,
                          which must already exist.
                        items:
                          type: string
                        nullable: true
                        type: array
                    type: object
                required:
                - organization
                - workspaces
                type: object
              dependsOn:
                description: |-
                  Up to 200 Terraform objects that must be Ready before this one runs, and that are destroyed after it.
                  See docs/runs.md#dependencies.
                items:
                  properties:
                    name:
                      description: The name of the Terraform object.
                      type: string
                    namespace:
                      description: |-
                        The namespace of the referenced object. Another namespace needs the chart's `allowCrossNamespaceRefs`.

                        Default: this object's namespace.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 200
                nullable: true
                type: array
              destroy:
                description: |-
                  Makes every plan a destroy plan. The destroy waits until the objects that depend on this one have no
                  resources. The object stays, and its outputs Secret is deleted. See
                  docs/deletion.md#destroying-without-deleting.

                  Default: `false`.
                nullable: true
                type: boolean
              destroyResourcesOnDeletion:
                description: |-
                  Destroys the resources when this object is deleted. See docs/deletion.md#deleting-an-object.

                  Default: `false`.
                nullable: true
                type: boolean
              disableDriftDetection:
                description: |-
                  Stops reporting the changes that a periodic run finds as drift. As in tofu-controller, the run still
                  happens at each interval. Its trigger is then `Interval`.

                  Default: `false`.
                nullable: true
                type: boolean
              enableInventory:
                description: |-
                  Lists the resources of the state in `status.inventory`.

                  Default: `false`.
                nullable: true
                type: boolean
              engine:
                description: |-
                  The program that runs the module: OpenTofu or Terraform.

                  Default: `terraform` if the runner's image has it, otherwise `tofu`.
                enum:
                - tofu
                - terraform
                - null
                nullable: true
                type: string
              enterprise:
                description: Accepted and ignored. It is a placeholder in tofu-controller's API.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              fileMappings:
                description: |-
                  Keys of Secrets that are written as files before `init`, up to 8 MiB in total. Files get mode 0600,
                  and new directories 0700. See docs/templates.md#files-from-secrets.
                items:
                  description: One key of a Secret, written as a file before init.
                  properties:
                    location:
                      description: |-
                        The directory that `path` is relative to: the runner's `home`, or `workspace` for the root module's
                        directory.
                      enum:
                      - home
                      - workspace
                      type: string
                    path:
                      description: The path of the file, within `location`.
                      type: string
                    secretRef:
                      description: The Secret and the key that have the file's content.
                      properties:
                        key:
                          description: >-
                            The key to read. The run fails if this field is unset or the Secret lacks the
                            key.
                          nullable: true
                          type: string
                        name:
                          description: The name of the Secret.
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - location
                  - path
                  - secretRef
                  type: object
                nullable: true
                type: array
              force:
                description: |-
                  Applies every plan without approval, even with `planOnly`. `approvePlan: disable` still prevents every
                  apply.

                  Default: `false`.
                nullable: true
                type: boolean
              healthChecks:
                description: |-
                  Up to 100 checks that the controller makes after an apply, in order, and repeats until all pass. See
                  docs/runs.md#health-checks.
                items:
                  properties:
                    address:
                      description: |-
                        For `tcp`, the `HOST:PORT` that must accept a connection. It can use keys of the outputs Secret, as in
                        `${{ .endpoint }}`.
                      nullable: true
                      type: string
                    name:
                      description: The name of the check, for messages.
                      type: string
                    timeout:
                      description: |-
                        The time limit for the check, at most `5m`.

                        Default: `20s`.
                      maxLength: 64
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                        rule: >-
                          self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                          self.matches('[1-9]')
                    type:
                      description: Whether to open a TCP connection or to send an HTTP request.
                      enum:
                      - tcp
                      - http
                      type: string
                    url:
                      description: |-
                        For `http`, the URL that must answer a GET with a status from 200 to 399. It can use keys of the
                        outputs Secret, as in `${{ .host }}`.
                      nullable: true
                      type: string
                  required:
                  - name
                  - type
                  type: object
                maxItems: 100
                nullable: true
                type: array
              interval:
                description: |-
                  The time from a successful run to the next drift check. Belay adds up to 5% of jitter, and polls
                  `module.git` at the same interval.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              maxRetryInterval:
                description: |-
                  The longest wait between retries. `StaticInterval` ignores it.

                  Default: `interval`, or `24h` with `ExponentialBackoff`.
                maxLength: 64
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              module:
                description: >-
                  The code, for use without Flux. Set exactly one of `files`, `configMapRef` and
                  `git`.
                nullable: true
                properties:
                  configMapRef:
                    description: A ConfigMap whose keys are the file names.
                    nullable: true
                    properties:
                      name:
                        description: The name of the referenced object, in the same namespace.
                        type: string
                    required:
                    - name
                    type: object
                  files:
                    additionalProperties:
                      type: string
                    description: |-
                      A map from file names to their text. A name may include directories. A file that starts with `#!` is
                      executable.
                    nullable: true
                    type: object
                  git:
                    description: >-
                      A Git repository that Belay polls at each `interval`. See
                      docs/git.md#using-a-repository.
                    nullable: true
                    properties:
                      ref:
                        description: |-
                          What to check out. Set exactly one of `branch`, `tag` and `commit`.

                          Default: the repository's default branch.
                        nullable: true
                        properties:
                          branch:
                            description: The name of a branch.
                            nullable: true
                            type: string
                          commit:
                            description: The full id of a commit.
                            nullable: true
                            type: string
                          tag:
                            description: The name of a tag.
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of branch, tag and commit
                          rule: "[has(self.branch), has(self.tag), has(self.commit)].exists_one(set, set)"
                      secretRef:
                        description: |-
                          A Secret with the credentials: `username` and `password`, `bearerToken` or `ca.crt` for HTTPS, or
                          `identity` and `known_hosts` for SSH. Modules on the same host are fetched with them too. See
                          docs/git.md#credentials.
                        nullable: true
                        properties:
                          name:
                            description: The name of the referenced object, in the same namespace.
                            type: string
                        required:
                        - name
                        type: object
                      url:
                        description: |-
                          The repository's URL, without credentials: `https://HOST/PATH`, `ssh://USER@HOST/PATH` or
                          `USER@HOST:PATH`.
                        type: string
                    required:
                    - url
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of files and configMapRef, or git alone
                  rule: "[has(self.files), has(self.configMapRef), has(self.git)].exists_one(set, set)"
              onUncertain:
                description: |-
                  What to do while `status.uncertain` has entries. `Hold` starts no further run until they are
                  acknowledged. See docs/operations.md#uncertain-changes.

                  Default: `Continue`.
                enum:
                - Continue
                - Hold
                - null
                nullable: true
                type: string
              parallelism:
                description: |-
                  How many changes are applied at once, as with `-parallelism`. 0 means the engine's default.

                  Default: `10`.
                format: int32
                nullable: true
                type: integer
              path:
                description: |-
                  The directory of the root module, within the code. It cannot lead outside the code, and must contain a
                  `.tf` file, a `main.tf.tpl`, or with OpenTofu 1.8 or later a `.tofu` file.

                  Default: the top directory.
                nullable: true
                type: string
              plan:
                description: Settings for plans.
                nullable: true
                properties:
                  lock:
                    description: |-
                      Whether every plan takes the state lock. If false, drift checks and the runs of a `planOnly` object
                      plan without it. A drift check that finds changes then takes the lock, and plans again if the state
                      has changed. An apply always takes the lock.

                      Default: `true`.
                    nullable: true
                    type: boolean
                type: object
              planOnly:
                description: |-
                  Plans, and never applies, destroys or writes outputs. Ready is `Unknown` while the plan has changes.

                  Default: `false`.
                nullable: true
                type: boolean
              readInputsFromSecrets:
                description: Secrets that the templates in `values` can read.
                items:
                  properties:
                    as:
                      description: The name of the Secret in templates.
                      type: string
                    name:
                      description: The Secret to read.
                      type: string
                  required:
                  - as
                  - name
                  type: object
                nullable: true
                type: array
              refreshBeforeApply:
                description: |-
                  Plans again before an approved plan is applied, and discards the approved plan if the new plan has other
                  changes. It has no effect on a plan that needs no approval, which has just been refreshed. See
                  docs/runs.md#checking-a-pending-plan.

                  Default: `false`.
                nullable: true
                type: boolean
              remediation:
                description: Limits how often a failed run is retried. Without this field there is no limit.
                nullable: true
                properties:
                  retries:
                    description: |-
                      How many times a failed run is retried with the same inputs before the object stalls. A negative
                      number means no limit. A run that was evicted or killed is always retried, and so is a destroy on
                      deletion.

                      Default: `0`.
                    format: int64
                    nullable: true
                    type: integer
                type: object
              retryInterval:
                description: |-
                  The first wait after a failed run. A run that is interrupted for the first time is retried at once.
                  See docs/runs.md#retries.

                  Default: `15s`.
                maxLength: 64
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              retryStrategy:
                description: |-
                  How the wait grows while runs keep failing. `StaticInterval` always waits `retryInterval`.
                  `ExponentialBackoff` starts at twice `retryInterval` and doubles. If this field is unset, the wait
                  starts at `retryInterval` and doubles.
                enum:
                - StaticInterval
                - ExponentialBackoff
                - null
                nullable: true
                type: string
              runnerPodTemplate:
                description: Additions to the runner pod. See docs/runs.md#the-runner-pod.
                nullable: true
                properties:
                  metadata:
                    description: Labels and annotations for the pod.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: |-
                          Annotations to add to the pod. They override Belay's own, which ask cluster-autoscaler and Karpenter
                          not to evict the pod.
                        nullable: true
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels to add to the pod.
                        nullable: true
                        type: object
                    type: object
                  spec:
                    description: >-
                      Settings for the pod and for its container `tf-runner`. They mean the same as
                      in a Pod.
                    nullable: true
                    properties:
                      affinity:
                        description: The pod's scheduling constraints.
                        nullable: true
                        properties:
                          nodeAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    preference:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - preference
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                properties:
                                  nodeSelectorTerms:
                                    items:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    type: array
                                required:
                                - nodeSelectorTerms
                                type: object
                            type: object
                          podAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                          podAntiAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                        type: object
                      env:
                        description: Environment variables for the runner and the engine.
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                            valueFrom:
                              properties:
                                configMapKeyRef:
                                  properties:
                                    key:
                                      type: string
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                                fieldRef:
                                  properties:
                                    apiVersion:
                                      type: string
                                    fieldPath:
                                      type: string
                                  required:
                                  - fieldPath
                                  type: object
                                fileKeyRef:
                                  properties:
                                    key:
                                      type: string
                                    optional:
                                      type: boolean
                                    path:
                                      type: string
                                    volumeName:
                                      type: string
                                  required:
                                  - key
                                  - path
                                  - volumeName
                                  type: object
                                resourceFieldRef:
                                  properties:
                                    containerName:
                                      type: string
                                    divisor:
                                      nullable: true
                                      x-kubernetes-int-or-string: true
                                    resource:
                                      type: string
                                  required:
                                  - resource
                                  type: object
                                secretKeyRef:
                                  properties:
                                    key:
                                      type: string
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        nullable: true
                        type: array
                      envFrom:
                        description: >-
                          Secrets and ConfigMaps whose keys become environment variables, such as cloud
                          credentials.
                        items:
                          properties:
                            configMapRef:
                              properties:
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                            prefix:
                              type: string
                            secretRef:
                              properties:
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                          type: object
                        nullable: true
                        type: array
                      hostAliases:
                        description: Entries for the pod's `/etc/hosts`.
                        items:
                          properties:
                            hostnames:
                              items:
                                type: string
                              type: array
                            ip:
                              type: string
                          required:
                          - ip
                          type: object
                        nullable: true
                        type: array
                      image:
                        description: |-
                          The container image. It needs only an engine on its `PATH`, because an init container copies the
                          runner in.

                          Default: the chart's `runner.image`.
                        nullable: true
                        type: string
                      initContainers:
                        description: More init containers for the pod.
                        items:
                          properties:
                            args:
                              items:
                                type: string
                              type: array
                            command:
                              items:
                                type: string
                              type: array
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    properties:
                                      configMapKeyRef:
                                        properties:
                                          key:
                                            type: string
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - key
                                        - name
                                        type: object
                                      fieldRef:
                                        properties:
                                          apiVersion:
                                            type: string
                                          fieldPath:
                                            type: string
                                        required:
                                        - fieldPath
                                        type: object
                                      fileKeyRef:
                                        properties:
                                          key:
                                            type: string
                                          optional:
                                            type: boolean
                                          path:
                                            type: string
                                          volumeName:
                                            type: string
                                        required:
                                        - key
                                        - path
                                        - volumeName
                                        type: object
                                      resourceFieldRef:
                                        properties:
                                          containerName:
                                            type: string
                                          divisor:
                                            nullable: true
                                            x-kubernetes-int-or-string: true
                                          resource:
                                            type: string
                                        required:
                                        - resource
                                        type: object
                                      secretKeyRef:
                                        properties:
                                          key:
                                            type: string
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - key
                                        - name
                                        type: object
                                    type: object
                                required:
                                - name
                                type: object
                              type: array
                            envFrom:
                              items:
                                properties:
                                  configMapRef:
                                    properties:
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                  prefix:
                                    type: string
                                  secretRef:
                                    properties:
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                type: object
                              type: array
                            image:
                              type: string
                            imagePullPolicy:
                              type: string
                            lifecycle:
                              properties:
                                postStart:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    sleep:
                                      properties:
                                        seconds:
                                          format: int64
                                          type: integer
                                      required:
                                      - seconds
                                      type: object
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                  type: object
                                preStop:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    sleep:
                                      properties:
                                        seconds:
                                          format: int64
                                          type: integer
                                      required:
                                      - seconds
                                      type: object
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                  type: object
                                stopSignal:
                                  type: string
                              type: object
                            livenessProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            name:
                              type: string
                            ports:
                              items:
                                properties:
                                  containerPort:
                                    format: int32
                                    type: integer
                                  hostIP:
                                    type: string
                                  hostPort:
                                    format: int32
                                    type: integer
                                  name:
                                    type: string
                                  protocol:
                                    type: string
                                required:
                                - containerPort
                                type: object
                              type: array
                            readinessProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            resizePolicy:
                              items:
                                properties:
                                  resourceName:
                                    type: string
                                  restartPolicy:
                                    type: string
                                required:
                                - resourceName
                                - restartPolicy
                                type: object
                              type: array
                            resources:
                              properties:
                                claims:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      request:
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  type: array
                                limits:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  type: object
                                requests:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  type: object
                              type: object
                            restartPolicy:
                              type: string
                            restartPolicyRules:
                              items:
                                properties:
                                  action:
                                    type: string
                                  exitCodes:
                                    properties:
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          format: int32
                                          type: integer
                                        type: array
                                    required:
                                    - operator
                                    type: object
                                required:
                                - action
                                type: object
                              type: array
                            securityContext:
                              properties:
                                allowPrivilegeEscalation:
                                  type: boolean
                                appArmorProfile:
                                  properties:
                                    localhostProfile:
                                      type: string
                                    type:
                                      type: string
                                  required:
                                  - type
                                  type: object
                                capabilities:
                                  properties:
                                    add:
                                      items:
                                        type: string
                                      type: array
                                    drop:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                privileged:
                                  type: boolean
                                procMount:
                                  type: string
                                readOnlyRootFilesystem:
                                  type: boolean
                                runAsGroup:
                                  format: int64
                                  type: integer
                                runAsNonRoot:
                                  type: boolean
                                runAsUser:
                                  format: int64
                                  type: integer
                                seLinuxOptions:
                                  properties:
                                    level:
                                      type: string
                                    role:
                                      type: string
                                    type:
                                      type: string
                                    user:
                                      type: string
                                  type: object
                                seccompProfile:
                                  properties:
                                    localhostProfile:
                                      type: string
                                    type:
                                      type: string
                                  required:
                                  - type
                                  type: object
                                windowsOptions:
                                  properties:
                                    gmsaCredentialSpec:
                                      type: string
                                    gmsaCredentialSpecName:
                                      type: string
                                    hostProcess:
                                      type: boolean
                                    runAsUserName:
                                      type: string
                                  type: object
                              type: object
                            startupProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            stdin:
                              type: boolean
                            stdinOnce:
                              type: boolean
                            terminationMessagePath:
                              type: string
                            terminationMessagePolicy:
                              type: string
                            tty:
                              type: boolean
                            volumeDevices:
                              items:
                                properties:
                                  devicePath:
                                    type: string
                                  name:
                                    type: string
                                required:
                                - devicePath
                                - name
                                type: object
                              type: array
                            volumeMounts:
                              items:
                                properties:
                                  mountPath:
                                    type: string
                                  mountPropagation:
                                    type: string
                                  name:
                                    type: string
                                  readOnly:
                                    type: boolean
                                  recursiveReadOnly:
                                    type: string
                                  subPath:
                                    type: string
                                  subPathExpr:
                                    type: string
                                required:
                                - mountPath
                                - name
                                type: object
                              type: array
                            workingDir:
                              type: string
                          required:
                          - name
                          type: object
                        nullable: true
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Labels that the pod's node must have.
                        nullable: true
                        type: object
                      priorityClassName:
                        description: The pod's priority class.
                        nullable: true
                        type: string
                      resources:
                        description: The CPU and memory requests and limits of the runner's container.
                        nullable: true
                        properties:
                          claims:
                            items:
                              properties:
                                name:
                                  type: string
                                request:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          limits:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                        type: object
                      securityContext:
                        description: |-
                          Replaces the security context of the runner's container.

                          Default: user 65532, a read-only root file system, and the `restricted` Pod Security level.
                        nullable: true
                        properties:
                          allowPrivilegeEscalation:
                            type: boolean
                          appArmorProfile:
                            properties:
                              localhostProfile:
                                type: string
                              type:
                                type: string
                            required:
                            - type
                            type: object
                          capabilities:
                            properties:
                              add:
                                items:
                                  type: string
                                type: array
                              drop:
                                items:
                                  type: string
                                type: array
                            type: object
                          privileged:
                            type: boolean
                          procMount:
                            type: string
                          readOnlyRootFilesystem:
                            type: boolean
                          runAsGroup:
                            format: int64
                            type: integer
                          runAsNonRoot:
                            type: boolean
                          runAsUser:
                            format: int64
                            type: integer
                          seLinuxOptions:
                            properties:
                              level:
                                type: string
                              role:
                                type: string
                              type:
                                type: string
                              user:
                                type: string
                            type: object
                          seccompProfile:
                            properties:
                              localhostProfile:
                                type: string
                              type:
                                type: string
                            required:
                            - type
                            type: object
                          windowsOptions:
                            properties:
                              gmsaCredentialSpec:
                                type: string
                              gmsaCredentialSpecName:
                                type: string
                              hostProcess:
                                type: boolean
                              runAsUserName:
                                type: string
                            type: object
                        type: object
                      tolerations:
                        description: The taints that the pod tolerates.
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            operator:
                              type: string
                            tolerationSeconds:
                              format: int64
                              type: integer
                            value:
                              type: string
                          type: object
                        nullable: true
                        type: array
                      volumeMounts:
                        description: More volume mounts for the runner's container.
                        items:
                          properties:
                            mountPath:
                              type: string
                            mountPropagation:
                              type: string
                            name:
                              type: string
                            readOnly:
                              type: boolean
                            recursiveReadOnly:
                              type: string
                            subPath:
                              type: string
                            subPathExpr:
                              type: string
                          required:
                          - mountPath
                          - name
                          type: object
                        nullable: true
                        type: array
                      volumes:
                        description: >-
                          More volumes for the pod. It already has `temp` at `/tmp`, and `home` at
                          `/home/runner`.
                        items:
                          properties:
                            awsElasticBlockStore:
                              properties:
                                fsType:
                                  type: string
                                partition:
                                  format: int32
                                  type: integer
                                readOnly:
                                  type: boolean
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            azureDisk:
                              properties:
                                cachingMode:
                                  type: string
                                diskName:
                                  type: string
                                diskURI:
                                  type: string
                                fsType:
                                  type: string
                                kind:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - diskName
                              - diskURI
                              type: object
                            azureFile:
                              properties:
                                readOnly:
                                  type: boolean
                                secretName:
                                  type: string
                                shareName:
                                  type: string
                              required:
                              - secretName
                              - shareName
                              type: object
                            cephfs:
                              properties:
                                monitors:
                                  items:
                                    type: string
                                  type: array
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretFile:
                                  type: string
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                user:
                                  type: string
                              required:
                              - monitors
                              type: object
                            cinder:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            configMap:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                    required:
                                    - key
                                    - path
                                    type: object
                                  type: array
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                            csi:
                              properties:
                                driver:
                                  type: string
                                fsType:
                                  type: string
                                nodePublishSecretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                readOnly:
                                  type: boolean
                                volumeAttributes:
                                  additionalProperties:
                                    type: string
                                  type: object
                              required:
                              - driver
                              type: object
                            downwardAPI:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      fieldRef:
                                        properties:
                                          apiVersion:
                                            type: string
                                          fieldPath:
                                            type: string
                                        required:
                                        - fieldPath
                                        type: object
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                      resourceFieldRef:
                                        properties:
                                          containerName:
                                            type: string
                                          divisor:
                                            nullable: true
                                            x-kubernetes-int-or-string: true
                                          resource:
                                            type: string
                                        required:
                                        - resource
                                        type: object
                                    required:
                                    - path
                                    type: object
                                  type: array
                              type: object
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                sizeLimit:
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                              type: object
                            ephemeral:
                              properties:
                                volumeClaimTemplate:
                                  properties:
                                    metadata:
                                      properties:
                                        annotations:
                                          additionalProperties:
                                            type: string
                                          type: object
                                        creationTimestamp:
                                          format: date-time
                                          type: string
                                        deletionGracePeriodSeconds:
                                          format: int64
                                          type: integer
                                        deletionTimestamp:
                                          format: date-time
                                          type: string
                                        finalizers:
                                          items:
                                            type: string
                                          type: array
                                        generateName:
                                          type: string
                                        generation:
                                          format: int64
                                          type: integer
                                        labels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                        managedFields:
                                          items:
                                            properties:
                                              apiVersion:
                                                type: string
                                              fieldsType:
                                                type: string
                                              fieldsV1:
                                                type: object
                                              manager:
                                                type: string
                                              operation:
                                                type: string
                                              subresource:
                                                type: string
                                              time:
                                                format: date-time
                                                type: string
                                            type: object
                                          type: array
                                        name:
                                          type: string
                                        namespace:
                                          type: string
                                        ownerReferences:
                                          items:
                                            properties:
                                              apiVersion:
                                                type: string
                                              blockOwnerDeletion:
                                                type: boolean
                                              controller:
                                                type: boolean
                                              kind:
                                                type: string
                                              name:
                                                type: string
                                              uid:
                                                type: string
                                            required:
                                            - apiVersion
                                            - kind
                                            - name
                                            - uid
                                            type: object
                                          type: array
                                        resourceVersion:
                                          type: string
                                        selfLink:
                                          type: string
                                        uid:
                                          type: string
                                      type: object
                                    spec:
                                      properties:
                                        accessModes:
                                          items:
                                            type: string
                                          type: array
                                        dataSource:
                                          properties:
                                            apiGroup:
                                              type: string
                                            kind:
                                              type: string
                                            name:
                                              type: string
                                          required:
                                          - kind
                                          - name
                                          type: object
                                        dataSourceRef:
                                          properties:
                                            apiGroup:
                                              type: string
                                            kind:
                                              type: string
                                            name:
                                              type: string
                                            namespace:
                                              type: string
                                          required:
                                          - kind
                                          - name
                                          type: object
                                        resources:
                                          properties:
                                            limits:
                                              additionalProperties:
                                                x-kubernetes-int-or-string: true
                                              type: object
                                            requests:
                                              additionalProperties:
                                                x-kubernetes-int-or-string: true
                                              type: object
                                          type: object
                                        selector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        storageClassName:
                                          type: string
                                        volumeAttributesClassName:
                                          type: string
                                        volumeMode:
                                          type: string
                                        volumeName:
                                          type: string
                                      type: object
                                  required:
                                  - spec
                                  type: object
                              type: object
                            fc:
                              properties:
                                fsType:
                                  type: string
                                lun:
                                  format: int32
                                  type: integer
                                readOnly:
                                  type: boolean
                                targetWWNs:
                                  items:
                                    type: string
                                  type: array
                                wwids:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            flexVolume:
                              properties:
                                driver:
                                  type: string
                                fsType:
                                  type: string
                                options:
                                  additionalProperties:
                                    type: string
                                  type: object
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - driver
                              type: object
                            flocker:
                              properties:
                                datasetName:
                                  type: string
                                datasetUUID:
                                  type: string
                              type: object
                            gcePersistentDisk:
                              properties:
                                fsType:
                                  type: string
                                partition:
                                  format: int32
                                  type: integer
                                pdName:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - pdName
                              type: object
                            gitRepo:
                              properties:
                                directory:
                                  type: string
                                repository:
                                  type: string
                                revision:
                                  type: string
                              required:
                              - repository
                              type: object
                            glusterfs:
                              properties:
                                endpoints:
                                  type: string
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - endpoints
                              - path
                              type: object
                            hostPath:
                              properties:
                                path:
                                  type: string
                                type:
                                  type: string
                              required:
                              - path
                              type: object
                            image:
                              properties:
                                pullPolicy:
                                  type: string
                                reference:
                                  type: string
                              type: object
                            iscsi:
                              properties:
                                chapAuthDiscovery:
                                  type: boolean
                                chapAuthSession:
                                  type: boolean
                                fsType:
                                  type: string
                                initiatorName:
                                  type: string
                                iqn:
                                  type: string
                                iscsiInterface:
                                  type: string
                                lun:
                                  format: int32
                                  type: integer
                                portals:
                                  items:
                                    type: string
                                  type: array
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                targetPortal:
                                  type: string
                              required:
                              - iqn
                              - lun
                              - targetPortal
                              type: object
                            name:
                              type: string
                            nfs:
                              properties:
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                                server:
                                  type: string
                              required:
                              - path
                              - server
                              type: object
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - claimName
                              type: object
                            photonPersistentDisk:
                              properties:
                                fsType:
                                  type: string
                                pdID:
                                  type: string
                              required:
                              - pdID
                              type: object
                            portworxVolume:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            projected:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                sources:
                                  items:
                                    properties:
                                      clusterTrustBundle:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                          path:
                                            type: string
                                          signerName:
                                            type: string
                                        required:
                                        - path
                                        type: object
                                      configMap:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                              required:
                                              - key
                                              - path
                                              type: object
                                            type: array
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                fieldRef:
                                                  properties:
                                                    apiVersion:
                                                      type: string
                                                    fieldPath:
                                                      type: string
                                                  required:
                                                  - fieldPath
                                                  type: object
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                                resourceFieldRef:
                                                  properties:
                                                    containerName:
                                                      type: string
                                                    divisor:
                                                      nullable: true
                                                      x-kubernetes-int-or-string: true
                                                    resource:
                                                      type: string
                                                  required:
                                                  - resource
                                                  type: object
                                              required:
                                              - path
                                              type: object
                                            type: array
                                        type: object
                                      podCertificate:
                                        properties:
                                          certificateChainPath:
                                            type: string
                                          credentialBundlePath:
                                            type: string
                                          keyPath:
                                            type: string
                                          keyType:
                                            type: string
                                          maxExpirationSeconds:
                                            format: int32
                                            type: integer
                                          signerName:
                                            type: string
                                        required:
                                        - keyType
                                        - signerName
                                        type: object
                                      secret:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                              required:
                                              - key
                                              - path
                                              type: object
                                            type: array
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                      serviceAccountToken:
                                        properties:
                                          audience:
                                            type: string
                                          expirationSeconds:
                                            format: int64
                                            type: integer
                                          path:
                                            type: string
                                        required:
                                        - path
                                        type: object
                                    type: object
                                  type: array
                              type: object
                            quobyte:
                              properties:
                                group:
                                  type: string
                                readOnly:
                                  type: boolean
                                registry:
                                  type: string
                                tenant:
                                  type: string
                                user:
                                  type: string
                                volume:
                                  type: string
                              required:
                              - registry
                              - volume
                              type: object
                            rbd:
                              properties:
                                fsType:
                                  type: string
                                image:
                                  type: string
                                keyring:
                                  type: string
                                monitors:
                                  items:
                                    type: string
                                  type: array
                                pool:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                user:
                                  type: string
                              required:
                              - image
                              - monitors
                              type: object
                            scaleIO:
                              properties:
                                fsType:
                                  type: string
                                gateway:
                                  type: string
                                protectionDomain:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                sslEnabled:
                                  type: boolean
                                storageMode:
                                  type: string
                                storagePool:
                                  type: string
                                system:
                                  type: string
                                volumeName:
                                  type: string
                              required:
                              - gateway
                              - secretRef
                              - system
                              type: object
                            secret:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                    required:
                                    - key
                                    - path
                                    type: object
                                  type: array
                                optional:
                                  type: boolean
                                secretName:
                                  type: string
                              type: object
                            storageos:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                volumeName:
                                  type: string
                                volumeNamespace:
                                  type: string
                              type: object
                            vsphereVolume:
                              properties:
                                fsType:
                                  type: string
                                storagePolicyID:
                                  type: string
                                storagePolicyName:
                                  type: string
                                volumePath:
                                  type: string
                              required:
                              - volumePath
                              type: object
                          required:
                          - name
                          type: object
                        nullable: true
                        type: array
                    type: object
                type: object
              runnerTerminationGracePeriodSeconds:
                description: |-
                  How many seconds a runner that is being stopped has to finish its provider calls and save the state. A
                  runner exits as soon as it is done.

                  Default: `600`.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              schemaCache:
                description: |-
                  Answers the engine's calls for a provider's schemas, and for the validation of its configuration, from
                  earlier runs in this namespace. It needs `tap`. See docs/operations.md#the-schema-cache.

                  Default: `true`.
                nullable: true
                type: boolean
              serviceAccountName:
                description: |-
                  The service account of the runner pod, which serves as its cloud identity. A pod without one gets no
                  token.

                  Default: `tf-runner` if it exists, otherwise none.
                nullable: true
                type: string
              sourceRef:
                description: |-
                  The Flux source that has the code. Belay verifies the artifact's digest. Set exactly one of
                  `sourceRef` and `module`.
                nullable: true
                properties:
                  apiVersion:
                    description: Ignored. Belay always reads sources as `source.toolkit.fluxcd.io/v1`.
                    nullable: true
                    type: string
                  kind:
                    description: The kind of the source.
                    enum:
                    - GitRepository
                    - OCIRepository
                    - Bucket
                    - ExternalArtifact
                    type: string
                  name:
                    description: The name of the source.
                    type: string
                  namespace:
                    description: |-
                      The namespace of the referenced object. Another namespace needs the chart's `allowCrossNamespaceRefs`.

                      Default: this object's namespace.
                    nullable: true
                    type: string
                required:
                - kind
                - name
                type: object
              storeReadablePlan:
                description: |-
                  Saves each plan for review: `human` as text in a ConfigMap, or `json` in a Secret. See
                  docs/runs.md#readable-plans.

                  Default: `none`.
                enum:
                - none
                - json
                - human
                - null
                nullable: true
                type: string
              suspend:
                description: |-
                  Starts no further plan, apply or destroy. An apply in progress finishes, and a crashed run is still
                  recovered.

                  Default: `false`.
                nullable: true
                type: boolean
              tap:
                description: |-
                  Journals each change as the provider makes it, so that the state can be rebuilt after a crash. If
                  false, the changes that a killed run had not saved are only listed as uncertain. See
                  docs/recovery.md#the-tap.

                  Default: `true`.
                nullable: true
                type: boolean
              targets:
                description: |-
                  Resource addresses that are passed as `-target` to every plan, including the plan of a destroy on
                  deletion.
                items:
                  type: string
                nullable: true
                type: array
              tfVarsFiles:
                description: |-
                  Variable files, as with `-var-file`. The paths are relative to the top of the code, not to `path`.
                  Their variables replace all others.
                items:
                  type: string
                nullable: true
                type: array
              tfstate:
                description: Settings for the state lock.
                nullable: true
                properties:
                  forceUnlock:
                    description: |-
                      `yes` releases someone else's lock if its id is `lockIdentifier`. Put `yes` and `no` in quotes. `auto`
                      acts like `no`, because Belay always releases the locks of its own crashed runs. See
                      docs/state.md#releasing-a-lock.

                      Default: `no`.
                    enum:
                    - "yes"
                    - "no"
                    - auto
                    - null
                    nullable: true
                    type: string
                  lockIdentifier:
                    description: The id of the lock that `forceUnlock` releases, from `status.lock.pending`.
                    nullable: true
                    type: string
                  lockTimeout:
                    description: |-
                      How long the engine waits for the lock of your own backend before the run ends and is retried, such as
                      `30s`. For managed state, the controller waits for the lock without starting a pod.

                      Default: `0s`.
                    nullable: true
                    type: string
                type: object
              timeouts:
                description: |-
                  How long each step of a run may take. A run that takes longer is stopped gracefully, so provider calls
                  in flight have the grace period to finish. See docs/runs.md#timeouts.
                nullable: true
                properties:
                  apply:
                    description: |-
                      The time limit for an apply or a destroy. A change to it also affects an apply in progress.

                      Default: `12h`.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  init:
                    description: |-
                      The time limit for `init`.

                      Default: `30m`.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  plan:
                    description: |-
                      The time limit for `plan`. It also limits reading outputs and rebuilding a state.

                      Default: `2h`.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  start:
                    description: |-
                      The time from the creation of the pod until the runner answers. Belay waits at most 30 seconds for a
                      Secret or ConfigMap that the pod lacks.

                      Default: the chart's `runner.creationTimeout`, which is `5m`.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                type: object
              upgradeOnInit:
                description: |-
                  Runs `init -upgrade`, which takes the newest providers that the module allows, whatever its dependency lock file
                  selects. See [provider versions](runs.md#provider-versions).

                  Default: `false`.
                nullable: true
                type: boolean
              values:
                description: |-
                  The input variable `values`. Its strings are templates that can read `readInputsFromSecrets`, as in
                  `${{ .db.password }}`. See docs/templates.md#templates-in-values.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              vars:
                description: |-
                  Input variables. A later entry replaces an earlier one of the same name, and any entry replaces
                  `values`. See docs/templates.md#variables.
                items:
                  properties:
                    name:
                      description: The name of the variable.
                      type: string
                    value:
                      description: >-
                        The value, which keeps its JSON type. Anyone who can read this object can read
                        it.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    valueFrom:
                      description: |-
                        Takes a string from one of `secretKeyRef`, `configMapKeyRef`, `fieldRef`, `resourceFieldRef` and
                        `fileKeyRef`, as in a container's `env`. See docs/templates.md#variables-from-the-pod.
                      nullable: true
                      properties:
                        configMapKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        fileKeyRef:
                          properties:
                            key:
                              type: string
                            optional:
                              type: boolean
                            path:
                              type: string
                            volumeName:
                              type: string
                          required:
                          - key
                          - path
                          - volumeName
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              nullable: true
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              varsFrom:
                description: >-
                  Input variables from Secrets and ConfigMaps. They replace variables of the same
                  name in `vars`.
                items:
                  properties:
                    kind:
                      description: The kind of the object to read.
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The name of the Secret or ConfigMap.
                      type: string
                    optional:
                      description: |-
                        Allows the Secret, the ConfigMap or a listed key to be missing. The missing variables are left out.

                        Default: `false`.
                      nullable: true
                      type: boolean
                    typed:
                      description: |-
                        Reads a key as JSON if a key `KEY__type` is next to it, as in an outputs Secret. Otherwise every value
                        is a string.

                        Default: `false`.
                      nullable: true
                      type: boolean
                    varsKeys:
                      description: |-
                        The keys to read, each written as `key`, or as `key:variable` to rename it. A missing key is an error
                        unless `optional` is set.

                        Default: all keys.
                      items:
                        type: string
                      nullable: true
                      type: array
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              webhooks:
                description: >-
                  Up to 20 servers that are sent each plan, in order, and may reject it. See
                  docs/runs.md#webhooks.
                items:
                  properties:
                    enabled:
                      description: |-
                        Whether the webhook is called.

                        Default: `true`.
                      nullable: true
                      type: boolean
                    errorMessageTemplate:
                      description: A template over the JSON reply that gives the message for a rejected plan.
                      nullable: true
                      type: string
                    payloadType:
                      description: |-
                        What is posted: `SpecAndPlan`, `SpecOnly` or `PlanOnly`.

                        Default: `SpecAndPlan`.
                      nullable: true
                      type: string
                    stage:
                      description: |-
                        When the webhook is called.

                        Default: `post-planning`.
                      enum:
                      - post-planning
                      - null
                      nullable: true
                      type: string
                    testExpression:
                      description: |-
                        A template over the JSON reply, such as `${{ .passed }}`. The result `true` or `yes` accepts the plan,
                        and `false` or `no` rejects it.
                      type: string
                    url:
                      description: |-
                        The URL that the payload is posted to. Use HTTPS, because a plan contains its sensitive values in
                        clear text.
                      type: string
                  required:
                  - testExpression
                  - url
                  type: object
                maxItems: 20
                nullable: true
                type: array
              workspace:
                description: |-
                  The workspace. If the object has resources, changing the workspace or the backend stalls the object
                  until you move its state. See docs/state.md#moving-a-state.

                  Default: `default`.
                nullable: true
                type: string
              writeOutputsToSecret:
                description: |-
                  Writes the module's outputs, including sensitive ones, to a Secret that follows the state. See
                  docs/templates.md#outputs.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Secret.
                    nullable: true
                    type: object
                  keepOnDeletion:
                    description: |-
                      Keeps the Secret when the object is deleted and its resources stay. A new object of the same name takes it over.

                      Default: `false`.
                    nullable: true
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the Secret.
                    nullable: true
                    type: object
                  name:
                    description: >-
                      The name of the Secret. Belay does not overwrite a Secret that this object does
                      not own.
                    type: string
                  outputs:
                    description: |-
                      The outputs to write, each written as `output`, or as `output:key` to rename it.

                      Default: all outputs.
                    items:
                      type: string
                    nullable: true
                    type: array
                required:
                - name
                type: object
            required:
            - interval
            type: object
            x-kubernetes-validations:
            - message: set exactly one of sourceRef and module
              rule: has(self.sourceRef) != has(self.module)
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              answers:
                description: |-
                  The controller's responses to requests from the `belay` command. Each stays until its request
                  annotation is removed. See docs/cli.md#how-requests-work.
                items:
                  properties:
                    done:
                      description: Whether the request was carried out.
                      type: boolean
                    finding:
                      description: The result, whose form depends on the request.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      description: The id of the request.
                      type: string
                    message:
                      description: The outcome, or the reason for a refusal.
                      type: string
                    parcel:
                      description: >-
                        Describes a result that is too large for status, and is stored in Secrets or
                        ConfigMaps.
                      nullable: true
                      properties:
                        parts:
                          description: The number of Secrets or ConfigMaps that hold the data.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        sha256:
                          description: The SHA-256 checksum of all the parts, joined in order.
                          type: string
                      required:
                      - parts
                      - sha256
                      type: object
                  required:
                  - done
                  - id
                  type: object
                type: array
              availableOutputs:
                description: The names of the module's outputs, in sorted order.
                items:
                  type: string
                type: array
              conditions:
                description: The standard Kubernetes conditions of the object. See docs/api.md#conditions.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              engine:
                description: >-
                  The product and version that the engine last reported, such as `OpenTofu
                  1.12.6`.
                nullable: true
                type: string
              inventory:
                description: The resources in the state, if `spec.enableInventory` is set.
                nullable: true
                properties:
                  entries:
                    description: One entry for each resource instance in the state, including data sources.
                    items:
                      properties:
                        id:
                          description: |-
                            The resource's `arn` attribute, or else its `id` attribute, or else an empty string. Secrets in it are
                            redacted.
                          type: string
                        "n":
                          description: The name of the resource.
                          type: string
                        t:
                          description: The type of the resource.
                          type: string
                      required:
                      - id
                      - "n"
                      - t
                      type: object
                    type: array
                required:
                - entries
                type: object
              lastAppliedByDriftDetectionAt:
                description: When a drift check last applied changes.
                format: date-time
                nullable: true
                type: string
              lastAppliedRevision:
                description: |-
                  The source revision of the latest apply that ran to its end. Neither a plan without changes nor a
                  targeted apply advances it.
                nullable: true
                type: string
              lastAttemptedRevision:
                description: The source revision of the latest run.
                nullable: true
                type: string
              lastDriftDetectedAt:
                description: When a drift check last found changes.
                format: date-time
                nullable: true
                type: string
              lastHandledReconcileAt:
                description: >-
                  The value of the annotation `reconcile.fluxcd.io/requestedAt` that Belay last
                  acted on.
                nullable: true
                type: string
              lastPlanAt:
                description: When the latest plan was completed.
                format: date-time
                nullable: true
                type: string
              lastPlannedGeneration:
                description: The object's generation at the latest completed plan.
                format: int64
                nullable: true
                type: integer
              lastPlannedRevision:
                description: |-
                  The source revision of the latest completed plan. It also advances for a commit that needs no run. See
                  docs/runs.md#which-commits-start-a-run.
                nullable: true
                type: string
              lastRun:
                description: |-
                  The name of the latest TerraformRun, which may be in progress. Its pod has the same name, unless it
                  reuses a warm runner.
                nullable: true
                type: string
              lastRunCause:
                description: |-
                  Why a change of the code started the latest run, such as the file that changed. See
                  docs/runs.md#which-commits-start-a-run.
                nullable: true
                type: string
              lastSuccessfulReconcileAt:
                description: When the latest successful run ended.
                format: date-time
                nullable: true
                type: string
              lock:
                description: The state locks of others that this object has waited for.
                nullable: true
                properties:
                  lastApplied:
                    description: The id of the previous lock that this object waited for.
                    nullable: true
                    type: string
                  pending:
                    description: The id of the lock that someone else holds and that this object is waiting for.
                    nullable: true
                    type: string
                type: object
              nextRetryAt:
                description: When the failed run will be retried, unless an input changes first.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: |-
                  The latest generation for which the Ready condition has reported an outcome. It is -1 until the
                  controller has seen the object.
                format: int64
                nullable: true
                type: integer
              plan:
                description: The pending plan and the last applied plan.
                nullable: true
                properties:
                  changes:
                    description: |-
                      The changes that are planned and not applied, such as `+3 ~1 -0` for three to add, one to change and
                      none to destroy. Imports, moves and what is forgotten follow in words.
                    nullable: true
                    type: string
                  engine:
                    description: The engine that made the pending plan. No other version can apply it.
                    nullable: true
                    type: string
                  isDestroyPlan:
                    description: >-
                      Whether the pending plan, or else the plan that the latest run applied, is a
                      destroy plan.
                    nullable: true
                    type: boolean
                  isDriftDetectionPlan:
                    description: >-
                      Whether the pending plan, or else the plan that the latest run applied, came
                      from a drift check.
                    nullable: true
                    type: boolean
                  lastApplied:
                    description: The id of the latest plan that began to apply.
                    nullable: true
                    type: string
                  lastCheckedAt:
                    description: When a new plan was last found to have the same changes as the pending plan.
                    format: date-time
                    nullable: true
                    type: string
                  pending:
                    description: |-
                      The id of the plan whose changes are not yet applied. Set `spec.approvePlan` to it to approve the
                      plan.
                    nullable: true
                    type: string
                  warnings:
                    description: >-
                      The warnings of the pending plan, or else of the latest run. See
                      docs/runs.md#warnings.
                    items:
                      type: string
                    type: array
                type: object
              reconciliationFailures:
                description: The number of runs in a row that have failed with the same inputs.
                format: int64
                nullable: true
                type: integer
              uncertain:
                description: |-
                  Changes that a run began and whose result is not in the state. Each entry stays until it is
                  acknowledged. See docs/operations.md#uncertain-changes.
                items:
                  properties:
                    action:
                      description: What the run was doing to the resource, such as `create`.
                      type: string
                    address:
                      description: The address of the resource.
                      type: string
                    detail:
                      description: Anything else that is known, such as the resource's id.
                      type: string
                    run:
                      description: The name of the TerraformRun that began the change.
                      type: string
                  required:
                  - action
                  - address
                  - run
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Terraform
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.plan.changes
      name: Pending
      type: string
    - jsonPath: .status.lastRun
      name: Last Run
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              alwaysCleanupRunnerPod:
                nullable: true
                type: boolean
              approvePlan:
                nullable: true
                type: string
              backendConfig:
                nullable: true
                properties:
                  configPath:
                    nullable: true
                    type: string
                  customConfiguration:
                    nullable: true
                    type: string
                  disable:
                    nullable: true
                    type: boolean
                  inClusterConfig:
                    nullable: true
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                  secretSuffix:
                    nullable: true
                    type: string
                type: object
              backendConfigsFrom:
                items:
                  properties:
                    keys:
                      items:
                        type: string
                      nullable: true
                      type: array
                    kind:
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      type: string
                    optional:
                      nullable: true
                      type: boolean
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              branchPlanner:
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              breakTheGlass:
                nullable: true
                type: boolean
              cliConfigSecretRef:
                nullable: true
                properties:
                  name:
                    nullable: true
                    type: string
                  namespace:
                    nullable: true
                    type: string
                type: object
              cloud:
                nullable: true
                properties:
                  hostname:
                    nullable: true
                    type: string
                  organization:
                    type: string
                  token:
                    nullable: true
                    type: string
                  workspaces:
                    properties:
                      name:
                        nullable: true
                        type: string
                      tags:
                        items:
                          type: string
                        nullable: true
                        type: array
                    type: object
                required:
                - organization
                - workspaces
                type: object
              dependsOn:
                items:
                  properties:
                    name:
                      type: string
                    namespace:
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 200
                nullable: true
                type: array
              destroy:
                nullable: true
                type: boolean
              destroyResourcesOnDeletion:
                nullable: true
                type: boolean
              disableDriftDetection:
                nullable: true
                type: boolean
              enableInventory:
                nullable: true
                type: boolean
              engine:
                enum:
                - tofu
                - terraform
                - null
                nullable: true
                type: string
              enterprise:
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              fileMappings:
                items:
                  properties:
                    location:
                      enum:
                      - home
                      - workspace
                      type: string
                    path:
                      type: string
                    secretRef:
                      properties:
                        key:
                          nullable: true
                          type: string
                        name:
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - location
                  - path
                  - secretRef
                  type: object
                nullable: true
                type: array
              force:
                nullable: true
                type: boolean
              healthChecks:
                items:
                  properties:
                    address:
                      nullable: true
                      type: string
                    name:
                      type: string
                    timeout:
                      maxLength: 64
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                        rule: >-
                          self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                          self.matches('[1-9]')
                    type:
                      enum:
                      - tcp
                      - http
                      type: string
                    url:
                      nullable: true
                      type: string
                  required:
                  - name
                  - type
                  type: object
                maxItems: 100
                nullable: true
                type: array
              interval:
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              maxRetryInterval:
                maxLength: 64
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              module:
                nullable: true
                properties:
                  configMapRef:
                    nullable: true
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  files:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                  git:
                    nullable: true
                    properties:
                      ref:
                        nullable: true
                        properties:
                          branch:
                            nullable: true
                            type: string
                          commit:
                            nullable: true
                            type: string
                          tag:
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of branch, tag and commit
                          rule: "[has(self.branch), has(self.tag), has(self.commit)].exists_one(set, set)"
                      secretRef:
                        nullable: true
                        properties:
                          name:
                            type: string
                        required:
                        - name
                        type: object
                      url:
                        type: string
                    required:
                    - url
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of files and configMapRef, or git alone
                  rule: "[has(self.files), has(self.configMapRef), has(self.git)].exists_one(set, set)"
              onUncertain:
                enum:
                - Continue
                - Hold
                - null
                nullable: true
                type: string
              parallelism:
                format: int32
                nullable: true
                type: integer
              path:
                nullable: true
                type: string
              plan:
                nullable: true
                properties:
                  lock:
                    nullable: true
                    type: boolean
                type: object
              planOnly:
                nullable: true
                type: boolean
              readInputsFromSecrets:
                items:
                  properties:
                    as:
                      type: string
                    name:
                      type: string
                  required:
                  - as
                  - name
                  type: object
                nullable: true
                type: array
              refreshBeforeApply:
                nullable: true
                type: boolean
              remediation:
                nullable: true
                properties:
                  retries:
                    format: int64
                    nullable: true
                    type: integer
                type: object
              retryInterval:
                maxLength: 64
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              retryStrategy:
                enum:
                - StaticInterval
                - ExponentialBackoff
                - null
                nullable: true
                type: string
              runnerPodTemplate:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              runnerTerminationGracePeriodSeconds:
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              schemaCache:
                nullable: true
                type: boolean
              serviceAccountName:
                nullable: true
                type: string
              sourceRef:
                nullable: true
                properties:
                  apiVersion:
                    nullable: true
                    type: string
                  kind:
                    enum:
                    - GitRepository
                    - OCIRepository
                    - Bucket
                    - ExternalArtifact
                    type: string
                  name:
                    type: string
                  namespace:
                    nullable: true
                    type: string
                required:
                - kind
                - name
                type: object
              storeReadablePlan:
                enum:
                - none
                - json
                - human
                - null
                nullable: true
                type: string
              suspend:
                nullable: true
                type: boolean
              tap:
                nullable: true
                type: boolean
              targets:
                items:
                  type: string
                nullable: true
                type: array
              tfVarsFiles:
                items:
                  type: string
                nullable: true
                type: array
              tfstate:
                nullable: true
                properties:
                  forceUnlock:
                    enum:
                    - "yes"
                    - "no"
                    - auto
                    - null
                    nullable: true
                    type: string
                  lockIdentifier:
                    nullable: true
                    type: string
                  lockTimeout:
                    nullable: true
                    type: string
                type: object
              timeouts:
                nullable: true
                properties:
                  apply:
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  init:
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  plan:
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  start:
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                type: object
              upgradeOnInit:
                nullable: true
                type: boolean
              values:
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              vars:
                items:
                  properties:
                    name:
                      type: string
                    value:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    valueFrom:
                      nullable: true
                      properties:
                        configMapKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        fileKeyRef:
                          properties:
                            key:
                              type: string
                            optional:
                              type: boolean
                            path:
                              type: string
                            volumeName:
                              type: string
                          required:
                          - key
                          - path
                          - volumeName
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              nullable: true
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              varsFrom:
                items:
                  properties:
                    kind:
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      type: string
                    optional:
                      nullable: true
                      type: boolean
                    typed:
                      nullable: true
                      type: boolean
                    varsKeys:
                      items:
                        type: string
                      nullable: true
                      type: array
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              webhooks:
                items:
                  properties:
                    enabled:
                      nullable: true
                      type: boolean
                    errorMessageTemplate:
                      nullable: true
                      type: string
                    payloadType:
                      nullable: true
                      type: string
                    stage:
                      enum:
                      - post-planning
                      - null
                      nullable: true
                      type: string
                    testExpression:
                      type: string
                    url:
                      type: string
                  required:
                  - testExpression
                  - url
                  type: object
                maxItems: 20
                nullable: true
                type: array
              workspace:
                nullable: true
                type: string
              writeOutputsToSecret:
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                  keepOnDeletion:
                    nullable: true
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                  name:
                    type: string
                  outputs:
                    items:
                      type: string
                    nullable: true
                    type: array
                required:
                - name
                type: object
            required:
            - interval
            type: object
            x-kubernetes-validations:
            - message: set exactly one of sourceRef and module
              rule: has(self.sourceRef) != has(self.module)
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              answers:
                items:
                  properties:
                    done:
                      type: boolean
                    finding:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      type: string
                    message:
                      type: string
                    parcel:
                      nullable: true
                      properties:
                        parts:
                          format: uint32
                          minimum: 0.0
                          type: integer
                        sha256:
                          type: string
                      required:
                      - parts
                      - sha256
                      type: object
                  required:
                  - done
                  - id
                  type: object
                type: array
              availableOutputs:
                items:
                  type: string
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              engine:
                nullable: true
                type: string
              inventory:
                nullable: true
                properties:
                  entries:
                    items:
                      properties:
                        id:
                          type: string
                        "n":
                          type: string
                        t:
                          type: string
                      required:
                      - id
                      - "n"
                      - t
                      type: object
                    type: array
                required:
                - entries
                type: object
              lastAppliedByDriftDetectionAt:
                format: date-time
                nullable: true
                type: string
              lastAppliedRevision:
                nullable: true
                type: string
              lastAttemptedRevision:
                nullable: true
                type: string
              lastDriftDetectedAt:
                format: date-time
                nullable: true
                type: string
              lastHandledReconcileAt:
                nullable: true
                type: string
              lastPlanAt:
                format: date-time
                nullable: true
                type: string
              lastPlannedGeneration:
                format: int64
                nullable: true
                type: integer
              lastPlannedRevision:
                nullable: true
                type: string
              lastRun:
                nullable: true
                type: string
              lastRunCause:
                nullable: true
                type: string
              lastSuccessfulReconcileAt:
                format: date-time
                nullable: true
                type: string
              lock:
                nullable: true
                properties:
                  lastApplied:
                    nullable: true
                    type: string
                  pending:
                    nullable: true
                    type: string
                type: object
              nextRetryAt:
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              plan:
                nullable: true
                properties:
                  changes:
                    nullable: true
                    type: string
                  engine:
                    nullable: true
                    type: string
                  isDestroyPlan:
                    nullable: true
                    type: boolean
                  isDriftDetectionPlan:
                    nullable: true
                    type: boolean
                  lastApplied:
                    nullable: true
                    type: string
                  lastCheckedAt:
                    format: date-time
                    nullable: true
                    type: string
                  pending:
                    nullable: true
                    type: string
                  warnings:
                    items:
                      type: string
                    type: array
                type: object
              reconciliationFailures:
                format: int64
                nullable: true
                type: integer
              uncertain:
                items:
                  properties:
                    action:
                      type: string
                    address:
                      type: string
                    detail:
                      type: string
                    run:
                      type: string
                  required:
                  - action
                  - address
                  - run
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Terraform
        type: object
    served: true
    storage: false
    subresources:
      status: {}
