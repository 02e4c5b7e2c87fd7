"""The operator, installed with Helm."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from harness import REPOSITORY, tools, wait_until
from harness.cluster.client import Cluster, Namespace
from harness.worker import binary

CHART = REPOSITORY / "charts/procx"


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
        files = sorted(path for path in CHART.rglob("*") if path.is_file())
        build = hashlib.sha256(b"".join(map(Path.read_bytes, files)))
        build.update(str(binary("procx-operator").stat().st_mtime_ns).encode())
        tag = build.hexdigest()[:8]
        values = image_values(cluster) | {"pollInterval": "1s", "podLabels": {"build": tag}}
        with tools.locked("cluster-operator"):
            if not operator.namespace.items("pods", f"build={tag}"):
                labels = {"pod-security.kubernetes.io/enforce": "restricted"}
                metadata = {"name": operator.namespace.name, "labels": labels}
                cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
                operator.install(values)
        return operator

    def install(self, values: dict[str, Any], *flags: str, chart: Path = CHART) -> None:
        command = ["upgrade", "--install", self.release, chart, "--values=-", *flags]
        self.namespace.helm(*command, input=json.dumps(values))
        self.namespace.kubectl("rollout", "status", f"deployment/{self.name}", "--timeout=180s")
        self.leader()

    def pods(self) -> list[str]:
        pods = self.namespace.items("pods", f"app.kubernetes.io/instance={self.release}")
        return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def leader(self) -> str:
        def holder() -> str | None:
            name = self.namespace.get("lease", self.name)["spec"].get("holderIdentity")
            return name if name in self.pods() else None

        return wait_until(holder, "a leader", ignoring=TypeError)

    def metric(self, name: str, pod: str | None = None) -> float:
        """The sum of a metric's series on one pod, by default the leader."""
        path = f"/api/v1/namespaces/{self.namespace.name}/pods/{pod or self.leader()}:8080/proxy/metrics"
        text = self.namespace.kubectl("get", "--raw", path)
        return sum(map(float, re.findall(rf"^procx_operator_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))

    def report(self) -> str:
        selector = f"--selector=app.kubernetes.io/instance={self.release}"
        return self.namespace.run("kubectl", "logs", selector, "--tail=30").stdout
