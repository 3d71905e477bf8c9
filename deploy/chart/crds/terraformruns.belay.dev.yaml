# Generated from controller/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: terraformruns.belay.dev
spec:
  group: belay.dev
  names:
    kind: TerraformRun
    plural: terraformruns
    shortNames:
    - tfrun
    singular: terraformrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.terraformRef.name
      name: Terraform
      type: string
    - jsonPath: .spec.trigger
      name: Trigger
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.summary
      name: Changes
      type: string
    - jsonPath: .status.duration
      name: Duration
      type: string
    - jsonPath: .spec.revision
      name: Revision
      priority: 1
      type: string
    - jsonPath: .status.engine
      name: Engine
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One attempt to apply or destroy a Terraform object. It is only history, so
          editing or deleting it has no effect.
        properties:
          spec:
            description: Why the run started, and which inputs it uses.
            properties:
              generation:
                description: The generation of the Terraform object that the run uses.
                format: int64
                type: integer
              revision:
                description: The source revision that the run uses.
                type: string
              terraformRef:
                description: The Terraform object that the run belongs to.
                properties:
                  name:
                    description: The name of the referenced object, in the same namespace.
                    type: string
                required:
                - name
                type: object
              trigger:
                description: Why the run started. See docs/runs.md#when-a-run-starts.
                enum:
                - Created
                - InputsChanged
                - Requested
                - Retry
                - DriftCheck
                - Deletion
                - Recovery
                - Interval
                - Approval
                - BreakGlass
                - Command
                - PlanCheck
                type: string
            required:
            - generation
            - revision
            - terraformRef
            - trigger
            type: object
          status:
            nullable: true
            properties:
              applyStarted:
                description: Whether an apply began. If none did, the run changed no infrastructure.
                nullable: true
                type: boolean
              cause:
                description: Why a change of the code started the run, such as the file that changed.
                nullable: true
                type: string
              changes:
                description: >-
                  The numbers of changes in the plan. A replacement counts as one addition and
                  one destruction.
                nullable: true
                properties:
                  add:
                    description: The number of resources to create.
                    format: int64
                    type: integer
                  change:
                    description: The number of resources to update in place.
                    format: int64
                    type: integer
                  destroy:
                    description: The number of resources to destroy.
                    format: int64
                    type: integer
                  forget:
                    description: The number of resources that leave the state and are not destroyed.
                    format: int64
                    type: integer
                  import:
                    description: The number of existing resources to import into the state.
                    format: int64
                    type: integer
                  move:
                    description: The number of resources that move to another address.
                    format: int64
                    type: integer
                  outputs:
                    description: The number of outputs that are added, changed or removed.
                    format: int64
                    type: integer
                required:
                - add
                - change
                - destroy
                type: object
              duration:
                description: The time from `startedAt` to `finishedAt`, such as `1m5s`.
                nullable: true
                type: string
              engine:
                description: The product and version that the engine reported, such as `OpenTofu 1.12.6`.
                nullable: true
                type: string
              fingerprint:
                description: |-
                  A keyed hash of the plan's changes. Two runs of one object have the same fingerprint exactly if they
                  planned the same changes, with the same values.
                nullable: true
                type: string
              finishedAt:
                description: When the run ended.
                format: date-time
                nullable: true
                type: string
              image:
                description: >-
                  The image of the runner's container, with its digest if the node has reported
                  one.
                nullable: true
                type: string
              message:
                description: The outcome, as the message of the Ready condition.
                nullable: true
                type: string
              phase:
                description: What the run is doing. It ends as `Succeeded`, `Failed` or `Cancelled`.
                enum:
                - Pending
                - Planning
                - Applying
                - Recovering
                - Succeeded
                - Failed
                - Cancelled
                - null
                nullable: true
                type: string
              phases:
                description: The steps of the run, in order, with the time that each took.
                items:
                  properties:
                    millis:
                      description: How many milliseconds the step took. It is absent while the step is in progress.
                      format: int64
                      nullable: true
                      type: integer
                    name:
                      description: |-
                        One of `Starting` (the pod), `Initializing`, `Planning`, `Reviewing`, `Applying`, `ReadingOutputs`,
                        `Recovering` and `Held`.
                      type: string
                    startedAt:
                      description: When the step started.
                      format: date-time
                      type: string
                  required:
                  - name
                  - startedAt
                  type: object
                type: array
              pod:
                description: >-
                  The name of the runner pod. It is the name of the run, unless the run reuses a
                  warm runner.
                nullable: true
                type: string
              progress:
                description: >-
                  The progress of the apply, at most 2 seconds out of date. A replacement counts
                  as two changes.
                nullable: true
                properties:
                  done:
                    default: 0
                    description: The number of changes that have succeeded.
                    format: int64
                    type: integer
                  failed:
                    default: 0
                    description: The number of changes that have failed.
                    format: int64
                    type: integer
                  inFlight:
                    default: []
                    description: The addresses of up to 10 changes that have begun and not ended.
                    items:
                      type: string
                    type: array
                type: object
              reason:
                description: The outcome, as a reason of the Ready condition. See docs/troubleshooting.md.
                nullable: true
                type: string
              startedAt:
                description: When the run started, after any wait in the queue.
                format: date-time
                nullable: true
                type: string
              summary:
                description: The same numbers as text, such as `+3 ~1 -0`.
                nullable: true
                type: string
              warnings:
                description: The warnings of the plan and of its apply. See docs/runs.md#warnings.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: TerraformRun
        type: object
    served: true
    storage: true
    subresources:
      status: {}
