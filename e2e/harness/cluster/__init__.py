"""A real Kubernetes cluster for the tests: yours, kind, or a node run straight on this machine."""

from harness.cluster.client import Cluster, Namespace

__all__ = ["Cluster", "Namespace"]
