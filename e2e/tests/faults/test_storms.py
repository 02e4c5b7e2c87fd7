"""Every durable driver, every handler and the fan-out, under random faults."""

import json
import re
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import free_port, wait_until
from harness.servers.base import Server
from harness.servers.mongodb import Mongodb
from harness.servers.mysql import Mysql
from harness.servers.nats import Nats
from harness.servers.postgres import Postgres
from harness.servers.rabbitmq import Rabbitmq
from harness.servers.redis import Redis
from harness.worker import Process, Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs
from tests.faults.ledger import Ledger, Run
from tests.faults.storm import FAULTS, JOBS, SLOTS, Storm

pytestmark = pytest.mark.timeout(400 + 30 * FAULTS + JOBS // 10)

JOB = Path(__file__).with_name("job.sh")
APPLICATION = [sys.executable, "-I", "-S", Path(__file__).with_name("application.py")]

# These keep their data on disk, so a test gets one of its own to restart.
RESTARTABLE: dict[str, type[Server]] = {
    f"{server.__name__.lower()}_server": server
    for server in (Mongodb, Mysql, Nats, Postgres, Rabbitmq, Redis)
}

on_redis = needs(lambda kind: kind.name == "redis-list")


@pytest.fixture
def queue(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Queue]:
    kind: type[Queue] = request.param
    if kind.fixture in RESTARTABLE:
        with RESTARTABLE[kind.fixture]() as server:
            yield kind(server, tmp_path)
    else:
        with closing(kind(request.getfixturevalue(kind.fixture) if kind.fixture else None, tmp_path)) as made:
            yield made


def weather(
    procx: Procx,
    queue: Queue,
    command: Callable[[str], list[object]],
    *,
    subcommand: str | None = None,
    wrap: Callable[[str], str] = str,
    runs: Callable[[], list[Run]] | None = None,
) -> list[str]:
    """Runs a storm on workers whose last arguments come from `command`, and returns its jobs."""
    client, promises = Client(procx, queue), queue.promises()
    # Long enough that a busy machine alone costs nobody a claim.
    lease = max(queue.lease, 4)
    store = (
        []
        if promises.dead_letters
        else ["-dead-letter", "driver=sqlite,sqlite-path=dead.db,sqlite-queue=dead"]
    )

    def start(name: str, port: int | None) -> Process:
        mode = [subcommand] if subcommand else ["-daemon", "-keep-going"]
        retries = ["-lease", f"{lease}s", "-backoff", "10ms", "-max-attempts", 10, *store]
        flags = [*mode, *queue.flags(port), *retries, "-worker-id", name, "-log-level", "warn"]
        return procx.start(*flags, *command(name), env=queue.env(port))

    def send(jobs: list[str]) -> None:
        if promises.sink:
            client.command("send", "-lines", input="\n".join(map(wrap, jobs)))
        else:
            queue.put(*jobs)

    def dead() -> list[str]:
        return [re.findall(r"[a-z]+_\d+_[\d.]+", letter["payload"])[0] for letter in client.dead(*store)]

    storm = Storm(
        queue,
        lease=lease,
        restartable=queue.fixture in RESTARTABLE,
        start=start,
        send=send,
        runs=runs or Ledger(procx.folder / "ledger").runs,
        dead=dead,
        failing=runs is None,
    )
    with closing(storm.fleet):
        storm.rage(JOBS)
        storm.verify()
        if promises.counts:
            states = ("waiting", "running", "delayed")
            wait_until(lambda: not any(map(client.stat().get, states)), "the queue to empty", 60 + lease)
    return storm.accepted


@needs(lambda kind: kind.promises().durable)
def test_exec(procx: Procx, queue: Queue) -> None:
    weather(procx, queue, lambda name: ["-concurrency", SLOTS, "-fatal-exit-codes", 3, JOB, name])


@needs(lambda kind: kind.name in ("redis-list", "postgres-managed"))
def test_stream(procx: Procx, queue: Queue) -> None:
    flags = ["-handler", "stream", "-concurrency", 2, "-pipeline", 4]
    weather(procx, queue, lambda name: [*flags, *APPLICATION, "stream", name])


@on_redis
def test_http(procx: Procx, queue: Queue) -> None:
    port = free_port()
    (procx.folder / "ledger").touch()
    procx.spawn(*APPLICATION, "http", port)
    flags = ["-handler", "http", "-concurrency", SLOTS]
    weather(procx, queue, lambda name: [*flags, "-http-url", f"http://127.0.0.1:{port}/{name}"])


@on_redis
def test_command(procx: Procx, queue: Queue) -> None:
    # The worker's name reaches the command as the shell's $0.
    shell = ["sh", "-c", 'eval "$1"']
    weather(
        procx,
        queue,
        lambda name: ["-handler", "command", "-concurrency", SLOTS, "-fatal-exit-codes", 3, *shell, name],
        wrap=lambda job: json.dumps({"command": f"exec '{JOB}' $0 {job}"}),
    )


@on_redis
def test_fanout(procx: Procx, queue: Queue) -> None:
    copies: list[Run] = []
    last = b"0"

    def arrivals() -> list[Run]:
        """A stream's ids tell when each copy came, though not from which worker."""
        nonlocal last
        with queue.server.client() as redis:
            for entry, fields in redis.xrange("copies", b"(" + last):
                time = int(entry.split(b"-")[0]) / 1000
                copies.append(Run(fields[b"payload"].decode(), None, time, time, "ok"))
                last = entry
        return copies

    targets: list[object] = ["-to", "driver=redis-stream,redis-key=copies"]
    targets += ["-to", "driver=sqlite,sqlite-path=copies.db,sqlite-queue=copies"]
    jobs = weather(procx, queue, lambda _: targets, subcommand="fanout", runs=arrivals)
    with closing(sqlite3.connect(procx.folder / "copies.db")) as database:
        assert {row[0] for row in database.execute("SELECT CAST(payload AS TEXT) FROM procx_jobs")} == set(
            jobs
        )
