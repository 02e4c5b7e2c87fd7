"""Autoscaled resources on a cluster without KEDA, whose part the tests play."""

from typing import Any

import pytest

from harness import wait_until
from harness.cluster.client import Namespace
from tests.cluster.broker import Broker
from tests.cluster.installation import Operator, documented
from tests.cluster.keda import CRON, report_ready, scale, scaled_object, scaler
from tests.cluster.resources import NO_NODE, PATIENCE, eventually, idle

pytestmark = [pytest.mark.xdist_group("cluster-scaling"), pytest.mark.usefixtures("without_keda")]


def test_from_zero_to_the_maximum_and_back(broker: Broker) -> None:
    namespace = broker.namespace
    show_workers, show_dead = documented("autoscaling.md", "kubectl")
    procx = broker.procx(concurrency=2, maxAttempts=1, scaling={"maxReplicas": 2})
    with scaler(procx) as keda:
        assert (keda.target(), keda.demand(), procx.replicas) == (2, 0, 0)
        procx.wait_for("ScaledToZero")
        procx.wait_for("Scaling", "Autoscaling")
        lookup = ["exec", "redis", "--", "sh", "-c", f"nc jobs-workers.{namespace.name}.svc 9747 </dev/null"]
        eventually(lambda: namespace.kubectl(*lookup) == "", "the workers' name to resolve with no worker")
        pushes, jobs = keda.pushes(), [f"held{n}" for n in range(5)]
        broker.push(*jobs)
        wait_until(lambda: pushes.values, "a push", PATIENCE)
        keda.wait_for_demand(5)

        scale(procx, 2)
        procx.wait_for_status(waiting=1, running=4, dead=0, replicas=2, readyReplicas=2)
        procx.wait_for("AtMaxReplicas", "Autoscaling", saying="maxReplicas, 2")
        assert keda.demand() == 5
        table, description = (namespace.kubectl(*words) for words in documented("procx.md", "kubectl"))
        assert table.split()[9:-1] == ["jobs", "redis-list", "1", "4", "0", "2", "True", "Running"]
        assert "already at maxReplicas" in description
        stat = namespace.kubectl(*show_workers)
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
    assert "doomed" in namespace.kubectl(*show_dead)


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

    report_ready(procx, status="False", reason="ScaledObjectCheckFailed", message="a secret")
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
