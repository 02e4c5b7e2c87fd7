"""A storm on one queue: the workers' flags, and how jobs go in and dead letters come out."""

import re
from collections.abc import Callable, Collection
from contextlib import closing

from harness import wait_until
from harness.worker import Process, Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue
from tests.conformance.queues.cloud import SqsFifo
from tests.conformance.queues.sql import SqlServer
from tests.faults.ledger import Ledger, Run
from tests.faults.storm import JOBS, Storm

DEAD_LETTER_FILE = ["-dead-letter", "driver=sqlite,sqlite-path=dead.db,sqlite-queue=dead"]


class Weather:
    def __init__(
        self, procx: Procx, queue: Queue, broker_faults: list[str], record: Callable[[str, object], None]
    ) -> None:
        self.queue = queue
        self._procx, self._client = procx, Client(procx, queue)
        self._broker_faults, self._record = broker_faults, record
        # Long enough that a busy machine alone costs nobody a claim.
        self._lease = max(queue.lease, 4)
        self._store = [] if queue.promises().dead_letters else DEAD_LETTER_FILE

    def storm(
        self,
        arguments: Callable[[str], list[object]],
        *,
        jobs: int = JOBS,
        wrap: Callable[[str], str] = str,
        copies: Callable[[], Collection[Run]] | None = None,
    ) -> list[str]:
        """Runs a storm on workers whose last flags come from their name, and returns its jobs.

        With `copies` they are fan-outs, and that tells what has arrived.
        """

        def start(name: str, port: int | None) -> Process:
            mode = ["fanout"] if copies else ["-daemon", "-keep-going"]
            retries = ["-lease", f"{self._lease}s", "-backoff", "1ms", "-max-attempts", 10, *self._store]
            flags = [*mode, *self.queue.flags(port), *retries, "-worker-id", name, "-log-level", "warn"]
            return self._procx.start(*flags, *arguments(name), env=self.queue.env(port))

        storm = Storm(
            self.queue,
            lease=self._lease,
            broker_faults=self._broker_faults,
            start=start,
            send=lambda jobs: self._send([wrap(job) for job in jobs]),
            runs=copies or Ledger(self._procx.folder / "ledger").runs,
            dead=self._dead,
            copying=bool(copies),
        )
        with closing(storm.fleet):
            storm.rage(jobs)
            storm.await_jobs()
            if self.queue.promises().counts:
                wait_until(self._is_empty, "the queue to empty", 90)
            self._record("storm", storm.verify())
        return list(storm.accepted)

    def _send(self, payloads: list[str]) -> None:
        # `send` would put them all in one FIFO group, which runs a job at a time.
        if self.queue.promises().sink and not isinstance(self.queue, SqsFifo):
            self._client.command("send", "-lines", input="\n".join(payloads))
        elif isinstance(self.queue, SqlServer):
            # The test's own connection may have ended with a restart.
            self.queue.database = self.queue.server.client()
            self.queue.put(*payloads)
        else:
            self.queue.put(*payloads)

    def _dead(self) -> list[str]:
        letters = self._client.dead(*self._store)
        return [re.findall(r"[a-z]+_\d+_[\d.]+", letter["payload"])[0] for letter in letters]

    def _is_empty(self) -> bool:
        return not any(map(self._client.stat().get, ["waiting", "running", "delayed"]))
