"""A throwaway Kubernetes cluster for Belay's tests and demo. See docs/testing.md."""
