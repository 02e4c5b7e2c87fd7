"""Autoscaled resources on a cluster without KEDA, whose part the tests play."""

import json
from typing import Any

import pytest

from harness import wait_until
from harness.cluster.client import Cluster, Namespace
from harness.network import HOST
from harness.watcher import Scaler
from tests.cluster.broker import Broker
from tests.cluster.installation import KEDA_DEFINITION, Operator, define_scaled_objects
from tests.cluster.resources import NO_NODE, PATIENCE, Resource, eventually, idle

pytestmark = pytest.mark.xdist_group("cluster-scaling")

CRON = {
    "type": "cron",
    "metadata": {"timezone": "UTC", "start": "0 8 * * *", "end": "0 9 * * *", "desiredReplicas": "2"},
}


@pytest.fixture(autouse=True)
def without_keda(cluster: Cluster) -> None:
    if cluster.has_keda:
        pytest.skip("KEDA runs here, so the tests cannot play its part; test_keda.py covers this")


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


def test_from_zero_to_the_maximum_and_back(broker: Broker) -> None:
    namespace = broker.namespace
    procx = broker.procx(concurrency=2, maxAttempts=1, scaling={"maxReplicas": 2})
    with scaler(procx) as keda:
        assert (keda.target(), keda.demand(), procx.replicas) == (2, 0, 0)
        procx.wait_for("ScaledToZero")
        procx.wait_for("Scaling", "Autoscaling")
        pushes, jobs = keda.pushes(), [f"held{n}" for n in range(5)]
        broker.push(*jobs)
        wait_until(lambda: pushes.values, "a push", PATIENCE)
        keda.wait_for_demand(5)

        scale(procx, 2)
        procx.wait_for_status(waiting=1, running=4, dead=0, replicas=2, readyReplicas=2)
        procx.wait_for("AtMaxReplicas", "Autoscaling", saying="maxReplicas, 2")
        assert keda.demand() == 5
        row = namespace.kubectl("get", "procx", "--no-headers").split()
        assert row[:-1] == ["jobs", "redis-list", "1", "4", "0", "2", "True", "Running"]
        stat = namespace.kubectl("exec", "deployment/jobs-watcher", "--", "/procx", "stat")
        assert all(pod in stat for pod in procx.pods())

        broker.release(*jobs)
        broker.wait_for("finished", *jobs)
        keda.wait_for_demand(0)
        scale(procx, 0)
        procx.wait_for("ScaledToZero")
    assert broker.ledger("started") == dict.fromkeys(jobs, 1)
    assert all(pushes.values)

    procx.change(command=["false"])
    broker.push("doomed")
    scale(procx, 1)
    procx.wait_for_status(waiting=0, running=0, dead=1)
    assert "doomed" in namespace.kubectl("exec", "deployment/jobs-watcher", "--", "/procx", "dead", "list")


def test_replicas_are_handed_to_keda_and_back_without_a_dip(broker: Broker) -> None:
    procx = broker.procx(replicas=5, podTemplate=NO_NODE)
    procx.wait_for("Unschedulable")
    history, pods = procx.replica_history(), procx.pods().keys()
    procx.change(replicas=None, scaling={"maxReplicas": 20})
    scaled_object(procx)
    assert procx.pods().keys() == pods

    scale(procx, 7)
    for cooldown in range(60, 70):
        procx.change(scaling={"maxReplicas": 20, "cooldown": f"{cooldown}s"})
    eventually(lambda: scaled_object(procx)["spec"]["cooldownPeriod"] == 69, "the last edit")
    procx.change(timeout="1m")
    procx.wait_for("Unschedulable")
    assert "replicas" not in broker.namespace.get("procx", "jobs")["spec"]

    procx.change(suspend=True)
    procx.wait_for("Suspended")
    assert not procx.children("scaledobjects")
    procx.change(suspend=None, scaling={"minReplicas": 2, "maxReplicas": 20})
    scaled_object(procx)
    procx.change(scaling=None, replicas=3)
    eventually(lambda: len(procx.children("deployments,services,scaledobjects")) == 1, "the rest to go")
    eventually(lambda: history()[-1] == 3, "three replicas")
    assert history() == [5, 7, 0, 2, 3]


def test_every_scaling_setting_reaches_the_scaled_object(broker: Broker) -> None:
    """The API server refuses a field that the definition lacks, so with KEDA's own this checks names too."""
    behavior = {"scaleDown": {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 60}]}}
    extra = CRON | {"name": "morning", "metricType": "AverageValue", "authenticationRef": {"name": "none"}}
    scaling = {"minReplicas": 0, "maxReplicas": 9, "target": 50, "cooldown": "2m", "pollingInterval": "15s"}
    scaling |= {"fallback": {"replicas": 3}, "behavior": behavior, "extraTriggers": [extra]}
    address = f"jobs-watcher.{broker.namespace.name}.svc:9748"
    assert scaled_object(broker.procx(scaling=scaling))["spec"] == {
        "scaleTargetRef": {"name": "jobs"},
        "minReplicaCount": 0,
        "maxReplicaCount": 9,
        "pollingInterval": 15,
        "cooldownPeriod": 120,
        "initialCooldownPeriod": 120,
        "fallback": {"replicas": 3, "failureThreshold": 3, "behavior": "currentReplicasIfHigher"},
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
        "triggers": [
            {"type": "external-push", "metadata": {"scalerAddress": address, "target": "50"}},
            extra,
        ],
    }


def test_pub_sub_is_counted_by_keda_itself(operator: Operator, namespace: Namespace) -> None:
    source = {"gcpPubsub": {"projectId": "shop", "subscription": "jobs"}}
    scaling = {"maxReplicas": 2, "authenticationRef": {"name": "monitoring"}}
    procx = idle(namespace, source=source, replicas=None, scaling=scaling)
    [trigger] = scaled_object(procx)["spec"]["triggers"]
    assert (trigger["type"], trigger["authenticationRef"]) == ("gcp-pubsub", {"name": "monitoring"})
    assert trigger["metadata"]["subscriptionName"] == "projects/shop/subscriptions/jobs"
    assert not procx.children("deployments", "watcher")

    failed = {"type": "Ready", "status": "False", "reason": "ScaledObjectCheckFailed", "message": "a secret"}
    patch = json.dumps({"status": {"conditions": [failed]}})
    namespace.kubectl("patch", "scaledobject/jobs", "--subresource=status", "--type=merge", "--patch", patch)
    assert "a secret" not in procx.wait_for("KedaFailed", saying="ScaledObjectCheckFailed")["message"]


def test_the_longest_names_give_valid_and_distinct_children(operator: Operator, namespace: Namespace) -> None:
    fields = {
        "replicas": None,
        "scaling": {"maxReplicas": 2, "triggers": [CRON]},
        "watcher": {"enabled": True, "podTemplate": NO_NODE},
    }
    for procx in [idle(namespace, "n" * 62 + last, **fields) for last in "12"]:
        assert len("keda-hpa-" + scaled_object(procx)["metadata"]["name"]) <= 63
        assert len(procx.children("deployments,services")) == 4


def test_the_status_explains_why_nothing_scales(broker: Broker) -> None:
    scaling = {"maxReplicas": 2, "pollingInterval": "1s"}
    absent = {
        "redisList": {"key": "jobs", "password": {"secretKeyRef": {"name": "absent", "key": "password"}}}
    }
    stalls: dict[tuple[str, str], dict[str, Any]] = {
        ("WatcherUnreachable", "KEDA does not call"): {},
        ("WatcherDown", "selector"): {"watcher": {"podTemplate": NO_NODE}},
        ("SecretMissing", "absent"): {"source": absent},
        ("CountFailed", "127.0.0.1"): {"source": {"redisList": {"host": "127.0.0.1", "key": "jobs"}}},
    }
    made = {stall: broker.procx(stall[0].lower(), scaling=scaling, **rest) for stall, rest in stalls.items()}
    for (reason, saying), procx in made.items():
        procx.wait_for(reason, "Autoscaling", saying)
        assert procx.wait_for(reason)["status"] == "False"
        assert ("waiting" in procx.status) == (reason == "WatcherUnreachable"), "unknown is never zero"


def test_without_keda_it_runs_at_its_minimum_until_keda_comes(alone: None, namespace: Namespace) -> None:
    cluster = namespace.cluster
    cluster.kubectl("delete", f"--filename={KEDA_DEFINITION}")
    made = {}
    for least in (0, 2):
        scaling = {"minReplicas": least, "maxReplicas": 5, "triggers": [CRON]}
        made[max(least, 1)] = idle(
            namespace, f"min{least}", replicas=None, scaling=scaling, podTemplate=NO_NODE
        )
    for replicas, procx in made.items():
        assert procx.wait_for("KedaNotInstalled", "Autoscaling", f"stay at {replicas}")["status"] == "False"
        assert procx.replicas == replicas

    define_scaled_objects(cluster)
    for replicas, procx in made.items():
        procx.wait_for("Scaling", "Autoscaling")
        assert scaled_object(procx)["spec"]["triggers"] == [CRON]
        assert procx.replicas == replicas
