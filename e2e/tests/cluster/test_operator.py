"""The operator's own life: election, restart, rights, upgrade and removal."""

import shutil
from pathlib import Path
from typing import Any

import pytest

from harness.cluster.client import Cluster, Namespace
from tests.cluster.broker import Broker
from tests.cluster.installation import CHART, Operator, image_values
from tests.cluster.resources import Resource, eventually, idle

pytestmark = pytest.mark.xdist_group("cluster-operator")


def identities(procx: Resource) -> dict[str, Any]:
    """What changes when a child or pod is replaced, or a child's spec is."""
    children = procx.children("deployments,services,scaledobjects,pods")
    return {each["metadata"]["uid"]: (each["metadata"].get("generation"), each["spec"]) for each in children}


def test_the_other_replica_takes_over_and_changes_no_child(operator: Operator, broker: Broker) -> None:
    procx = broker.procx(scaling={"minReplicas": 1, "maxReplicas": 3})
    broker.push("held")
    broker.wait_for("started", "held")
    eventually(lambda: procx.children("scaledobjects"), "the ScaledObject")
    before = identities(procx)

    leader = operator.leader()
    [standby] = set(operator.pods()) - {leader}
    assert (operator.metric("leader", leader), operator.metric("leader", standby)) == (1, 0)
    assert operator.metric("reconciles_total", standby) == 0
    operator.namespace.kubectl("delete", "pod", leader)
    assert operator.leader() != leader
    # Only a pass of the new leader can write this figure.
    broker.push("waits")
    eventually(lambda: procx.status["waiting"] == 1, "the new leader to report")
    assert operator.metric("reconciles_total") > 0
    assert identities(procx) == before

    broker.release("held")
    broker.wait_for("finished", "held", "waits")
    assert broker.ledger("started") == {"held": 1, "waits": 1}
    operator.namespace.kubectl("rollout", "status", f"deployment/{operator.name}", "--timeout=300s")


def may(client: Namespace, user: str, action: str) -> bool:
    answer = client.run("kubectl", "auth", "can-i", *action.split(), f"--as={user}").stdout.split()
    assert answer[0] in ("yes", "no"), answer
    return answer[0] == "yes"


def test_it_may_do_no_more_than_it_must(operator: Operator, namespace: Namespace) -> None:
    account = f"system:serviceaccount:{operator.namespace.name}:{operator.name}"
    assert may(namespace, account, "create deployments")
    for action in ["get secrets", "list secrets", "watch secrets", "get configmaps", "patch procxes"]:
        assert not may(namespace, account, action), action
    for action in ["create pods", "delete pods", "create pods --subresource=exec", "create leases"]:
        assert not may(namespace, account, action), action
    assert not may(operator.namespace, account, "get secrets")


def test_the_view_and_edit_roles_cover_the_resources(operator: Operator, namespace: Namespace) -> None:
    for role in ("view", "edit"):
        namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    for kind in ("procxes", "cronfeeds", "fanouts"):
        eventually(lambda: may(namespace, "view", f"list {kind}"), "the roles to be aggregated")  # noqa: B023
        eventually(lambda: may(namespace, "edit", f"create {kind}"), "the roles to be aggregated")  # noqa: B023
        assert not may(namespace, "view", f"create {kind}")
    assert may(namespace, "edit", "patch procxes --subresource=scale")
    assert not may(namespace, "edit", "patch procxes --subresource=status")


def test_an_upgrade_an_uninstall_and_a_release_for_one_namespace(
    broker: Broker, alone: None, operator: Operator, cluster: Cluster, tmp_path: Path
) -> None:
    namespace, procx = broker.namespace, broker.procx()
    newer = shutil.copytree(CHART, tmp_path / "chart")
    definition = newer / "files/procx.yaml"
    definition.write_text(definition.read_text().replace("Where jobs come from.", "As of the next release."))
    operator.namespace.helm("upgrade", operator.release, newer, "--reuse-values")
    assert "As of the next release." in cluster.kubectl("get", "crd/procxes.procx.dev", "--output=json")
    procx.wait_for("Running")
    before = identities(procx)

    operator.uninstall()
    broker.push("job")
    broker.wait_for("finished", "job")
    assert namespace.get("procx", "jobs") is not None

    narrow = Operator(namespace, "procx-narrow")
    values = {"watchNamespace": namespace.name, "replicas": 1, "crds": {"install": False}}
    with cluster.namespace() as elsewhere:
        unwatched = idle(elsewhere)
        narrow.install(image_values(cluster) | values | {"rbac": {"aggregate": False}})
        idle(namespace, "new").wait_for("ScaledToZero")
        assert identities(procx) == before
        assert (unwatched.status, unwatched.children("deployments")) == ({}, [])
        assert not cluster.items("clusterroles,clusterrolebindings", "app.kubernetes.io/name=procx-operator")
        assert "forbidden" not in narrow.report()
        narrow.uninstall()

        Operator.shared(cluster)
        unwatched.wait_for("ScaledToZero")
    assert "As of the next release." not in cluster.kubectl("get", "crd/procxes.procx.dev", "--output=json")
