"""Every durable driver, every handler and the fan-out, under random faults."""

import json
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import ClassVar

import pytest

from harness import free_port
from harness.servers.base import Server
from harness.servers.mongodb import Mongodb
from harness.servers.mysql import Mysql
from harness.servers.nats import Nats
from harness.servers.postgres import Postgres
from harness.servers.rabbitmq import Rabbitmq
from harness.servers.redis import Redis
from harness.worker import Procx
from tests.conformance.queue import Queue, kinds
from tests.conformance.queues.nats import NatsQueue
from tests.conformance.queues.rabbitmq import Quorum
from tests.faults.ledger import Run
from tests.faults.storm import CYCLES, JOBS, SLOTS, SOAK
from tests.faults.weather import Weather

pytestmark = pytest.mark.timeout(600 * CYCLES + JOBS // 10)

JOB = Path(__file__).with_name("job.sh")
APPLICATION = [sys.executable, "-I", "-S", Path(__file__).with_name("application.py")]


class PlainQuorum(Quorum):
    """With the conformance suite's delivery limit of 1, RabbitMQ itself drops a job that two faults hit."""

    arguments: ClassVar[dict[str, object]] = {"x-queue-type": "quorum"}


KINDS: dict[str, type[Queue]] = {kind.name: kind for kind in kinds()} | {Quorum.name: PlainQuorum}

# These keep their data on disk, so a test gets one of its own to restart.
RESTARTABLE: dict[str, type[Server]] = {
    f"{server.__name__.lower()}_server": server
    for server in (Mongodb, Mysql, Nats, Postgres, Rabbitmq, Redis)
}
SLOW_TO_RESTART = {"mongodb_server", "mysql_server", "rabbitmq_server"}
# Stand-ins that answer a few hundred requests a second.
SLOW_TO_ANSWER = {"aws_server", "cassandra_server", "centauri_server"}
# Each is a variant of a kind that the short run has.
ONLY_IN_SOAK = {
    "aws-dynamo",
    "aws-sqs-fifo",
    "mysql-keyed",
    "mysql-keyless",
    "pgbouncer-keyed",
    "pgbouncer-managed",
    "rabbitmq-classic",
}


def on(*names: str) -> pytest.MarkDecorator:
    # The emulator is slow to start, so its storm joins the process that has one.
    marks = {"gcp-pubsub": [pytest.mark.xdist_group("pubsub")]}
    parameters = [pytest.param(name, marks=marks.get(name, [])) for name in names]
    return pytest.mark.parametrize("weather", parameters, indirect=True)


@pytest.fixture
def weather(
    request: pytest.FixtureRequest, procx: Procx, record_property: Callable[[str, object], None]
) -> Iterator[Weather]:
    kind = KINDS[request.param]
    if kind.fixture in RESTARTABLE:
        restarts = ["broker-crash", *["broker-restart"] * (SOAK or kind.fixture not in SLOW_TO_RESTART)]
        with RESTARTABLE[kind.fixture]() as server:
            queue = kind(server, procx.folder)
            if isinstance(queue, NatsQueue):
                # Its client is of no more use, and cannot be closed cleanly after a restart.
                queue.nats.close()
            yield Weather(procx, queue, restarts, record_property)
    else:
        shared = request.getfixturevalue(kind.fixture) if kind.fixture else None
        with closing(kind(shared, procx.folder)) as queue:
            yield Weather(procx, queue, [], record_property)


@on(*(name for name, kind in KINDS.items() if kind.promises().durable and (SOAK or name not in ONLY_IN_SOAK)))
def test_exec(weather: Weather) -> None:
    slots = SLOTS if weather.queue.parallel else 1
    weather.storm(
        lambda name: ["-concurrency", slots, "-fatal-exit-codes", 3, JOB, name],
        jobs=min(JOBS, 600) if weather.queue.fixture in SLOW_TO_ANSWER or slots == 1 else JOBS,
    )


@on("redis-list", *["postgres-managed"] * SOAK)
def test_stream(weather: Weather) -> None:
    flags = ["-handler", "stream", "-concurrency", 2, "-pipeline", 4]
    weather.storm(lambda name: [*flags, *APPLICATION, "stream", name], jobs=5 * JOBS)


@on("redis-list")
def test_http(weather: Weather, procx: Procx) -> None:
    port = free_port()
    (procx.folder / "ledger").touch()
    procx.spawn(*APPLICATION, "http", port)
    flags = ["-handler", "http", "-concurrency", SLOTS]
    weather.storm(lambda name: [*flags, "-http-url", f"http://127.0.0.1:{port}/{name}"])


@on("redis-list")
def test_command(weather: Weather) -> None:
    # The worker's name reaches the command as the shell's $0.
    shell = ["sh", "-c", 'eval "$1"']
    weather.storm(
        lambda name: ["-handler", "command", "-concurrency", SLOTS, "-fatal-exit-codes", 3, *shell, name],
        wrap=lambda job: json.dumps({"command": f"exec '{JOB}' $0 {job}"}),
    )


@on("redis-list")
def test_fanout_across_drivers(weather: Weather, procx: Procx) -> None:
    copies: list[Run] = []
    last = b"0"

    def arrivals() -> list[Run]:
        """A stream's ids tell when each copy came, though not from which worker."""
        nonlocal last
        with weather.queue.server.client() as redis:
            for entry, fields in redis.xrange("copies", b"(" + last):
                came = int(entry.split(b"-")[0]) / 1000
                copies.append(Run(fields[b"payload"].decode(), None, came, came, "ok"))
                last = entry
        return copies

    targets: list[object] = ["-to", "driver=redis-stream,redis-key=copies"]
    targets += ["-to", "driver=sqlite,sqlite-path=copies.db,sqlite-queue=copies"]
    jobs = weather.storm(lambda _: targets, jobs=5 * JOBS, copies=arrivals)
    with closing(sqlite3.connect(procx.folder / "copies.db")) as database:
        stored = database.execute("SELECT CAST(payload AS TEXT) FROM procx_jobs")
        assert {payload for (payload,) in stored} == set(jobs)


@on("redis-list")
def test_fanout_within_redis_is_exact(weather: Weather) -> None:
    copies: list[Run] = []

    def read(key: str, start: int = 0) -> list[str]:
        with weather.queue.server.client(decode_responses=True) as redis:
            return list(redis.lrange(key, start, -1))

    def arrivals() -> list[Run]:
        copies.extend(Run(job, None, time.time(), time.time(), "ok") for job in read("left", len(copies)))
        return copies

    targets: list[object] = ["-to", "redis-key=left", "-to", "redis-key=right"]
    jobs = weather.storm(lambda _: targets, jobs=5 * JOBS, copies=arrivals)
    assert read("left") == read("right") == jobs
