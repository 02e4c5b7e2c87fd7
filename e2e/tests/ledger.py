"""Jobs that record what they do, so that a test can tell what ran, and when."""

from dataclasses import dataclass
from pathlib import Path

from harness import wait_until


@dataclass(frozen=True)
class Entry:
    payload: str
    attempt: int
    id: str
    pid: int


class Ledger:
    """Payloads must be single words. Jobs run in the test's folder, where the ledger is."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def job(self, work: str = ":") -> list[str]:
        """A command that records its start, does `work`, and records its end if that succeeds."""
        entry = '"$PROCX_PAYLOAD $PROCX_ATTEMPT $$ $PROCX_JOB_ID"'
        return ["sh", "-c", f"echo {entry} >>started; {{ {work}\n}} && echo {entry} >>finished"]

    def gated_job(self) -> list[str]:
        """A job that runs until `open_gate`."""
        return self.job("until [ -e gate ]; do sleep 0.1; done")

    def open_gate(self) -> None:
        (self._folder / "gate").touch()

    @property
    def started(self) -> list[Entry]:
        return self._read("started")

    @property
    def finished(self) -> list[Entry]:
        return self._read("finished")

    def attempts(self, payload: str) -> list[int]:
        return [entry.attempt for entry in self.started if entry.payload == payload]

    def done(self) -> list[str]:
        """The payloads of finished jobs, sorted, with repeats."""
        return sorted(entry.payload for entry in self.finished)

    def wait_for_starts(self, count: int) -> None:
        wait_until(lambda: len(self.started) >= count, f"{count} jobs to start", 90)

    def wait_for_ends(self, count: int) -> None:
        wait_until(lambda: len(self.finished) >= count, f"{count} jobs to finish", 90)

    def _read(self, name: str) -> list[Entry]:
        path = self._folder / name
        rows = [line.split(" ", 3) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
        return [Entry(payload, int(attempt), id, int(pid)) for payload, attempt, pid, id in rows]


def names(count: int) -> list[str]:
    """Distinct payloads in sorted order."""
    return [f"job-{number:05}" for number in range(count)]


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
