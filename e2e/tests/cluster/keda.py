"""KEDA's part, for tests on a cluster where it does not run."""

import json
from typing import Any

from harness.network import HOST
from harness.watcher import Scaler
from tests.cluster.resources import Resource, eventually

CRON = {
    "type": "cron",
    "metadata": {"timezone": "UTC", "start": "0 8 * * *", "end": "0 9 * * *", "desiredReplicas": "2"},
}


def scaled_object(procx: Resource) -> Any:
    return eventually(lambda: procx.children("scaledobjects")[0], "the ScaledObject")


def scaler(procx: Resource) -> Scaler:
    """Reaches the Service that the trigger names."""
    address = scaled_object(procx)["spec"]["triggers"][0]["metadata"]["scalerAddress"]
    host, port = address.split(":")
    service = host.removesuffix(f".{procx.namespace.name}.svc")
    return Scaler(f"{HOST}:{procx.namespace.forward(f'service/{service}', int(port))}")


def scale(procx: Resource, replicas: int) -> None:
    procx.namespace.kubectl("scale", "deployment", procx.name, f"--replicas={replicas}")


def report_ready(procx: Resource, **condition: str) -> None:
    patch = json.dumps({"status": {"conditions": [{"type": "Ready"} | condition]}})
    target = f"scaledobject/{procx.name}"
    procx.namespace.kubectl("patch", target, "--subresource=status", "--type=merge", "--patch", patch)
