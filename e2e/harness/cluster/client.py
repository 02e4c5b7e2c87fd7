"""kubectl and helm against a cluster, and a namespace for each test."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from harness import tools, wait_until
from harness.cluster.provider import Provider

Manifest = str | dict[str, Any]


class Client:
    def __init__(self, kubeconfig: Path, *scope: str) -> None:
        self.kubeconfig = kubeconfig
        self.programs = tools.conda("kubernetes-clients")
        self.environment = os.environ | {
            "KUBECONFIG": str(kubeconfig),
            "KUBECACHEDIR": str(tools.CACHE / "kubectl"),
            "PATH": f"{self.programs}:{os.environ['PATH']}",
        }
        self._scope = scope

    def run(self, program: str, *args: object, input: str = "") -> subprocess.CompletedProcess[str]:
        """Runs kubectl or helm, whatever its exit code."""
        command = [program, *self._scope, *map(str, args)]
        return subprocess.run(command, env=self.environment, input=input, capture_output=True, text=True)

    def kubectl(self, *args: object, input: str = "") -> str:
        return _output(self.run("kubectl", *args, input=input))

    def helm(self, *args: object, input: str = "") -> str:
        return _output(self.run("helm", *args, input=input))

    def apply(self, *manifests: Manifest) -> None:
        documents = [m if isinstance(m, str) else yaml.safe_dump(m) for m in manifests]
        self.kubectl("apply", "--filename=-", input="\n---\n".join(documents))

    def get(self, *args: object) -> Any:
        """The object, or None if there is none."""
        return json.loads(self.kubectl("get", *args, "--output=json", "--ignore-not-found") or "null")

    def items(self, kind: str, selector: str = "") -> list[Any]:
        return list(json.loads(self.kubectl("get", kind, f"--selector={selector}", "--output=json"))["items"])


class Cluster(Client):
    def __init__(self, provider: Provider) -> None:
        super().__init__(provider.kubeconfig)
        self.provider = provider
        self._images: dict[str, str] = {}

    def image(self, name: str) -> str:
        """The `repository:tag` of procx, procx-operator, busybox, redis or rabbitmq, ready for pods."""
        if name not in self._images:
            self._images[name] = self.provider.image(name)
        return self._images[name]

    @property
    def has_keda(self) -> bool:
        """Whether KEDA runs here, and not only its resource definitions exist."""
        service = self.get("apiservice", "v1beta1.external.metrics.k8s.io")
        return service is not None and "keda" in service["spec"]["service"]["name"]

    @contextmanager
    def namespace(self) -> Iterator["Namespace"]:
        namespace = Namespace(self, f"test-{os.urandom(4).hex()}")
        self.kubectl("create", "namespace", namespace.name)
        try:
            wait_until(lambda: namespace.get("serviceaccount", "default"), "the namespace's account")
            yield namespace
        finally:
            namespace.close()


class Namespace(Client):
    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__(cluster.kubeconfig, f"--namespace={name}")
        self.cluster = cluster
        self.name = name
        self.forwards = ExitStack()

    def forward(self, target: str, port: int) -> int:
        """A loopback port that leads to a port of `pod/NAME` or `service/NAME` until the test ends."""
        log = self.forwards.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        command = ["kubectl", *self._scope, "port-forward", "--address=127.0.0.1", target, f":{port}"]
        process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        self.forwards.enter_context(process)
        self.forwards.callback(process.kill)
        opened = re.compile(r"Forwarding from 127.0.0.1:(\d+)")
        return int(wait_until(lambda: opened.search(Path(log.name).read_text()), f"a way to {target}")[1])

    def report(self) -> str:
        """Pods, events and logs, for a failed test."""
        commands = [["get", "all", "--output=wide"], ["events"]]
        for pod in self.run("kubectl", "get", "pods", "--output=name").stdout.split()[:8]:
            commands.append(["logs", pod, "--all-containers", "--prefix", "--ignore-errors", "--tail=25"])
        results = [self.run("kubectl", *command) for command in commands]
        return "\n".join(f"$ {' '.join(r.args)}\n{r.stdout[-5000:]}{r.stderr}" for r in results)

    def close(self) -> None:
        self.forwards.close()
        self.run("kubectl", "delete", "namespace", self.name, "--wait=false")
        # A busy worker would otherwise take its whole grace period.
        self.run("kubectl", "delete", "pods", "--all", "--grace-period=1", "--wait=false")


def _output(result: subprocess.CompletedProcess[str]) -> str:
    __tracebackhide__ = True
    assert result.returncode == 0, f"{' '.join(result.args)}: {result.stderr}"
    return result.stdout
