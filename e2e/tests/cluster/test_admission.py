"""What the API server refuses and accepts."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import yaml

from harness import REPOSITORY
from harness.cluster.client import Cluster, Namespace
from tests.cluster.installation import Operator
from tests.cluster.resources import Resource, manifest

pytestmark = pytest.mark.xdist_group("cluster-admission")

LIST = {"redisList": {"key": "jobs"}}
VALID: dict[str, dict[str, Any]] = {
    "ProcX": {"image": "busybox", "command": ["true"], "source": LIST},
    "CronFeed": {"crontab": "@daily report", "target": LIST},
    "FanOut": {"source": LIST, "targets": [{"redisList": {"key": "copies"}}]},
}
REJECTED = [
    case
    for path in sorted(Path(__file__).with_name("rejected").glob("*.yaml"))
    for case in yaml.safe_load(path.read_text())
]
EXAMPLES = sorted((REPOSITORY / "deploy/examples").glob("*.yaml"))


def dry_run(cluster: Cluster, text: str) -> tuple[int, str]:
    result = cluster.run("kubectl", "apply", "--dry-run=server", "--filename=-", input=text)
    return result.returncode, result.stderr


@pytest.mark.parametrize("kind", VALID)
def test_the_shortest_spec_is_accepted(cluster: Cluster, operator: Operator, kind: str) -> None:
    assert dry_run(cluster, yaml.safe_dump(manifest(kind, "valid", VALID[kind]))) == (0, "")


@pytest.mark.parametrize("case", REJECTED, ids=lambda case: case["says"][:40])
def test_a_bad_spec_is_refused(cluster: Cluster, operator: Operator, case: dict[str, Any]) -> None:
    kind = case.get("kind", "ProcX")
    spec = {field: value for field, value in (VALID[kind] | case["spec"]).items() if value is not None}
    code, refusal = dry_run(cluster, yaml.safe_dump(manifest(kind, case.get("name", "bad"), spec)))
    assert code != 0
    assert case["says"] in refusal
    assert case.get("names", "") in refusal


def rules(schema: Any) -> Iterator[dict[str, str]]:
    if isinstance(schema, dict):
        yield from schema.get("x-kubernetes-validations", [])
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from rules(part)


def test_every_rule_has_a_rejected_example() -> None:
    files = (REPOSITORY / "deploy/crds").glob("*.yaml")
    messages = {rule["message"] for path in files for rule in rules(yaml.safe_load(path.read_text()))}
    assert len(messages) > 10
    assert messages - {case["says"] for case in REJECTED} == set()


@pytest.mark.parametrize("path", ["deploy/crds", "deploy/install.yaml"])
def test_plain_kubectl_apply_takes_the_generated_files(
    cluster: Cluster, operator: Operator, path: str
) -> None:
    cluster.kubectl("apply", "--dry-run=server", f"--filename={REPOSITORY / path}")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_accepted(cluster: Cluster, operator: Operator, path: Path) -> None:
    assert dry_run(cluster, path.read_text()) == (0, "")


def test_the_children_of_every_example_are_accepted(operator: Operator, namespace: Namespace) -> None:
    """Suspended and unwatched, so that no pod pulls an example's image or calls its servers."""
    idle = {"suspend": True, "scaling": None, "watcher": None}
    resources = [
        Resource(namespace, document["kind"], f"{path.stem}-{index}", document["spec"] | idle)
        for path in EXAMPLES
        for index, document in enumerate(yaml.safe_load_all(path.read_text()))
        if document["kind"] in VALID
    ]
    assert resources
    for resource in resources:
        resource.wait_for("Suspended")


def test_the_manifests_in_the_docs_are_accepted(cluster: Cluster, operator: Operator) -> None:
    """A block that has only a `spec` is laid over the shortest ProcX."""
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").rglob("*.md")]
    texts = [page.read_text() for page in pages if page.exists()]
    blocks = [block for text in texts for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)]
    whole = [block for block in blocks if "apiVersion: procx.dev" in block]
    parts = [yaml.safe_load(block)["spec"] for block in blocks if block.startswith("spec:")]
    assert whole and parts
    for text in whole + [yaml.safe_dump(manifest("ProcX", "doc", VALID["ProcX"] | part)) for part in parts]:
        assert dry_run(cluster, text) == (0, ""), text
