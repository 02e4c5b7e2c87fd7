"""A Redis list with a worker's flags, for tests of handlers."""

import json
import uuid
from subprocess import CompletedProcess
from typing import Any

from harness.servers.redis import Redis
from harness.worker import Process, Procx


class Jobs:
    def __init__(self, procx: Procx, redis: Redis) -> None:
        self.procx = procx
        self.client = redis.client()
        self.key = uuid.uuid4().hex
        self.flags = ["-driver", "redis-list", "-redis-host", redis.host, "-redis-port", redis.port]
        self.flags += ["-redis-key", self.key]
        self.to_results = ["-result", f"redis-key={self.key}-results"]

    def push(self, *payloads: str | bytes) -> None:
        self.client.rpush(self.key, *payloads)

    def send(self, *args: object) -> None:
        self.procx.run("send", *self.flags, *args)

    def start(self, *args: object) -> Process:
        return self.procx.start(*self.flags, "-daemon", "-keep-going", "-backoff", "10ms", *args)

    def drain(self, *args: object) -> CompletedProcess[bytes]:
        return self.procx.run(*self.flags, "-drain", "-keep-going", "-backoff", "10ms", *args, check=False)

    def stat(self) -> Any:
        return json.loads(self.procx.run("stat", *self.flags, "-json").stdout)

    def dead(self) -> list[Any]:
        lines = self.procx.run("dead", "list", *self.flags, "-json").stdout.splitlines()
        return [json.loads(line) for line in lines]

    def results(self) -> list[bytes]:
        flags = [*self.flags, "-redis-key", f"{self.key}-results", "-drain", "-pass-work-as-stdin"]
        output = self.procx.run(*flags, "sh", "-c", "cat; printf '<end>'").stdout
        return output.split(b"<end>")[:-1]
