"""A NATS JetStream stream of the user's, with a consumer that procx makes."""

from pathlib import Path
from typing import Any

from tests.conformance.queue import Queue


class NatsQueue(Queue):
    name = "nats"
    fixture = "nats_server"
    largest_payload = 1 << 20
    names_workers = False

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.nats = server.client()
        self.subject = f"{self.key}.jobs"
        self.nats.add_stream(name=self.key, subjects=[f"{self.key}.>"], retention="workqueue")

    def flags(self, port: int | None = None) -> list[object]:
        url = f"nats://{self.server.host}:{port or self.server.port}"
        return ["-driver", "nats", "-nats-url", url, "-nats-subject", self.subject]

    def put(self, *payloads: bytes | str) -> None:
        for payload in payloads:
            self.nats.publish(self.subject, payload.encode() if isinstance(payload, str) else payload)

    def remaining(self) -> int:
        return int(self.nats.stream_info(self.key).state.messages)

    def close(self) -> None:
        self.nats.delete_stream(self.key)
        self.nats.close()
