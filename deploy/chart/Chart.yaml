apiVersion: v2
name: belay
description: Runs OpenTofu and Terraform in Kubernetes, so that a pod can die at any moment and nobody has to clean up.
type: application
version: 0.1.0
appVersion: "0.1.0"
