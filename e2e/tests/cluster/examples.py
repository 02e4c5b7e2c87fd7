"""The files in deploy/examples, applied with the cluster's own build of their stock image."""

from typing import Any

import yaml

from harness import REPOSITORY
from harness.cluster.client import Namespace
from tests.cluster.resources import Resource


def apply_example(namespace: Namespace, name: str, **fields: Any) -> list[Resource]:
    """`fields` are laid over each spec."""
    text = (REPOSITORY / f"deploy/examples/{name}.yaml").read_text()
    documents = yaml.safe_load_all(text.replace("busybox:1.37", namespace.cluster.image("busybox")))
    return [Resource(namespace, it["kind"], it["metadata"]["name"], it["spec"] | fields) for it in documents]
