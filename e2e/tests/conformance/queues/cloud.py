"""SQS on ministack, and Pub/Sub on Google's emulator."""

from pathlib import Path
from typing import Any

from tests.cloud.queues import PubsubQueue, SqsQueue
from tests.conformance.queue import Queue


class Sqs(Queue):
    name = "aws-sqs"
    fixture = "aws_server"
    lease = 3
    largest_payload = 1 << 20
    binary_payloads = empty_payloads = ordered = names_workers = False
    fifo = False

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.sqs = SqsQueue(server, fifo=self.fifo)

    def flags(self, port: int | None = None) -> list[object]:
        return [*self.sqs.flags, *["-aws-endpoint", f"http://{self.server.host}:{port}"] * bool(port)]

    def put(self, *payloads: bytes | str) -> None:
        self.sqs.put(*(one if isinstance(one, str) else one.decode() for one in payloads))

    def remaining(self) -> int:
        return self.sqs.size()


class SqsFifo(Sqs):
    """`put` gives each job a group of its own."""

    name = "aws-sqs-fifo"
    row = "aws-sqs (FIFO)"
    fifo = ordered = True
    delays = False


class GcpPubsub(Queue):
    name = "gcp-pubsub"
    fixture = "pubsub_server"
    lease = 3
    largest_payload = 9_000_000
    delays = ordered = counts_running = False

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.pubsub = PubsubQueue(server)

    def flags(self, port: int | None = None) -> list[object]:
        return [*self.pubsub.flags, *["-gcp-endpoint", f"http://{self.server.host}:{port}"] * bool(port)]

    def put(self, *payloads: bytes | str) -> None:
        encoded = (one.encode() if isinstance(one, str) else one for one in payloads)
        # A message needs data or an attribute.
        self.pubsub.put(*encoded, attributes={"from": "test"})
