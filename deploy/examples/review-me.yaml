# A module whose plans wait for approval. It needs the namespace of hello.yaml.
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: review-me
  namespace: hello
spec:
  interval: 10m
  destroyResourcesOnDeletion: true
  vars:
    - name: pets
      value: 2
  writeOutputsToSecret:
    name: review-me-outputs
  module:
    files:
      main.tf: |
        variable "pets" {
          type = number
        }

        resource "random_pet" "it" {
          count = var.pets
        }

        output "names" {
          value = join(" ", random_pet.it[*].id)
        }
