"""The operator, installed with Helm."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from harness import REPOSITORY, tools
from harness.cluster.client import Cluster, Namespace
from harness.cluster.provider import NAME
from harness.worker import binary
from tests.cluster.resources import eventually

CHART = REPOSITORY / "charts/procx"
KEDA_DEFINITION = Path(os.environ.get("E2E_KEDA_CRD") or Path(__file__).with_name("scaled_object_crd.yaml"))


def define_scaled_objects(cluster: Cluster) -> None:
    """Where KEDA does not run, has the API server take ScaledObjects, which nothing then acts on."""
    if not cluster.has_keda:
        cluster.kubectl("apply", "--server-side", f"--filename={KEDA_DEFINITION}")
        cluster.kubectl("wait", "--for=condition=Established", f"--filename={KEDA_DEFINITION}")


def documented(page: str, program: str) -> list[list[str]]:
    """The arguments of each command of that program in a page of the docs."""
    text = (REPOSITORY / "docs" / page).read_text()
    return [line.split() for line in re.findall(rf"^{program} (.*)", text, re.MULTILINE)]


def image_values(cluster: Cluster) -> dict[str, Any]:
    images = {"image": "procx-operator", "workerImage": "procx"}
    parts = {value: cluster.image(name).rpartition(":") for value, name in images.items()}
    return {value: {"repository": repository, "tag": tag} for value, (repository, _, tag) in parts.items()}


class Operator:
    def __init__(self, namespace: Namespace, release: str = "procx") -> None:
        self.namespace = namespace
        self.release = release
        self.name = f"{release}-operator"

    @classmethod
    def shared(cls, cluster: Cluster) -> "Operator":
        """Installs it, unless another test process has installed this very build and chart."""
        operator = cls(Namespace(cluster, "procx-system"))
        build = hashlib.sha256(str(binary("procx-operator").stat().st_mtime_ns).encode())
        for path in sorted(CHART.rglob("*.*")):
            build.update(path.read_bytes())
        labels = {"build": build.hexdigest()[:8]}
        values = image_values(cluster) | {"pollInterval": "1s", "podLabels": labels}
        with tools.locked(f"operator-{NAME}"):
            deployment = operator.namespace.get("deployment", operator.name)
            if (
                not deployment
                or labels.items() - deployment["spec"]["template"]["metadata"]["labels"].items()
            ):
                restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
                metadata = {"name": operator.namespace.name, "labels": restricted}
                cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
                operator.install(values)
        return operator

    def install(self, values: dict[str, Any], *flags: str, chart: Path = CHART) -> None:
        command = ["upgrade", "--install", self.release, chart, "--values=-", *flags]
        self.namespace.helm(*command, input=json.dumps(values))
        self.namespace.kubectl("rollout", "status", f"deployment/{self.name}", "--timeout=300s")
        self.leader()

    def uninstall(self) -> None:
        self.namespace.helm("uninstall", self.release)
        self.wait_until_gone()

    def wait_until_gone(self) -> None:
        selector = f"app.kubernetes.io/instance={self.release}"
        eventually(lambda: not self.namespace.items("pods", selector), "the operator to stop")

    def pods(self) -> list[str]:
        pods = self.namespace.items("pods", f"app.kubernetes.io/instance={self.release}")
        return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def leader(self) -> str:
        def holder() -> str | None:
            name = self.namespace.get("lease", self.name)["spec"].get("holderIdentity")
            return name if name in self.pods() else None

        return eventually(holder, "a leader")

    def metric(self, name: str, pod: str | None = None) -> float:
        """The sum of a metric's series on one pod, by default the leader."""
        path = f"/api/v1/namespaces/{self.namespace.name}/pods/{pod or self.leader()}:8080/proxy/metrics"
        text = self.namespace.kubectl("get", "--raw", path)
        return sum(map(float, re.findall(rf"^procx_operator_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))

    def report(self) -> str:
        selector = f"--selector=app.kubernetes.io/instance={self.release}"
        return self.namespace.run("kubectl", "logs", selector, "--tail=30").stdout
