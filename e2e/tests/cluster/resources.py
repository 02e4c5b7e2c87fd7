"""A resource under test, and what the operator made of it."""

import json
from typing import Any

from harness import wait_until
from harness.cluster.client import Namespace

PATIENCE = 150


def manifest(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": "procx.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


class Resource:
    def __init__(self, namespace: Namespace, kind: str, name: str, spec: dict[str, Any]) -> None:
        self.namespace, self.kind, self.name, self.spec = namespace, kind, name, spec
        self.change()

    def change(self, **fields: Any) -> None:
        """Applies the manifest with these fields set, or with None removed."""
        self.spec = {field: value for field, value in (self.spec | fields).items() if value is not None}
        self.namespace.apply(manifest(self.kind, self.name, self.spec))

    @property
    def status(self) -> Any:
        """The status, if it describes the present spec."""
        resource = self.namespace.get(self.kind, self.name)
        status = resource.get("status", {})
        return status if status.get("observedGeneration") == resource["metadata"]["generation"] else {}

    def wait_for(self, reason: str, condition: str = "Ready", saying: str = "") -> Any:
        __tracebackhide__ = True

        def reached() -> Any:
            conditions = self.status.get("conditions", [])
            found = next(each for each in conditions if each["type"] == condition)
            assert found["reason"] == reason and saying in found["message"], found
            return found

        return wait_until(reached, f"{self.name} to be {reason}", PATIENCE, (AssertionError, StopIteration))

    def wait_for_status(self, **fields: Any) -> None:
        __tracebackhide__ = True

        def reached() -> bool:
            status = self.status
            assert {field: status.get(field) for field in fields} == fields, status
            return True

        wait_until(reached, f"a status with {fields}", PATIENCE, AssertionError)

    def children(self, kind: str, role: str = "") -> list[Any]:
        selector = f"procx.dev/kind={self.kind},procx.dev/name={self.name}"
        return self.namespace.items(kind, selector + (f",procx.dev/role={role}" if role else ""))

    def pods(self, role: str = "worker") -> dict[str, Any]:
        """By name, less those that are draining."""
        pods = {pod["metadata"]["name"]: pod for pod in self.children("pods", role)}
        return {name: pod for name, pod in pods.items() if "deletionTimestamp" not in pod["metadata"]}

    @property
    def replicas(self) -> int:
        """What the workers' Deployment asks for."""
        return int(self.children("deployments", "worker")[0]["spec"]["replicas"])

    def patch_child(self, target: str, patch: Any) -> None:
        self.namespace.kubectl("patch", target, "--patch", json.dumps(patch))
