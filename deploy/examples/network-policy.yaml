# For a namespace that has Terraform objects and denies ingress by default:
#
#   kubectl apply --namespace NAMESPACE --filename network-policy.yaml
#
# Runner pods then admit Belay's controller. The chart's networkPolicy.runnerNamespaces makes the same policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-belay
spec:
  podSelector:
    matchExpressions:
      - key: belay.dev/terraform
        operator: Exists
  policyTypes: [Ingress]
  ingress:
    - from:
        # One item with both selectors. As two items, they would admit either.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: belay-system
          podSelector:
            matchLabels:
              app.kubernetes.io/name: belay
      ports:
        - port: 30000
