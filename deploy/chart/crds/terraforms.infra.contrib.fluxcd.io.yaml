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
            description: A root module that Belay keeps applied.
            properties:
              alwaysCleanupRunnerPod:
                description: >-
                  False keeps an ended runner pod, and so its log, until the next run. True if
                  unset.
                nullable: true
                type: boolean
              approvePlan:
                description: |-
                  The id of the plan to apply, from status.plan.pending. "auto" applies every plan, "non-destructive" those that
                  delete and replace nothing, and "disable" only reports drift.
                nullable: true
                type: string
              backendConfig:
                description: >-
                  Where the state is kept. If unset, Belay keeps it in the Secret
                  tfstate-WORKSPACE-NAME.
                nullable: true
                properties:
                  configPath:
                    description: >-
                      A kubeconfig in the runner's pod, with which the engine itself uses the
                      kubernetes backend.
                    nullable: true
                    type: string
                  customConfiguration:
                    description: >-
                      HCL for the inside of a terraform block, such as a backend block. It overrides
                      the module's.
                    nullable: true
                    type: string
                  disable:
                    description: Uses the backend that the module declares.
                    nullable: true
                    type: boolean
                  inClusterConfig:
                    description: Keeps the state in this cluster, even where configPath is set.
                    nullable: true
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the state's Secret and Lease.
                    nullable: true
                    type: object
                  secretSuffix:
                    description: The last part of the state Secret's name.
                    nullable: true
                    type: string
                type: object
              backendConfigsFrom:
                description: Settings of the backend, as with init -backend-config.
                items:
                  properties:
                    keys:
                      description: All keys if unset.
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
                      description: Whether the Secret, the ConfigMap or a listed key may be absent.
                      nullable: true
                      type: boolean
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              branchPlanner:
                description: For tofu-controller's branch planner. Belay does not read it.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              breakTheGlass:
                description: >-
                  Holds each run after init, for a person to work in its pod. It needs the
                  controller's --allow-break-the-glass.
                nullable: true
                type: boolean
              cliConfigSecretRef:
                description: A Secret whose one key, ending in .tfrc, is the engine's CLI configuration.
                nullable: true
                properties:
                  name:
                    nullable: true
                    type: string
                  namespace:
                    description: Another namespace needs the controller's --allow-cross-namespace-refs.
                    nullable: true
                    type: string
                type: object
              cloud:
                description: >-
                  Keeps the state in HCP Terraform, or a service like it. It goes before
                  backendConfig.
                nullable: true
                properties:
                  hostname:
                    description: The engine's default if unset. OpenTofu has none.
                    nullable: true
                    type: string
                  organization:
                    type: string
                  token:
                    description: Whoever can read this object can read it. Prefer cliConfigSecretRef.
                    nullable: true
                    type: string
                  workspaces:
                    properties:
                      name:
                        nullable: true
                        type: string
                      tags:
                        description: In place of a name. spec.workspace picks one of the workspaces that have them.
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
                description: >-
                  Terraform objects that must be Ready before this one runs, and that are
                  destroyed after it.
                items:
                  properties:
                    name:
                      type: string
                    namespace:
                      description: Another namespace needs the controller's --allow-cross-namespace-refs.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 200
                nullable: true
                type: array
              destroy:
                description: >-
                  Makes every plan one to destroy, which waits until the dependants have no
                  resources.
                nullable: true
                type: boolean
              destroyResourcesOnDeletion:
                description: Destroys the resources when this object is deleted.
                nullable: true
                type: boolean
              disableDriftDetection:
                description: >-
                  Makes the run of each interval an ordinary one, which does not report its
                  changes as drift.
                nullable: true
                type: boolean
              enableInventory:
                description: Lists the state's resources in status.inventory.
                nullable: true
                type: boolean
              engine:
                description: If unset, terraform where the runner's image has it, else tofu.
                enum:
                - tofu
                - terraform
                - null
                nullable: true
                type: string
              enterprise:
                description: A placeholder of tofu-controller's. Belay does not read it.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              fileMappings:
                description: Files for the run, from Secrets.
                items:
                  description: One key of a Secret, written as a file before init.
                  properties:
                    location:
                      enum:
                      - home
                      - workspace
                      type: string
                    path:
                      description: Within the location.
                      type: string
                    secretRef:
                      properties:
                        key:
                          description: The Secret must have it.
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
                description: >-
                  Applies every plan without approval, even with planOnly, unless approvePlan is
                  "disable".
                nullable: true
                type: boolean
              healthChecks:
                description: >-
                  Made from the controller's pod after an apply, in order, and repeated until all
                  pass.
                items:
                  description: The address and the URL may name keys of the outputs Secret, as ${{ .key }}.
                  properties:
                    address:
                      description: "For tcp: HOST:PORT, which must accept a connection."
                      nullable: true
                      type: string
                    name:
                      type: string
                    timeout:
                      description: 20s if unset, and at most 5m.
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
                      description: "For http: a GET must be answered with a status from 200 to 399."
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
                description: The time from a successful run to the next drift check.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              maxRetryInterval:
                description: The longest wait of ExponentialBackoff. 24h if unset.
                maxLength: 64
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              module:
                description: The code, without a Flux source.
                nullable: true
                properties:
                  configMapRef:
                    description: A ConfigMap whose keys are the file names.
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
                    description: File names, which may have folders, and their text.
                    nullable: true
                    type: object
                  git:
                    description: A Git repository, which is polled each interval.
                    nullable: true
                    properties:
                      ref:
                        description: The repository's default branch if unset.
                        nullable: true
                        properties:
                          branch:
                            nullable: true
                            type: string
                          commit:
                            description: A commit's whole id.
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
                        description: |-
                          A Secret with username and password, bearerToken or ca.crt for HTTPS, or with identity and known_hosts for
                          SSH. Modules on the same host are fetched with it too.
                        nullable: true
                        properties:
                          name:
                            type: string
                        required:
                        - name
                        type: object
                      url:
                        description: https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH, without credentials.
                        type: string
                    required:
                    - url
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of files and configMapRef, or git alone
                  rule: "[has(self.files), has(self.configMapRef), has(self.git)].exists_one(set, set)"
              onUncertain:
                description: What to do while status.uncertain has entries. Continue if unset.
                enum:
                - Continue
                - Hold
                - null
                nullable: true
                type: string
              parallelism:
                description: How many changes are applied at once. 10 if unset or 0.
                format: int32
                nullable: true
                type: integer
              path:
                description: The root module's folder within the code. The top if unset.
                nullable: true
                type: string
              plan:
                nullable: true
                properties:
                  lock:
                    description: >-
                      False lets a drift check, or any run of a planOnly object, plan without the
                      state's lock. An apply always takes it.
                    nullable: true
                    type: boolean
                type: object
              planOnly:
                description: Plans, and never applies or destroys.
                nullable: true
                type: boolean
              readInputsFromSecrets:
                description: Secrets for the templates in values.
                items:
                  properties:
                    as:
                      description: Its name in the templates.
                      type: string
                    name:
                      description: Of a Secret.
                      type: string
                  required:
                  - as
                  - name
                  type: object
                nullable: true
                type: array
              refreshBeforeApply:
                description: >-
                  Plans again before an approved plan is applied, and drops that if other
                  resources or actions are now needed.
                nullable: true
                type: boolean
              remediation:
                description: Limits the retries. Without it they go on.
                nullable: true
                properties:
                  retries:
                    description: >-
                      How often a failed run is repeated with the same inputs. 0 if unset; a negative
                      number means no limit.
                    format: int64
                    nullable: true
                    type: integer
                type: object
              retryInterval:
                description: The first wait after a failure. 15s if unset.
                maxLength: 64
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                  rule: >-
                    self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                    self.matches('[1-9]')
              retryStrategy:
                description: >-
                  How the wait grows while failures go on. If unset, it doubles until it reaches
                  the interval.
                enum:
                - StaticInterval
                - ExponentialBackoff
                - null
                nullable: true
                type: string
              runnerPodTemplate:
                description: Additions to the runner's pod. The fields mean what they do in a Pod.
                nullable: true
                properties:
                  metadata:
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                    type: object
                  spec:
                    nullable: true
                    properties:
                      affinity:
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
                        nullable: true
                        type: string
                      initContainers:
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
                        nullable: true
                        type: object
                      priorityClassName:
                        nullable: true
                        type: string
                      resources:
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
                description: How long a stopped runner may take to save its work. 600 if unset.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              serviceAccountName:
                description: The runner's cloud identity. If unset, tf-runner where that exists, else none.
                nullable: true
                type: string
              sourceRef:
                description: The Flux source that has the code.
                nullable: true
                properties:
                  apiVersion:
                    description: >-
                      Sources are always read as source.toolkit.fluxcd.io/v1, whichever version this
                      names.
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
                    description: Another namespace needs the controller's --allow-cross-namespace-refs.
                    nullable: true
                    type: string
                required:
                - kind
                - name
                type: object
              storeReadablePlan:
                description: "Keeps each plan for people: as text in ConfigMaps, or as JSON in Secrets. none if unset."
                enum:
                - none
                - json
                - human
                - null
                nullable: true
                type: string
              suspend:
                description: Starts no further plan or apply. An apply under way finishes.
                nullable: true
                type: boolean
              tap:
                description: >-
                  Whether each change is journaled as it happens, so that a killed run forgets
                  none. True if unset.
                nullable: true
                type: boolean
              targets:
                description: Addresses that plans are limited to, as with -target. A destroy is limited too.
                items:
                  type: string
                nullable: true
                type: array
              tfVarsFiles:
                description: Files of variables, from the top of the code. They replace all others.
                items:
                  type: string
                nullable: true
                type: array
              tfstate:
                nullable: true
                properties:
                  forceUnlock:
                    description: |-
                      "yes" frees the lock that lockIdentifier names. The locks of Belay's own dead runs are always freed, and
                      "auto" frees no others.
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
                    description: >-
                      How long the engine waits for the lock of your own backend, before the run ends
                      and is tried again.
                    nullable: true
                    type: string
                type: object
              timeouts:
                description: >-
                  How long each step of a run may take. A run that takes longer is stopped, and
                  loses nothing.
                nullable: true
                properties:
                  apply:
                    description: Also for a destroy. 12h if unset.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  init:
                    description: 30m if unset.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  plan:
                    description: Also for reading outputs, and for rebuilding a state. 2h if unset.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m
                      rule: >-
                        self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') &&
                        self.matches('[1-9]')
                  start:
                    description: >-
                      From the creation of the pod until the runner answers. If unset, the
                      controller's setting, 5m by default.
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
                description: >-
                  Whether init may move providers and modules past the lock file's versions. True
                  if unset.
                nullable: true
                type: boolean
              values:
                description: >-
                  The input variable "values". Its strings may name keys of
                  readInputsFromSecrets, as ${{ .AS.KEY }}.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              vars:
                description: Input variables. A later one replaces an earlier one of the same name.
                items:
                  properties:
                    name:
                      type: string
                    value:
                      description: Any JSON value. It keeps its type.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    valueFrom:
                      description: A string from a Secret, a ConfigMap, or the runner's pod.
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
                  Input variables from Secrets and ConfigMaps, as strings. They replace those of
                  vars.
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
                      description: Whether the Secret, the ConfigMap or a listed key may be absent.
                      nullable: true
                      type: boolean
                    typed:
                      description: >-
                        Reads a key that has a KEY__type beside it, as in an outputs Secret, as the
                        JSON value that it is.
                      nullable: true
                      type: boolean
                    varsKeys:
                      description: Each is "key" or "key:variable". All keys if unset.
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
                description: Servers that are shown each plan, and may refuse it.
                items:
                  properties:
                    enabled:
                      description: True if unset.
                      nullable: true
                      type: boolean
                    errorMessageTemplate:
                      description: A template over the reply, for the message of a refusal.
                      nullable: true
                      type: string
                    payloadType:
                      description: >-
                        SpecAndPlan, SpecOnly or PlanOnly. SpecAndPlan if unset. A plan has its
                        sensitive values in clear.
                      nullable: true
                      type: string
                    stage:
                      description: post-planning if unset.
                      enum:
                      - post-planning
                      - null
                      nullable: true
                      type: string
                    testExpression:
                      description: >-
                        A template over the reply, within ${{ }}. It must give true or yes to pass, or
                        false or no to refuse.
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
                description: "\"default\" if unset."
                nullable: true
                type: string
              writeOutputsToSecret:
                description: A Secret for the module's outputs, sensitive ones included.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    nullable: true
                    type: object
                  name:
                    type: string
                  outputs:
                    description: Each is "output" or "output:key". All outputs if unset.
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
                description: To requests of the CLI. Each stays until its annotation goes.
                items:
                  properties:
                    done:
                      description: Whether the request was carried out.
                      type: boolean
                    finding:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      type: string
                    message:
                      type: string
                    parcel:
                      description: Gzipped data, split over Secrets if it is a state and else over ConfigMaps.
                      nullable: true
                      properties:
                        parts:
                          format: uint32
                          minimum: 0.0
                          type: integer
                        sha256:
                          description: Of the parts together.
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
                description: The names of the module's outputs, sorted.
                items:
                  type: string
                type: array
              conditions:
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
              inventory:
                description: The state's resources, with spec.enableInventory.
                nullable: true
                properties:
                  entries:
                    items:
                      properties:
                        id:
                          description: The attribute arn, else id, else empty. Secrets in it are blanked out.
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
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              lastAppliedRevision:
                description: It does not move on a plan without changes.
                nullable: true
                type: string
              lastAttemptedRevision:
                nullable: true
                type: string
              lastDriftDetectedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              lastHandledReconcileAt:
                description: The value of reconcile.fluxcd.io/requestedAt that was last acted on.
                nullable: true
                type: string
              lastPlanAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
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
                description: The latest TerraformRun, which may be under way. Its pod has the same name.
                nullable: true
                type: string
              lastSuccessfulReconcileAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              lock:
                nullable: true
                properties:
                  lastApplied:
                    description: The id of the lock that it waited for before that.
                    nullable: true
                    type: string
                  pending:
                    description: The id of someone else's lock that this object waits for.
                    nullable: true
                    type: string
                type: object
              nextRetryAt:
                description: When a run that failed is next tried, unless an input changes first.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation that the Ready condition last gave an outcome for.
                format: int64
                nullable: true
                type: integer
              plan:
                nullable: true
                properties:
                  changes:
                    description: The changes that are not applied, as +ADD ~CHANGE -DESTROY.
                    nullable: true
                    type: string
                  isDestroyPlan:
                    description: Of the pending plan, or else of the one that the latest run applied.
                    nullable: true
                    type: boolean
                  isDriftDetectionPlan:
                    description: Of the same plan.
                    nullable: true
                    type: boolean
                  lastApplied:
                    description: The id of the latest plan that began to apply.
                    nullable: true
                    type: string
                  pending:
                    description: The id of the plan whose changes are not applied.
                    nullable: true
                    type: string
                type: object
              reconciliationFailures:
                description: Failed runs since the last success or change of inputs.
                format: int64
                nullable: true
                type: integer
              uncertain:
                description: >-
                  Changes that a run began and whose result is not in the state. Each stays until
                  it is acknowledged.
                items:
                  properties:
                    action:
                      type: string
                    address:
                      type: string
                    detail:
                      description: What else is known, such as the object's id.
                      type: string
                    run:
                      description: The TerraformRun that began the change.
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
                  isDestroyPlan:
                    nullable: true
                    type: boolean
                  isDriftDetectionPlan:
                    nullable: true
                    type: boolean
                  lastApplied:
                    nullable: true
                    type: string
                  pending:
                    nullable: true
                    type: string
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
