"""No credential shows in a resource's status, an Event, a generated object or a pod's log."""

from typing import Any

import pytest

from harness.cluster.client import Namespace
from tests.canary import CANARY, assert_absent, urls
from tests.cluster.installation import Operator
from tests.cluster.resources import Resource

pytestmark = pytest.mark.xdist_group("cluster-shipping")

# In a pod's own network, where nothing listens.
NOWHERE = "127.0.0.1:1"
SECRET = {
    "password": CANARY,
    "malformed": urls("amqp", NOWHERE)[1],
    **{scheme: urls(scheme, NOWHERE)[0] for scheme in ("amqp", "mongodb", "mysql", "nats", "postgres")},
}


def secret(key: str) -> dict[str, Any]:
    return {"secretKeyRef": {"name": "canary", "key": key}}


UNREACHABLE = {
    "cassandra": {"hosts": NOWHERE, "user": "u", "password": secret("password"), "retrieveQuery": "SELECT"},
    "mongodb": {"url": secret("mongodb"), "database": "d", "collection": "c", "retrieveQuery": "{}"},
    "mysql": {"url": secret("mysql"), "queue": "q"},
    "nats": {"url": secret("nats"), "subject": "q"},
    "postgres": {"url": secret("postgres"), "queue": "q"},
    "rabbitmq": {"url": secret("amqp"), "queue": "q"},
    "redisList": {"host": NOWHERE, "password": secret("password"), "key": "q"},
}
MALFORMED = {
    "centauri": {"peerUrl": f"http://{NOWHERE}", "key": secret("password"), "token": secret("password")},
    "rabbitmq": {"url": secret("malformed"), "queue": "q"},
}


def test_credentials_stay_out_of_what_explains_a_failure(operator: Operator, namespace: Namespace) -> None:
    namespace.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "canary"}, "stringData": SECRET}
    )
    spec = {"image": namespace.cluster.image("procx"), "command": ["/procx"], "worker": {"inject": False}}
    resources = [
        (
            reason,
            Resource(namespace, "ProcX", f"{reason}-{block}".lower(), spec | {"source": {block: settings}}),
        )
        for reason, sources in [("BrokerUnreachable", UNREACHABLE), ("BadSettings", MALFORMED)]
        for block, settings in sources.items()
    ]
    explanations = [resource.wait_for(reason)["message"] for reason, resource in resources]

    objects = namespace.kubectl("get", "procx,all,events", "--output=yaml")
    logs = namespace.kubectl("logs", "--selector=procx.dev/role=worker", "--tail=-1", "--ignore-errors")
    own = operator.namespace.run("kubectl", "logs", operator.leader()).stdout
    assert "Connection refused" in objects and "Connection refused" in logs
    assert_absent("\n".join([*explanations, objects, logs, own]))
