"""A seeded run of jobs and faults, and the checks that follow it."""

import math
import os
import random
import time
from collections.abc import Callable, Collection

from tests.conformance.queue import Queue
from tests.faults import ledger
from tests.faults.fleet import Fleet, Starter, Usage

SOAK = bool(os.environ.get("E2E_SOAK"))
SEED = int(os.environ.get("E2E_SEED", "1"))
JOBS = int(os.environ.get("E2E_JOBS", 4400 if SOAK else 200))
#: How often each kind of fault strikes in a storm.
CYCLES = int(os.environ.get("E2E_CYCLES", 2 if SOAK else 1))

WORKERS = 3
SLOTS = 4
SECONDS_BETWEEN_FAULTS = 0.6
# These cannot refuse a late release from a worker that has lost its claim, and RabbitMQ moves a
# job by a copy and then an acknowledgement. So a fault can repeat a job that its worker only held.
UNFENCED = ("aws-sqs", "gcp-pubsub", "nats", "rabbitmq")


class Storm:
    """`send` must return only once the broker has the jobs. `runs` and `dead` read what became of them."""

    def __init__(
        self,
        queue: Queue,
        *,
        lease: int,
        broker_faults: list[str],
        start: Starter,
        send: Callable[[list[str]], object],
        runs: Callable[[], Collection[ledger.Run]],
        dead: Callable[[], Collection[str]],
        copying: bool,
    ) -> None:
        #: When each job was sent.
        self.accepted: dict[str, float] = {}
        self._poison: set[str] = set()
        self._random = random.Random(f"{SEED} {queue.name}")
        self._lease, self._copying = lease, copying
        self._send, self._runs, self._dead = send, runs, dead
        self._unfenced = queue.name.startswith(UNFENCED)
        proxied = queue.server is not None and queue.proxyable
        self._kinds = ["kill", "terminate", "freeze", *["stall", "cut"] * proxied, *broker_faults]
        self.fleet = Fleet(start, WORKERS if queue.promises().claims else 1, queue.server, proxied)
        # One worker lives through the whole run, so that a leak has time to show.
        self._survivor = self.fleet.workers[0] if len(self.fleet.workers) > 1 else None
        self._usage: list[Usage] = []

    def rage(self, jobs: int) -> None:
        polite = ["terminate"] * 2
        plan = [kind for _ in range(CYCLES) for kind in self._random.sample(self._kinds, len(self._kinds))]
        burst = math.ceil(jobs / len(polite + plan))
        # Polite stops come first and alone, where no other fault can excuse a repeat.
        for kind in polite:
            self._round(kind, burst)
        time.sleep(ledger.EXPOSURE_SECONDS)
        for kind in plan:
            self._round(kind, burst)
        for worker in self.fleet.workers:
            worker.recover()

    def await_jobs(self) -> None:
        self._await_progress(lambda: len(ledger.missing(self.accepted, self._runs(), self._poison)))
        self._await_progress(lambda: len(self._poison - set(self._dead())))

    def verify(self) -> dict[str, int]:
        """Checks the promises, and returns the storm's figures."""
        runs, dead, faults = self._runs(), self._dead(), self.fleet.faults
        found = ledger.violations(
            self.accepted, runs, dead, faults, self.accepted if self._unfenced else None
        )
        assert not found, "\n".join([f"seed {SEED}: {len(found)} violations", *found[:8], *map(str, faults)])
        assert set(dead) == self._poison
        self.fleet.check_alive()
        return {
            "jobs": len(self.accepted),
            "faults": len(faults),
            "dead": len(self._poison),
            "repeats": len(ledger.repeats(runs)),
            **self._verify_flat_usage(),
        }

    def _round(self, kind: str, jobs: int) -> None:
        # A short backlog spreads the faults over all the jobs.
        self._await_progress(lambda: max(0, len(self.accepted) - len(self._runs()) - 2 * jobs))
        before = len(self._runs())
        self._add(jobs)
        self._await_progress(lambda: len(self._runs()) == before)
        time.sleep(self._random.uniform(0, 0.05))
        self._strike(kind)
        time.sleep(self._random.uniform(0, SECONDS_BETWEEN_FAULTS))
        self.fleet.check_alive()
        if self._survivor:
            self._usage.append(self._survivor.usage())

    def _add(self, count: int) -> None:
        kinds = self._random.choices(
            ["plain", "flaky", "poison"], [1, 0, 0] if self._copying else [95, 4, 1], k=count
        )
        # Mostly instant, for the batching; a few slow, so that a fault finds something running.
        slow = set(self._random.sample(range(count), min(count // 3, SLOTS * len(self.fleet.workers))))
        jobs = []
        for index, kind in enumerate(kinds):
            seconds = 0.4 if index in slow and kind != "poison" else 0
            jobs.append(f"{kind}_{len(self.accepted) + index}_{seconds}")
        sent = time.time()
        self._send(jobs)
        self.accepted |= dict.fromkeys(jobs, sent)
        self._poison.update(job for job in jobs if job.startswith("poison"))

    def _strike(self, kind: str) -> None:
        if kind.startswith("broker"):
            return self.fleet.restart_broker(crash=kind == "broker-crash")
        fatal = kind in ("kill", "terminate")
        eligible = [worker for worker in self.fleet.workers if not (fatal and worker is self._survivor)]
        victim = self._random.choice(eligible)
        # Both sides of the lease matter: a claim that is kept, and one that is lost.
        seconds = self._random.uniform(0.2, 1.6) * self._lease
        victim.recover()
        if fatal:
            getattr(self.fleet, kind)(victim)
        elif kind == "freeze":
            self.fleet.freeze(victim, seconds)
        else:
            self.fleet.disconnect(kind, victim, seconds)

    def _await_progress(self, remaining: Callable[[], int]) -> None:
        """Waits for zero while the figure falls. What a standstill means is for the checks to say."""
        least, deadline = None, 0.0
        while left := remaining():
            if least is None or left < least:
                least, deadline = left, time.monotonic() + 60 + 2 * self._lease
            if time.monotonic() > deadline:
                return
            self.fleet.check_alive()
            time.sleep(0.02 + len(self.accepted) / 100_000)

    def _verify_flat_usage(self) -> dict[str, int]:
        """Compares the survivor's use at the end with its most in the first half of the storm."""
        if not self._survivor:
            return {}
        early, last = self._usage[: len(self._usage) // 2 + 1], self._survivor.usage()
        memory = max(usage.memory_kib for usage in early)
        descriptors = max(usage.descriptors for usage in early)
        # A fan-out takes a whole burst at once, and this one may get its first late.
        assert last.memory_kib <= memory + (8192 if self._copying else 4096), self._usage
        # Each slot may keep a connection or a process that it had not needed before.
        assert last.descriptors <= descriptors + 3 * SLOTS, self._usage
        return {
            "KiB early": memory,
            "KiB at end": last.memory_kib,
            "fds early": descriptors,
            "fds at end": last.descriptors,
        }
