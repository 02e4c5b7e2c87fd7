"""A resource under test, and what the operator made of it."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from harness import wait_until
from harness.cluster.client import Namespace

PATIENCE = 240
COST = "controller.kubernetes.io/pod-deletion-cost"
IDLE = {"image": "unused.invalid/app", "command": ["true"], "source": {"redisList": {"key": "jobs"}}}
# For a pod that would otherwise start and pull its image.
NO_NODE = {"spec": {"nodeSelector": {"gpu": "none"}}}

T = TypeVar("T")


def eventually(condition: Callable[[], T | None], what: str) -> T:
    """`wait_until` at a pace that suits kubectl. A failed assertion or a missing field means "not yet"."""
    __tracebackhide__ = True
    asked = False

    def paced() -> T | None:
        nonlocal asked
        time.sleep(0.5 * asked)
        asked = True
        return condition()

    return wait_until(paced, what, PATIENCE, (AssertionError, LookupError, TypeError))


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
            found = {each["type"]: each for each in self.status["conditions"]}[condition]
            assert found["reason"] == reason and saying in found["message"], found
            return found

        return eventually(reached, f"{self.name} to be {reason}")

    def wait_for_status(self, **fields: Any) -> None:
        __tracebackhide__ = True

        def reached() -> bool:
            status = self.status
            assert {field: status.get(field) for field in fields} == fields, status
            return True

        eventually(reached, f"a status with {fields}")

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

    def wait_for_replicas(self, count: int) -> None:
        __tracebackhide__ = True
        eventually(lambda: self.replicas == count, f"{self.name} to have {count} replicas")

    def history(self, target: str, field: str) -> Callable[[], list[str]]:
        """Gives every value that a field of an object has had since this call, in order."""
        log = self.namespace.forwards.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        watch = ["get", target, "--watch", f"--output=jsonpath={{{field}}}{{'\\n'}}"]
        command = ["kubectl", f"--namespace={self.namespace.name}", *watch]
        process = subprocess.Popen(command, env=self.namespace.environment, stdout=log)
        self.namespace.forwards.enter_context(process)
        self.namespace.forwards.callback(process.kill)

        def values() -> list[str]:
            assert process.poll() is None, "the watch ended early"
            return [value for value, _ in groupby(Path(log.name).read_text().split("\n")[:-1])]

        wait_until(values, "the watch to begin", PATIENCE)
        return values

    def replica_history(self) -> Callable[[], list[int]]:
        values = self.history(f"deployment/{self.name}", ".spec.replicas")
        return lambda: [int(value) for value in values()]

    def identities(self) -> dict[str, Any]:
        """What changes when a child or pod is replaced, or its spec is."""
        children = self.children("deployments,services,scaledobjects,pods")
        return {it["metadata"]["uid"]: (it["metadata"].get("generation"), it["spec"]) for it in children}

    def patch_child(self, target: str, patch: Any) -> None:
        self.namespace.kubectl("patch", target, "--patch", json.dumps(patch))


def idle(namespace: Namespace, name: str = "jobs", **fields: Any) -> Resource:
    """A ProcX that needs no broker, since it has no pod."""
    return Resource(namespace, "ProcX", name, IDLE | {"replicas": 0} | fields)
