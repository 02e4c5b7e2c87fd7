"""A Redis list in the cluster, and workers that keep a ledger of its jobs."""

import json
from collections import Counter
from typing import Any

from harness import wait_until
from harness.cluster.brokers import RedisPod
from harness.cluster.client import Namespace
from tests.cluster.resources import PATIENCE, Resource

PASSWORD = {"secretKeyRef": {"name": "redis", "key": "password"}}
# Nothing inside a container can signal its first process, unless that is the pod's.
KILLABLE = {"spec": {"shareProcessNamespace": True}}

# A job whose payload begins with "held" runs until the test lets it go.
JOB = r"""
redis() { printf 'AUTH %s\r\n%s\r\n' "$PASSWORD" "$*" | nc redis 6379; }
redis HSET pods "$PROCX_PAYLOAD" "$HOSTNAME" >/dev/null
redis RPUSH started "$PROCX_PAYLOAD" >/dev/null
case $PROCX_PAYLOAD in
  held*) until redis SISMEMBER released "$PROCX_PAYLOAD" | grep -q '^:1'; do sleep 1; done ;;
  *) sleep "${PAUSE:-0}" ;;
esac
redis RPUSH finished "$PROCX_PAYLOAD$VERSION" | grep -q '^:'
"""


def redis_list(key: str) -> dict[str, Any]:
    return {"redisList": {"host": "redis", "key": key, "password": PASSWORD}}


def job_variables(**variables: object) -> list[dict[str, Any]]:
    plain = [{"name": name, "value": str(value)} for name, value in variables.items()]
    return [{"name": "PASSWORD", "valueFrom": PASSWORD}, *plain]


class Broker:
    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.server = RedisPod(namespace)
        self.redis = self.server.client(decode_responses=True, socket_timeout=60)

    def procx(self, name: str = "jobs", **fields: Any) -> Resource:
        """Applies a ProcX that works on the list of the same name."""
        spec = {
            "image": self.namespace.cluster.image("busybox"),
            "command": ["sh", "-c", JOB],
            "env": job_variables(),
            "source": redis_list(name),
        }
        return Resource(self.namespace, "ProcX", name, spec | fields)

    def push(self, *payloads: str, key: str = "jobs") -> None:
        self.redis.rpush(key, *payloads)

    def release(self, *payloads: str) -> None:
        self.redis.sadd("released", *payloads)

    def ledger(self, page: str) -> Counter[str]:
        """How often each job has `started`, or `finished`."""
        return Counter(self.redis.lrange(page, 0, -1))

    def wait_for(self, page: str, *payloads: str) -> None:
        __tracebackhide__ = True
        wanted = set(payloads)
        wait_until(lambda: wanted <= self.ledger(page).keys(), f"{payloads[:5]} to have {page}", PATIENCE)

    def pod_of(self, payload: str) -> str:
        self.wait_for("started", payload)
        return str(self.redis.hget("pods", payload))

    def status_of(self, pod: str) -> Any:
        path = f"/api/v1/namespaces/{self.namespace.name}/pods/{pod}:9747/proxy/status"
        return json.loads(self.namespace.kubectl("get", "--raw", path))

    def kill_worker(self, pod: str) -> None:
        """Ends a pod that has `KILLABLE` with no chance to drain, which a forced deletion alone leaves."""
        [procx] = self.namespace.kubectl("exec", pod, "--container=worker", "--", "pidof", "procx").split()
        self.namespace.kubectl("exec", pod, "--container=worker", "--", "kill", "-STOP", procx)
        self.namespace.kubectl("delete", "pod", pod, "--force", "--grace-period=0", "--wait=false")

    def report(self) -> str:
        statuses = "jsonpath={range .items[*]}{.metadata.name}: {.status}{'\\n'}{end}"
        return self.namespace.run("kubectl", "get", "procx,cronfeed,fanout", "--output", statuses).stdout
