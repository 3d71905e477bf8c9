# A module that needs no cloud account and no Flux source.
apiVersion: v1
kind: Namespace
metadata:
  name: hello
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: hello
  namespace: hello
spec:
  interval: 10m
  approvePlan: auto
  destroyResourcesOnDeletion: true
  # Keeps the runner pod, and so its log, between runs.
  alwaysCleanupRunnerPod: false
  vars:
    - name: greeting
      value: Hello
  writeOutputsToSecret:
    name: hello-outputs
  module:
    files:
      main.tf: |
        variable "greeting" {
          type = string
        }

        resource "random_pet" "name" {}

        # Stands for a resource that takes a while to create.
        resource "time_sleep" "arrival" {
          create_duration = "5s"
          triggers        = { name = random_pet.name.id }
        }

        output "message" {
          value = "${var.greeting}, ${time_sleep.arrival.triggers.name}!"
        }
