"""A channel on a stand-in for a Centauri peer."""

from harness.standins.centauri import recipient
from tests.conformance.queue import Queue


class Centauri(Queue):
    name = "centauri"
    fixture = "centauri_server"
    largest_payload = 4 << 20
    counts_running = names_workers = False

    def flags(self, port: int | None = None) -> list[object]:
        peer = f"http://{self.server.host}:{port or self.server.port}"
        return ["-driver", "centauri", "-centauri-peer-url", peer, "-centauri-channel", self.key]

    def env(self, port: int | None = None) -> dict[str, object]:
        return {"PROCX_CENTAURI_KEY": recipient().pem(), "PROCX_CENTAURI_TOKEN": self.server.token}

    def put(self, *payloads: bytes | str) -> None:
        for payload in payloads:
            self.server.send(self.key, payload.encode() if isinstance(payload, str) else payload)

    def remaining(self) -> int:
        return len(self.server.listed(recipient().id, self.key))

    def wrong_credentials(self) -> list[object]:
        return ["-centauri-token", "not-the-token"]
