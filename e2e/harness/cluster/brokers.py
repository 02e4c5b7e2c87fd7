"""Brokers that run as pods in a test's namespace.

Pods reach one at `host` and `port`, and find its `password` under that key in the Secret named `host`.
"""

from typing import Any

import pika
import redis

from harness.cluster.client import Namespace


class BrokerPod:
    host: str
    port: int
    password = "broker-secret"

    def __init__(self, namespace: Namespace, container: dict[str, Any]) -> None:
        metadata = {"name": self.host, "labels": {"broker": self.host}}
        container |= {
            "name": self.host,
            "image": namespace.cluster.image(self.host),
            "startupProbe": {"tcpSocket": {"port": self.port}, "periodSeconds": 1, "failureThreshold": 240},
        }
        pod = {"containers": [container], "enableServiceLinks": False, "terminationGracePeriodSeconds": 1}
        contents: dict[str, dict[str, Any]] = {
            "Secret": {"stringData": {"password": self.password}},
            "Service": {"spec": {"selector": metadata["labels"], "ports": [{"port": self.port}]}},
            "Pod": {"spec": pod},
        }
        namespace.apply(
            *(
                {"apiVersion": "v1", "kind": kind, "metadata": metadata} | rest
                for kind, rest in contents.items()
            )
        )
        namespace.kubectl("wait", "--for=condition=Ready", f"pod/{self.host}", "--timeout=240s")
        self._namespace = namespace

    def forward(self) -> int:
        """A new loopback port for each client, since kubectl drops a port when one connection resets."""
        return self._namespace.forward(f"pod/{self.host}", self.port)


class RedisPod(BrokerPod):
    host = "redis"
    port = 6379

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace, {"args": ["redis-server", "--requirepass", self.password, "--save", ""]})

    def client(self, **options: Any) -> Any:
        return redis.Redis("127.0.0.1", self.forward(), **{"password": self.password} | options)


class RabbitmqPod(BrokerPod):
    host = "rabbitmq"
    port = 5672
    user = "procx"

    def __init__(self, namespace: Namespace) -> None:
        settings = {"DEFAULT_USER": self.user, "DEFAULT_PASS": self.password, "NODENAME": "rabbit@localhost"}
        super().__init__(
            namespace, {"env": [{"name": f"RABBITMQ_{n}", "value": v} for n, v in settings.items()]}
        )
        self.url = f"amqp://{self.user}:{self.password}@{self.host}.{namespace.name}:{self.port}/%2f"

    def client(self) -> Any:
        url = f"amqp://{self.user}:{self.password}@127.0.0.1:{self.forward()}/%2f?heartbeat=0"
        return pika.BlockingConnection(pika.URLParameters(url))
