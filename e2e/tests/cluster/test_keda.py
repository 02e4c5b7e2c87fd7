"""Autoscaling with the real KEDA, where the cluster has it."""

import time
from typing import Any

import pytest

from harness import wait_until
from harness.cluster.brokers import RabbitmqPod
from harness.cluster.client import Cluster
from tests.cluster.broker import KILLABLE, Broker, job_variables
from tests.cluster.resources import COST, NO_NODE, PATIENCE, eventually


@pytest.fixture(scope="module", autouse=True)
def with_keda(cluster: Cluster) -> None:
    # The one skip that CI allows: only kind brings KEDA's images.
    if not cluster.has_keda:
        pytest.skip("KEDA does not run in this cluster")


def brisk(**fields: Any) -> dict[str, Any]:
    behavior = {"scaleDown": {"stabilizationWindowSeconds": 0}}
    return {"maxReplicas": 20, "cooldown": "10s", "pollingInterval": "2s", "behavior": behavior} | fields


@pytest.mark.xdist_group("keda-long-jobs")
def test_zero_to_four_to_zero_runs_each_long_job_once(broker: Broker) -> None:
    procx = broker.procx(scaling=brisk(maxReplicas=4), env=job_variables(PAUSE=60))
    procx.wait_for("ScaledToZero")
    history = procx.replica_history()
    jobs = [f"job{n}" for n in range(6)]
    broker.push(*jobs)
    procx.wait_for("AtMaxReplicas", "Autoscaling")
    broker.wait_for("finished", *jobs)
    procx.wait_for("ScaledToZero")
    eventually(lambda: not procx.children("pods", "worker"), "the last pod to go")
    assert broker.ledger("started") == broker.ledger("finished") == dict.fromkeys(jobs, 1)
    print("replicas:", history())
    assert (history()[0], max(history()), history()[-1], history().count(0)) == (0, 4, 0, 2)


@pytest.mark.xdist_group("keda-demand")
def test_replicas_follow_demand_and_the_busy_pod_is_the_last(broker: Broker) -> None:
    procx = broker.procx(scaling=brisk(), lease="15s", podTemplate=KILLABLE)
    jobs = [f"held{n}" for n in range(4)]
    for wave in (jobs[:2], jobs[2:]):
        broker.push(*wave)
        broker.wait_for("started", *wave)
    assert procx.replicas == 4

    last, busy = jobs[1], broker.pod_of(jobs[1])
    eventually(lambda: procx.pods()[busy]["metadata"]["annotations"][COST] == "1000", "the busy pod's cost")
    # KEDA is held back until the costs are current, since they trail the jobs by a poll.
    procx.change(scaling=brisk(minReplicas=4))
    procx.wait_for("Scaling", "Autoscaling", "4 to 20")
    broker.release(*set(jobs) - {last})
    eventually(lambda: str(procx.pods()).count(f"'{COST}': '1000'") == 1, "the other pods to be idle")
    procx.change(scaling=brisk())
    eventually(lambda: list(procx.pods()) == [busy], "the pool to shrink to the busy pod")

    broker.kill_worker(busy)
    eventually(lambda: broker.ledger("started")[last] == 2, "the orphan to be taken up")
    broker.release(last)
    procx.wait_for("ScaledToZero")
    assert broker.ledger("finished") == dict.fromkeys(jobs, 1)


@pytest.mark.xdist_group("keda-hand-over")
def test_a_hand_over_pods_that_never_start_and_a_failed_count_move_no_replica(broker: Broker) -> None:
    broker.push("a", "b", "c")
    procx = broker.procx(replicas=3, podTemplate=NO_NODE)
    procx.wait_for_replicas(3)
    history = procx.replica_history()
    procx.change(replicas=None, scaling=brisk())
    procx.wait_for("Scaling", "Autoscaling")

    def scaler_is_active() -> str:
        conditions = procx.children("horizontalpodautoscalers")[0]["status"]["conditions"]
        return str({each["type"]: each["status"] for each in conditions}["ScalingActive"])

    eventually(lambda: scaler_is_active() == "True", "the autoscaler to have the count")
    time.sleep(20)
    broker.namespace.kubectl("delete", "pod", "redis")
    procx.wait_for("CountFailed", "Autoscaling")
    eventually(lambda: scaler_is_active() == "False", "the autoscaler to lack the count")
    time.sleep(20)
    assert history() == [3]

    procx.change(scaling=brisk(fallback={"replicas": 5, "failureThreshold": 1}))
    procx.wait_for_replicas(5)


@pytest.mark.xdist_group("keda-triggers")
def test_a_second_trigger_and_a_trickle_of_jobs_each_hold_a_pod(broker: Broker) -> None:
    always = {"timezone": "UTC", "start": "0 0 1 1 *", "end": "59 23 31 12 *", "desiredReplicas": "1"}
    triggered = broker.procx("empty", scaling=brisk(extraTriggers=[{"type": "cron", "metadata": always}]))
    trickled = broker.procx(scaling=brisk(maxReplicas=1))
    triggered.wait_for("Running")
    broker.push("first")
    broker.wait_for("started", "first")
    histories = [triggered.replica_history(), trickled.replica_history()]
    for second in range(30):
        broker.push(f"job{second}")
        time.sleep(1)
    assert [history() for history in histories] == [[1], [1]]
    trickled.wait_for("ScaledToZero")

    triggered.change(suspend=True)
    triggered.wait_for("Suspended")
    eventually(lambda: not triggered.children("scaledobjects,horizontalpodautoscalers"), "KEDA to let go")
    assert triggered.replicas == 0


@pytest.mark.xdist_group("keda-long-jobs")
def test_a_job_that_rabbitmq_does_not_show_holds_its_pod(broker: Broker) -> None:
    rabbitmq = RabbitmqPod(broker.namespace)
    broker.namespace.kubectl("create", "secret", "generic", "amqp", f"--from-literal=url={rabbitmq.url}")
    source = {"rabbitmq": {"url": {"secretKeyRef": {"name": "amqp", "key": "url"}}, "queue": "jobs"}}
    procx = broker.procx(source=source, scaling=brisk(), env=job_variables(PAUSE=60))
    procx.wait_for("ScaledToZero")
    procx.wait_for_status(waiting=0, running=0)
    history = procx.replica_history()
    broker.namespace.kubectl("exec", "deployment/jobs-watcher", "--", "/procx", "send", "job")
    broker.wait_for("started", "job")
    wait_until(lambda: broker.ledger("finished") or history() != [0, 1], "the job to end", PATIENCE)
    assert history() == [0, 1]
    procx.wait_for("ScaledToZero")
    assert broker.ledger("started") == broker.ledger("finished") == {"job": 1}
