"""What every row works with: servers, programs, a clock and the checks that jobs were done."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from harness import tools
from harness.servers.aws import Aws
from harness.servers.base import Server
from harness.servers.mongodb import Mongodb
from harness.servers.mysql import Mysql
from harness.servers.nats import Nats
from harness.servers.postgres import Postgres
from harness.servers.pubsub import Pubsub
from harness.servers.rabbitmq import Rabbitmq
from harness.servers.redis import Redis
from harness.worker import Process, Procx
from tests.conformance.queue import Queue, kinds

PROGRAMS = Path(__file__).with_name("programs")
PEERS = ["bullmq@6.9.0", "graphile-worker@0.17.3", "ioredis@6.2.0"]

# The tests' servers trade durability for speed. Here each is as durable as it is by default, and
# both sides of a row use the same one.
SERVERS: dict[str, Callable[[], Server]] = {
    "aws_server": Aws,
    "mongodb_server": Mongodb,
    "mysql_server": lambda: Mysql("innodb-flush-log-at-trx-commit=1"),
    "nats_server": Nats,
    "postgres_server": lambda: Postgres("fsync=on"),
    "pubsub_server": Pubsub,
    "rabbitmq_server": Rabbitmq,
    "redis_server": lambda: Redis("appendonly no"),
}

QUIET = ["-log-level", "warn"]
DRAIN = ["-drain", "-keep-going", *QUIET]
STREAM = ["-handler", "stream", "-pipeline", "2000", "node", PROGRAMS / "stream.js"]


@dataclass(frozen=True)
class Figure:
    """One measurement. `goal` bounds the ratio to the peer's, or else the value itself."""

    what: str
    value: float
    unit: str
    peer: str = ""
    peer_value: float = 0
    goal: float | None = None

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def score(self) -> float:
        return self.value / self.peer_value if self.peer else self.value

    @property
    def is_met(self) -> bool:
        return self.goal is None or (
            self.score >= self.goal if self.more_is_better else self.score <= self.goal
        )


@dataclass(frozen=True)
class Row:
    name: str
    #: The keys in SERVERS that it uses. No other server runs meanwhile.
    servers: tuple[str, ...]
    measure: Callable[["Stage"], Iterator[Figure]]
    #: Without a peer: the table and the line in it, where each figure's `what` is a column.
    place: tuple[str, str] | None = None


def payloads(count: int, size: int = 10) -> Iterator[str]:
    """Each begins with its number, in ten digits."""
    return (f"{number:010}".ljust(size, "x") for number in range(count))


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted}, found {found}")


def last_report(process: Process) -> Any:
    """What a Node program printed at its end."""
    return json.loads(process.stdout.splitlines()[-1])


def expect_tally(process: Process, count: int) -> Any:
    report = last_report(process)
    expect("runs and distinct jobs", (report["runs"], report["distinct"]), (count, count))
    return report


def expect_printed(process: Process, count: int) -> None:
    """For programs that print each job's number."""
    numbers = re.findall(r"\d{10}", process.stdout)
    expect("runs and distinct jobs", (len(numbers), len(set(numbers))), (count, count))


def succeeded(worker: Process) -> int:
    """From the totals of a drain."""
    return int(re.findall(r"(\d+) succeeded", worker.stderr)[-1])


def resident_mebibytes(process: Process) -> float:
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


class Stage:
    """One row's folder, queues and processes."""

    def __init__(self, folder: Path, servers: dict[str, Server], scale: float, cleanup: ExitStack) -> None:
        self.folder, self.servers, self.scale = folder, servers, scale
        self.procx = Procx(folder, folder)
        self._cleanup = cleanup

    def count(self, full: int) -> int:
        return max(int(full * self.scale), min(full, 10))

    def queue(self, name: str) -> Any:
        """An empty queue of a kind that the conformance suite knows."""
        kind = next(kind for kind in kinds() if kind.name == name)
        folder = self.folder / os.urandom(4).hex()
        folder.mkdir()
        queue = kind(self.servers.get(kind.fixture), folder)
        self._cleanup.callback(queue.close)
        return queue

    def timed(
        self,
        *command: object,
        env: dict[str, object] | None = None,
        stdin: Path | None = None,
        limit: float = 900,
    ) -> tuple[float, Process]:
        """Seconds from start to a successful exit. After `limit` seconds it is sent TERM."""
        with open(stdin or os.devnull, "rb") as file:
            start = time.perf_counter()
            process = self.procx.spawn(*command, env=env, stdin=file.fileno())
        # A wait with a timeout polls, which would blur short times.
        timer = threading.Timer(limit, process.signal, [signal.SIGTERM])
        timer.daemon = True
        timer.start()
        code = process.popen.wait()
        seconds = time.perf_counter() - start
        timer.cancel()
        if code != 0:
            raise AssertionError(f"{Path(process.command[0]).name} exited {code}: {process.stderr[-1500:]}")
        return seconds, process

    def run(self, command: str, queue: Queue, *args: object, **options: Any) -> tuple[float, Process]:
        """Times a command of procx on a queue. The worker itself is ""."""
        return self.timed(
            self.procx.path, *command.split(), *queue.flags(), *args, env=queue.env(), **options
        )

    def fill(self, queue: Queue, jobs: Iterator[str]) -> float | None:
        """Adds jobs, and gives the seconds that `procx send` took if the driver is a sink."""
        if not queue.promises().sink:
            while first := next(jobs, None):
                queue.put(first, *islice(jobs, min(10_000, (8 << 20) // len(first))))
            return None
        lines = self.folder / "lines"
        with lines.open("w") as file:
            file.writelines(f"{job}\n" for job in jobs)
        return self.run("send", queue, "-lines", stdin=lines)[0]

    def spawn_loop(self, at_once: int, count: int, *command: object) -> float:
        """Seconds that a bare loop takes to run the command that many times."""
        program = self.folder / "spawn"
        if not program.exists():
            subprocess.run(["cc", "-O2", "-pthread", "-o", program, PROGRAMS / "spawn.c"], check=True)
        return self.timed(program, at_once, count, *command)[0]

    def peer(self, system: str, action: str, **settings: object) -> Process:
        modules = tools.npm("bench-peers", *PEERS)
        command = ["node", PROGRAMS / "peers.js", system, action, json.dumps(settings)]
        return self.procx.spawn(*command, env={"NODE_PATH": modules})

    def finish(self, process: Process) -> Process:
        expect(f"the exit code of {process.command[2:4]} ({process.stderr[-1500:]})", process.wait(900), 0)
        return process
