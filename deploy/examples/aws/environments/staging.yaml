apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: network
  namespace: staging
spec:
  interval: 10m
  approvePlan: auto
  destroyResourcesOnDeletion: true
  path: network
  module:
    git:
      url: https://git.example.com/platform/infra.git
      ref: {branch: main}
      secretRef: {name: infra-git}
  backendConfig:
    disable: true # Use the module's S3 backend, not Belay's managed state.
  backendConfigsFrom:
    - {kind: ConfigMap, name: aws, keys: [bucket, region]}
  vars:
    - {name: environment, value: staging}
    - {name: cidr_block, value: 10.10.0.0/16}
  varsFrom:
    - {kind: ConfigMap, name: aws, varsKeys: [account_id, region]}
  writeOutputsToSecret:
    name: network-outputs
  runnerPodTemplate:
    spec:
      envFrom:
        - secretRef: {name: aws-credentials}
