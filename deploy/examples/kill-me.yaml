# An apply that takes long enough to be killed. It needs the namespace of hello.yaml.
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: kill-me
  namespace: hello
spec:
  interval: 10m
  approvePlan: auto
  module:
    files:
      main.tf: |
        resource "random_pet" "quick" {
          count = 10
        }

        resource "time_sleep" "slow" {
          create_duration = "15s"
          depends_on      = [random_pet.quick]
        }
