"""The operator's own life: election, restart and rights."""

import pytest

from harness.cluster.client import Namespace
from tests.cluster.broker import Broker
from tests.cluster.installation import Operator
from tests.cluster.resources import eventually

pytestmark = pytest.mark.xdist_group("cluster-operator")


def test_the_other_replica_takes_over_and_changes_no_child(operator: Operator, broker: Broker) -> None:
    procx = broker.procx(scaling={"minReplicas": 1, "maxReplicas": 3})
    broker.push("held")
    broker.wait_for("started", "held")
    eventually(lambda: procx.children("scaledobjects"), "the ScaledObject")
    before = procx.identities()

    def sole_leader() -> str:
        leader = operator.leader()
        [standby] = set(operator.pods()) - {leader}
        assert (operator.metric("leader", leader), operator.metric("leader", standby)) == (1, 0)
        assert operator.metric("reconciles_total", standby) == 0
        return leader

    leader = eventually(sole_leader, "one replica to lead and one to wait")
    operator.namespace.kubectl("delete", "pod", leader)
    assert operator.leader() != leader
    # Only a pass of the new leader can write this figure.
    broker.push("waits")
    eventually(lambda: procx.status["waiting"] == 1, "the new leader to report")
    assert operator.metric("reconciles_total") > 0
    assert procx.identities() == before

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
