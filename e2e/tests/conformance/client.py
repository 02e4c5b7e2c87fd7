"""procx, pointed at one queue."""

import json
import subprocess
from typing import Any

from harness import wait_until
from harness.worker import Process, Procx
from tests.conformance.queue import Queue


class Client:
    def __init__(self, procx: Procx, queue: Queue, port: int | None = None) -> None:
        self._procx = procx
        self._queue = queue
        self._flags = queue.flags(port)
        self._env = queue.env(port)
        self._worker = [*self._flags, "-lease", f"{queue.lease}s", "-backoff", "200ms"]

    def run(self, *args: object, check: bool = True) -> subprocess.CompletedProcess[bytes]:
        """One job."""
        return self._procx.run(*self._worker, *args, env=self._env, check=check)

    def drain(self, *args: object, check: bool = True) -> subprocess.CompletedProcess[bytes]:
        return self.run("-drain", "-keep-going", *args, check=check)

    def daemon(self, *args: object) -> Process:
        return self._procx.start(*self._worker, "-daemon", "-keep-going", *args, env=self._env)

    def command(self, name: str, *args: object, input: bytes | str = b"") -> str:
        return self._procx.run(name, *self._flags, *args, env=self._env, input=input).stdout.decode()

    def stat(self, *args: object) -> dict[str, Any]:
        return dict(json.loads(self.command("stat", "-json", *args)))

    def dead(self, *args: object) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.command("dead", "list", "-json", *args).splitlines()]

    def expect_remaining(self, count: int) -> None:
        wait_until(lambda: self._queue.remaining() in (count, None), f"{count} jobs to remain")
