"""A FanOut, a sidecar, and all three resources in a row."""

import hashlib
import json

import pytest

from harness.cluster.brokers import RabbitmqPod
from tests.cluster.broker import JOB, Broker, job_variables, redis_list
from tests.cluster.examples import apply_example
from tests.cluster.resources import Resource, eventually

pytestmark = pytest.mark.xdist_group("cluster-pipeline")


def test_a_fan_out_keeps_the_order_through_a_length_limit_and_a_new_pod(broker: Broker) -> None:
    def copies(key: str) -> list[str]:
        return list(broker.redis.lrange(key, 0, -1))

    sent = [f"job{n}" for n in range(50)]
    broker.push(*sent, key="in")
    targets = [redis_list("all"), redis_list("limited") | {"maxLength": 10}]
    spec = {"source": redis_list("in"), "targets": targets, "scaling": {"minReplicas": 1, "maxReplicas": 3}}
    fan_out = Resource(broker.namespace, "FanOut", "copy", spec)
    fan_out.wait_for_status(driver="redis-list", waiting=40, readyReplicas=1)
    [scaled] = eventually(lambda: fan_out.children("scaledobjects"), "a ScaledObject")
    assert scaled["spec"]["scaleTargetRef"]["name"] == "copy-fanout"
    assert copies("all") == copies("limited") == sent[:10]
    [deployment] = fan_out.children("deployments", "worker")
    assert (deployment["spec"]["replicas"], deployment["spec"]["strategy"]) == (1, {"type": "Recreate"})

    fan_out.change(targets=[redis_list("all"), redis_list("limited")], scaling=None)
    eventually(lambda: not copies("in"), "the rest to be moved")
    assert copies("all") == copies("limited") == sent

    fan_out.change(targets=[redis_list("in")])
    fan_out.wait_for("BadSettings", saying="target 0 is the source itself")


def test_a_sidecar_pod_that_is_deleted_mid_request_loses_nothing(broker: Broker) -> None:
    namespace = broker.namespace
    apply_example(namespace, "sidecar", env=job_variables(WORK=JOB), lease="15s")
    broker.push("held1")
    drained = broker.pod_of("held1")
    namespace.kubectl("delete", "pod", drained, "--wait=false")
    eventually(lambda: "stopping" in namespace.kubectl("logs", drained, "--container=worker"), "the drain")
    broker.push("held2")
    killed = broker.pod_of("held2")
    assert killed != drained
    broker.release("held1")
    broker.wait_for("finished", "held1")
    eventually(lambda: namespace.get("pod", drained) is None, "the drained pod to go")

    # This one gets no time to finish.
    namespace.kubectl("delete", "pod", killed, "--grace-period=1")
    eventually(lambda: broker.pod_of("held2") != killed, "the job to return")
    broker.release("held2")
    broker.wait_for("finished", "held2")
    assert broker.ledger("started") == {"held1": 1, "held2": 2}
    assert broker.ledger("finished") == {"held1": 1, "held2": 1}


def test_a_tick_passes_through_the_example_pipeline_to_its_results(broker: Broker) -> None:
    namespace = broker.namespace
    url = RabbitmqPod(namespace).url
    namespace.kubectl("patch", "secret", "rabbitmq", "--patch", json.dumps({"stringData": {"url": url}}))
    feed, *pools = apply_example(namespace, "pipeline")
    feed.wait_for("Scheduled")
    # Sooner than the next minute.
    [cron_job] = feed.children("cronjobs")
    namespace.kubectl("create", "job", "now", f"--from=cronjob/{cron_job['metadata']['name']}")

    audited = eventually(lambda: broker.redis.lindex("audited", 0), "an audited message")
    assert json.loads(audited.removeprefix("seen: "))["envs"] == {"TEAM": "billing"}
    results = f"jupiter.*.{hashlib.sha256(b'report').hexdigest()}.result"
    key = eventually(lambda: broker.redis.keys(results), "a stored result")[0]
    assert broker.redis.get(key) == "report for billing\n" and 0 < broker.redis.ttl(key) <= 86_400
    for pool in pools:
        pool.wait_for("Running")
