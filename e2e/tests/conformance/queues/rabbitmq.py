"""RabbitMQ's classic and quorum queues."""

from pathlib import Path
from typing import Any, ClassVar

import pika

from tests.conformance.queue import Queue


class RabbitmqQueue(Queue):
    row = "rabbitmq"
    fixture = "rabbitmq_server"
    # Heartbeats go every third of a lease, and in whole seconds.
    lease = 9
    largest_payload = 16 << 20
    counts_running = False
    names_workers = False
    arguments: ClassVar[dict[str, object]] = {}

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.connection = server.client()
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()
        self.channel.queue_declare(self.key, durable=True, arguments=self.arguments)

    def flags(self, port: int | None = None) -> list[object]:
        url = self.server.url.replace(f":{self.server.port}/", f":{port or self.server.port}/")
        return ["-driver", "rabbitmq", "-rabbitmq-url", url, "-rabbitmq-queue", self.key]

    def put(self, *payloads: bytes | str) -> None:
        for payload in payloads:
            self.channel.basic_publish("", self.key, payload, pika.BasicProperties(delivery_mode=2))

    def remaining(self) -> int:
        """AMQP does not count what is unacknowledged."""
        return int(self.channel.queue_declare(self.key, passive=True).method.message_count)

    def wrong_credentials(self) -> list[object]:
        return ["-rabbitmq-url", f"amqp://procx:not-the-password@{self.server.address}"]

    def close(self) -> None:
        channel = self.connection.channel()
        for suffix in ["", ".procx.dead", *(f".procx.delay.{1 << rung}s" for rung in range(3))]:
            channel.queue_delete(self.key + suffix)
        self.connection.close()


class Classic(RabbitmqQueue):
    name = "rabbitmq-classic"


class Quorum(RabbitmqQueue):
    name = "rabbitmq-quorum"
    # A limit this low shows that no retry, release or crash counts towards it twice.
    arguments: ClassVar[dict[str, object]] = {"x-queue-type": "quorum", "x-delivery-limit": 1}
