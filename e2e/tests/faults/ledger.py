"""What happened in a fault test, and the proof that it kept the promises."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

# A job is exposed to a fault for longer than it runs: from its claim until the broker has stored
# its settlement. This allows for that on a machine that is short of CPU.
EXPOSURE_SECONDS = 2.0


@dataclass
class Run:
    """One attempt at a job. Its outcome is `ok`, `failed`, or None if it was cut short."""

    job: str
    worker: str | None
    began: float
    ended: float
    outcome: str | None = None


@dataclass
class Fault:
    """Something done to one worker, or with `worker` None to the broker and so to all."""

    kind: str
    worker: str | None
    began: float
    ended: float

    def touches(self, run: Run) -> bool:
        # Stopping a worker politely must never repeat a job.
        if self.kind == "terminate" or (self.worker and run.worker and self.worker != run.worker):
            return False
        return self.began - EXPOSURE_SECONDS <= run.ended and run.began <= self.ended + EXPOSURE_SECONDS


class Ledger:
    """A file to which each attempt appends `TIME WORKER RUN JOB EVENT` as it starts and as it ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()
        self._read = 0
        self._runs: dict[tuple[str, str, str], Run] = {}

    def runs(self) -> Collection[Run]:
        with self.path.open("rb") as file:
            file.seek(self._read)
            lines, newline, _unfinished = file.read().rpartition(b"\n")
        self._read += len(lines + newline)
        for line in lines.decode().splitlines():
            time, worker, run_id, job, event = line.split()
            run = self._runs.setdefault((worker, run_id, job), Run(job, worker, float(time), float(time)))
            if event != "began":
                run.ended, run.outcome = float(time), event
        return self._runs.values()


def missing(accepted: Iterable[str], runs: Iterable[Run], dead: Iterable[str]) -> set[str]:
    """The accepted jobs that neither succeeded nor are dead letters."""
    return set(accepted) - {run.job for run in runs if run.outcome == "ok"} - set(dead)


def repeats(runs: Iterable[Run]) -> list[tuple[Run, Run]]:
    """Consecutive runs of a job of which the second is no plain retry of the first."""
    by_job = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.began):
        by_job[run.job].append(run)
    return [
        (first, second)
        for attempts in by_job.values()
        for first, second in pairwise(attempts)
        if first.outcome != "failed" or second.began < first.ended
    ]


def violations(
    accepted: Collection[str],
    runs: Collection[Run],
    dead: Collection[str],
    faults: Collection[Fault],
    exposed_since: Mapping[str, float] | None = None,
) -> list[str]:
    """A repeat needs a fault that touched one of its two runs.

    Where a worker that never ran a job can repeat it, `exposed_since` says when each job was sent,
    and any fault from then until the repeat will do.
    """

    def is_explained(first: Run, second: Run) -> bool:
        spans = [first, second]
        if exposed_since and first.job in exposed_since:
            spans.append(Run(first.job, None, exposed_since[first.job], second.began))
        return any(fault.touches(span) for fault in faults for span in spans)

    found = [f"{job} was lost" for job in sorted(missing(accepted, runs, dead))]
    seen = {run.job for run in runs} | set(dead)
    found += [f"{job} was never sent" for job in sorted(seen - set(accepted))]
    found += [
        f"{first.job} ran again with no fault to explain it: {first}, then {second}"
        for first, second in repeats(runs)
        if not is_explained(first, second)
    ]
    return found
