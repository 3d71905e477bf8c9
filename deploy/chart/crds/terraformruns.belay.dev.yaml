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
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "One attempt to apply or destroy a Terraform object. It is history: editing or deleting it changes nothing."
        properties:
          spec:
            description: What the run was started for.
            properties:
              generation:
                description: The generation of the Terraform object.
                format: int64
                type: integer
              revision:
                description: The revision of the code.
                type: string
              terraformRef:
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              trigger:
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
                description: Whether an apply began. Without one, the run changed no infrastructure.
                nullable: true
                type: boolean
              changes:
                description: What the plan held.
                nullable: true
                properties:
                  add:
                    format: int64
                    type: integer
                  change:
                    format: int64
                    type: integer
                  destroy:
                    format: int64
                    type: integer
                required:
                - add
                - change
                - destroy
                type: object
              duration:
                description: From start to finish, such as 1m5s.
                nullable: true
                type: string
              finishedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              message:
                nullable: true
                type: string
              phase:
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
                description: Where the time went, in order.
                items:
                  properties:
                    millis:
                      description: Absent while it lasts.
                      format: int64
                      nullable: true
                      type: integer
                    name:
                      type: string
                    startedAt:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      type: string
                  required:
                  - name
                  - startedAt
                  type: object
                type: array
              pod:
                description: >-
                  The runner's pod. It has the run's name, unless it is a warm one from an
                  earlier run.
                nullable: true
                type: string
              progress:
                description: Of the apply.
                nullable: true
                properties:
                  done:
                    default: 0
                    format: int64
                    type: integer
                  failed:
                    default: 0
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
                nullable: true
                type: string
              startedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              summary:
                description: The same, as +ADD ~CHANGE -DESTROY.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: TerraformRun
        type: object
    served: true
    storage: true
    subresources:
      status: {}
