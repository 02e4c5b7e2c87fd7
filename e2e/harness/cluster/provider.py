"""Where a cluster comes from, and how images get into it."""

import os
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from harness import tools
from harness.cluster import image

STOCK_IMAGES = {"busybox": "busybox:1.37", "redis": "redis:8", "rabbitmq": "rabbitmq:4.2"}
KEDA_VERSION = "2.20.2"
# Clusters of different names do not meet, so a test run can leave the demo's cluster alone.
NAME = os.environ.get("E2E_CLUSTER_NAME", "procx")
STATE = tools.CACHE / "clusters" / NAME


class Provider(ABC):
    kubeconfig = STATE / "kubeconfig"

    @abstractmethod
    def is_up(self) -> bool: ...

    @abstractmethod
    def up(self) -> None: ...

    @abstractmethod
    def down(self) -> None: ...

    @abstractmethod
    def image(self, name: str) -> str:
        """Makes an image available to pods, and returns its full name."""


class Existing(Provider):
    """The cluster in E2E_KUBECONFIG, which pulls our images from where `make push-images` put them."""

    def __init__(self, kubeconfig: str) -> None:
        self.kubeconfig = Path(kubeconfig)

    def is_up(self) -> bool:
        return True

    def up(self) -> None:
        """It is not ours to start."""

    def down(self) -> None:
        """It is not ours to stop."""

    def image(self, name: str) -> str:
        return STOCK_IMAGES.get(name) or f"{os.environ['REGISTRY']}/{name}:{os.environ['TAG']}"


class Kind(Provider):
    """A kind cluster with KEDA."""

    @staticmethod
    def obstacle() -> str | None:
        if not (shutil.which("kind") and shutil.which("docker")):
            return "kind needs `kind` and `docker` on PATH"
        if subprocess.run(["docker", "info"], capture_output=True).returncode:
            return "kind needs a running Docker engine"
        return None

    def is_up(self) -> bool:
        return NAME in subprocess.check_output(["kind", "get", "clusters"], text=True).split()

    def up(self) -> None:
        STATE.mkdir(parents=True, exist_ok=True)
        self._kind("create", "cluster", "--wait=5m", f"--kubeconfig={self.kubeconfig}")
        helm = [str(tools.conda("kubernetes-clients") / "helm"), f"--kubeconfig={self.kubeconfig}"]
        chart = ["keda", "--repo=https://kedacore.github.io/charts", f"--version={KEDA_VERSION}"]
        subprocess.run(
            [*helm, "install", "keda", *chart, "--namespace=keda", "--create-namespace", "--wait"], check=True
        )

    def down(self) -> None:
        self._kind("delete", "cluster", f"--kubeconfig={self.kubeconfig}")
        shutil.rmtree(STATE, ignore_errors=True)

    def image(self, name: str) -> str:
        if name in STOCK_IMAGES:
            return STOCK_IMAGES[name]
        built = image.build(name)
        with tempfile.TemporaryDirectory() as folder:
            built.save(Path(folder, "image.tar"))
            self._kind("load", "image-archive", f"{folder}/image.tar")
        return built.name

    def _kind(self, *args: str) -> None:
        subprocess.run(["kind", *args, f"--name={NAME}"], check=True)
