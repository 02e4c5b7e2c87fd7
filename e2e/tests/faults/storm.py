"""A seeded run of jobs and faults, and the checks that follow it."""

import os
import random
import time
from collections import Counter
from collections.abc import Callable, Collection

from tests.conformance.queue import Queue
from tests.faults import ledger
from tests.faults.fleet import Fleet, Starter, Usage

SEED = int(os.environ.get("E2E_SEED", "1"))
JOBS = int(os.environ.get("E2E_JOBS", "350"))
FAULTS = int(os.environ.get("E2E_FAULTS", "7"))

WORKERS = 3
SLOTS = 4
SECONDS_BETWEEN_FAULTS = 1.0


class Storm:
    """`send` must return only once the broker has the jobs. `runs` and `dead` read what became of them."""

    def __init__(
        self,
        queue: Queue,
        *,
        lease: int,
        restartable: bool,
        start: Starter,
        send: Callable[[list[str]], object],
        runs: Callable[[], Collection[ledger.Run]],
        dead: Callable[[], Collection[str]],
        failing: bool = True,
    ) -> None:
        self.accepted: list[str] = []
        self._random = random.Random(f"{SEED} {queue.name}")
        self._queue, self._lease, self._restartable, self._failing = queue, lease, restartable, failing
        self._send, self._runs, self._dead = send, runs, dead
        self._proxied = queue.server is not None and queue.proxyable
        self.fleet = Fleet(start, WORKERS if queue.promises().claims else 1, queue.server, self._proxied)
        # One worker lives through the whole run, so that a leak has time to show.
        self._survivor = self.fleet.workers[0] if len(self.fleet.workers) > 1 else None
        self._usage: list[Usage] = []

    def rage(self, jobs: int) -> None:
        bursts = self._queue.promises().sink
        if not bursts:
            # The test's own connection would not outlive a restart, so all jobs go in first, and
            # take long enough to last.
            slots = SLOTS * len(self.fleet.workers)
            self._add(jobs, round(2 * FAULTS * SECONDS_BETWEEN_FAULTS * slots / jobs, 3))
        burst = jobs // FAULTS if bursts else 0
        # Polite stops come first and alone, where no other fault can excuse a repeat.
        for _ in range(2):
            self._round("terminate", burst)
        time.sleep(ledger.EXPOSURE_SECONDS)
        for kind in self._plan():
            self._round(kind, burst)
        for worker in self.fleet.workers:
            worker.recover()

    def verify(self) -> None:
        poison = {job for job in self.accepted if job.startswith("poison")}
        self._await_progress(lambda: len(ledger.missing(self.accepted, self._runs(), poison)))
        self._await_progress(lambda: len(poison - set(self._dead())))
        runs, dead = self._runs(), self._dead()
        print(f"seed {SEED}: {len(self.accepted)} jobs, {len(runs)} runs, {len(dead)} dead letters,", end=" ")
        print(f"{len(ledger.repeats(runs))} repeats, {dict(Counter(f.kind for f in self.fleet.faults))}")
        found = ledger.violations(self.accepted, runs, dead, self.fleet.faults)
        assert not found, "\n".join([f"{len(found)} violations", *found[:10], *map(str, self.fleet.faults)])
        assert set(dead) == poison
        self.fleet.check_alive()
        self._verify_flat_usage()

    def _round(self, kind: str, jobs: int) -> None:
        if jobs:
            # A short backlog spreads the faults over all the jobs.
            self._await_progress(lambda: max(0, len(self.accepted) - len(self._runs()) - 2 * jobs))
            before = len(self._runs())
            self._add(jobs)
            self._await_progress(lambda: len(self._runs()) == before)
        else:
            self._await_progress(lambda: not self._runs())
        time.sleep(self._random.uniform(0, 0.05))
        self._strike(kind)
        time.sleep(self._random.uniform(0, SECONDS_BETWEEN_FAULTS))
        self.fleet.check_alive()
        if self._survivor:
            self._usage.append(self._survivor.usage())

    def _plan(self) -> list[str]:
        """Every kind of fault once, in random order, and then again."""
        kinds = ["kill", "terminate", "freeze"]
        kinds += ["stall", "cut"] if self._proxied else []
        kinds += ["broker-restart", "broker-crash"] if self._restartable else []
        return [kind for _ in range(FAULTS) for kind in self._random.sample(kinds, len(kinds))][:FAULTS]

    def _add(self, count: int, usual_seconds: float = 0) -> None:
        kinds = self._random.choices(
            ["plain", "flaky", "poison"], [95, 4, 1] if self._failing else [1, 0, 0], k=count
        )
        # Mostly instant, for the batching; a few slow, so that a fault finds something running.
        slow = set(self._random.sample(range(count), min(count // 6, 12)))
        jobs = []
        for index, kind in enumerate(kinds):
            seconds = 0.4 if index in slow and kind != "poison" else usual_seconds
            jobs.append(f"{kind}_{len(self.accepted) + index}_{seconds}")
        self._send(jobs)
        self.accepted += jobs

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

    def _verify_flat_usage(self) -> None:
        if not (survivor := self._survivor):
            return
        early = self._usage[: len(self._usage) // 2 + 1]
        memory = max(usage.memory_kib for usage in early)
        descriptors = max(usage.descriptors for usage in early)
        last = survivor.usage()
        print(f"most in the first half: {Usage(memory, descriptors)}; at the end: {last}")
        assert last.memory_kib <= memory + 4096
        # Each slot may keep a connection or a process that it had not needed before.
        assert last.descriptors <= descriptors + 3 * SLOTS
