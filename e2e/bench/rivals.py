"""The rows that have a peer or a goal."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench.stage import (
    DRAIN,
    QUIET,
    STREAM,
    Figure,
    Row,
    Stage,
    expect,
    expect_printed,
    expect_tally,
    payloads,
    resident_mebibytes,
    succeeded,
)
from harness import tools, wait_until
from harness.proxy import Proxy
from harness.worker import Process

POSTGRES = "postgres-managed"


def drain(stage: Stage, queue: Any, count: int, *args: object) -> tuple[float, Process]:
    """Jobs a second, counting the start and the exit of the worker and its handler."""
    seconds, worker = stage.run("", queue, *DRAIN, *args)
    expect("jobs done and left", (succeeded(worker), queue.remaining()), (count, 0))
    return count / seconds, worker


def peer_rate(stage: Stage, system: str, count: int, **settings: object) -> float:
    """Jobs a second, not counting the time that the peer takes to load."""
    report = expect_tally(stage.finish(stage.peer(system, "work", count=count, **settings)), count)
    expect("jobs left", report["left"], 0)
    return float(count / report["seconds"])


def exec_redis(stage: Stage) -> Iterator[Figure]:
    queue, count = stage.queue("redis-list"), stage.count(20_000)
    stage.fill(queue, payloads(count))
    rate, _ = drain(stage, queue, count, "-concurrency", 4, "/bin/true")
    bare = count / stage.spawn_loop(4, count, "/bin/true")
    yield Figure("exec, /bin/true, Redis", rate, "jobs/s", "a bare spawn loop", bare, 0.85)


def exec_rabbitmq(stage: Stage) -> Iterator[Figure]:
    queue, count = stage.queue("rabbitmq-classic"), stage.count(15_000)
    stage.fill(queue, payloads(count))
    rate, worker = drain(stage, queue, count, "-concurrency", 4, "-pass-work-as-stdin", "cat")
    expect_printed(worker, count)
    stage.fill(queue, payloads(count))
    consume = [*tools.system_program("amqp-consume", "amqp-tools"), "--url", queue.server.url]
    seconds, peer = stage.timed(*consume, "--queue", queue.key, "--count", count, "cat")
    expect_printed(peer, count)
    yield Figure("exec, cat, RabbitMQ", rate, "jobs/s", "amqp-consume", count / seconds, 2)


def stream_redis(stage: Stage) -> Iterator[Figure]:
    queue, count = stage.queue("redis-list"), stage.count(500_000)
    stage.fill(queue, payloads(count))
    rate, worker = drain(stage, queue, count, *STREAM)
    expect_tally(worker, count)
    rates, count = {}, stage.count(50_000)
    for concurrency in (16, 64, 128, 512):
        place = {"port": queue.server.port, "key": f"{queue.key}-{concurrency}"}
        stage.finish(stage.peer("bullmq", "fill", count=count, **place))
        rates[concurrency] = peer_rate(stage, "bullmq", count, concurrency=concurrency, **place)
    best = max(rates, key=rates.__getitem__)
    yield Figure("stream, Node, Redis", rate, "jobs/s", f"BullMQ at concurrency {best}", rates[best], 4)


def stream_postgres(stage: Stage) -> Iterator[Figure]:
    queue, count = stage.queue(POSTGRES), stage.count(200_000)
    url = postgres_url(queue)

    def analyze() -> None:
        with queue.server.client() as client:
            client.execute("VACUUM ANALYZE")

    stage.fill(queue, payloads(count))
    analyze()
    rate, worker = drain(stage, queue, count, *STREAM)
    expect_tally(worker, count)
    stage.finish(stage.peer("graphile-worker", "fill", count=count, url=url))
    analyze()
    peer = peer_rate(stage, "graphile-worker", count, url=url, concurrency=24, batching=True)
    yield Figure("stream, Node, PostgreSQL", rate, "jobs/s", "graphile-worker, batching", peer, 2)


def postgres_url(queue: Any) -> str:
    return str(queue.server.url())


def latency(stage: Stage, kind: str, broker: str, system: str, name: str) -> Iterator[Figure]:
    """One Node producer sends to both sides in turn, so that they meet the same machine."""
    queue, count = stage.queue(kind), stage.count(1200)
    place = {"key": queue.key, "count": count, "port": queue.server.port}
    if kind == POSTGRES:
        place["url"] = postgres_url(queue)

    def percentiles(worker: Process) -> list[float]:
        # The first jobs pay for connections and for compiling JavaScript.
        return statistics.quantiles(
            expect_tally(worker, count)["latencies"][count // 6 :], n=100, method="inclusive"
        )

    worker = stage.procx.start(*queue.flags(), "-daemon", *QUIET, *STREAM)
    peer = stage.peer(system, "work", concurrency=1, **place)
    for process in (worker, peer):
        process.wait_for_log("ready")
    time.sleep(1)
    stage.finish(stage.peer(f"procx-{kind.split('-')[0]},{system}", "trickle", **place))
    wait_until(lambda: queue.remaining() == 0)
    expect("the worker's exit code", worker.stop(), 0)
    ours, theirs = percentiles(worker), percentiles(stage.finish(peer))
    for label, index in [("median", 49), ("p99", 98)]:
        yield Figure(f"enqueue to start, {broker}, {label}", ours[index], "ms", name, theirs[index], 0.5)


def send_redis(stage: Stage) -> Iterator[Figure]:
    ours, theirs, count = stage.queue("redis-list"), stage.queue("redis-list"), stage.count(1_000_000)
    seconds = stage.fill(ours, payloads(count)) or 0
    commands = stage.folder / "commands"
    start = f"*3\r\n$5\r\nRPUSH\r\n${len(theirs.key)}\r\n{theirs.key}\r\n$10\r\n"
    commands.write_bytes("".join(f"{start}{job}\r\n" for job in payloads(count)).encode())
    server = ["-h", theirs.server.host, "-p", theirs.server.port]
    peer, _ = stage.timed(tools.conda("redis") / "redis-cli", *server, "--pipe", stdin=commands)
    expect("jobs sent", (ours.remaining(), theirs.remaining()), (count, count))
    yield Figure("send -lines, Redis", count / seconds, "jobs/s", "redis-cli --pipe", count / peer, 0.5)


def fanout_redis(stage: Stage) -> Iterator[Figure]:
    def prepare(count: int) -> tuple[Any, list[Any]]:
        source, *targets = (stage.queue("redis-list") for _ in range(4))
        stage.fill(source, payloads(count))
        return source, targets

    count, few = stage.count(1_000_000), stage.count(20_000)
    source, targets = prepare(count)
    seconds, _ = stage.run("fanout", source, "-drain", *(f"-to=redis-key={one.key}" for one in targets))
    expect("items", [one.remaining() for one in (source, *targets)], [0, count, count, count])
    source, targets = prepare(few)
    place = {"port": source.server.port, "key": source.key, "targets": [one.key for one in targets]}
    peer = peer_rate(stage, "fanout-loop", few, **place)
    expect("items", [one.remaining() for one in targets], [few] * 3)
    yield Figure("fanout to 3 lists, Redis", count / seconds, "jobs/s", "one item at a time", peer, 50)


def one_job(stage: Stage) -> Iterator[Figure]:
    """The sides take turns, so that they meet the same machine."""
    queue, turns, each = stage.queue("redis-list"), 5, stage.count(400)
    count, ours, bare = turns * each, 0.0, 0.0
    stage.fill(queue, payloads(count))
    for _ in range(turns):
        ours += stage.spawn_loop(1, each, stage.procx.path, *queue.flags(), *QUIET, "/bin/true")
        bare += stage.spawn_loop(1, each, "/bin/true")
    expect("jobs left", queue.remaining(), 0)
    yield Figure(
        "one job, start to exit, Redis", ours / count * 1000, "ms", "/bin/true", bare / count * 1000, 5
    )


def idle(stage: Stage) -> Iterator[Figure]:
    queue, seconds = stage.queue("redis-list"), max(30 * stage.scale, 1)
    queue.put("warm-up")
    worker = stage.procx.start(*queue.flags(), "-daemon", "/bin/true")
    wait_until(lambda: queue.remaining() == 0)
    process = Path(f"/proc/{worker.pid}")

    def busy_seconds() -> float:
        return sum(int(task.read_text().split()[0]) for task in process.glob("task/*/schedstat")) / 1e9

    before = busy_seconds()
    time.sleep(seconds)
    yield Figure("idle daemon, processor", (busy_seconds() - before) / seconds * 100, "% of a core", goal=0.5)
    yield Figure("idle daemon, resident memory", resident_mebibytes(worker), "MiB", goal=10)


def sqs_requests(stage: Stage) -> Iterator[Figure]:
    queue, count = stage.queue("aws-sqs"), stage.count(2000)
    stage.fill(queue, payloads(count))
    with Proxy(queue.server.port) as proxy:
        drain(stage, queue, count, *queue.flags(proxy.port), "-concurrency", 4, "/bin/true")
        yield Figure("exec, /bin/true, SQS stand-in", proxy.requests / count, "requests a job", goal=0.25)


REDIS = ("redis_server",)
ROWS = [
    Row("peers/exec-redis", REDIS, exec_redis),
    Row("peers/stream-redis", REDIS, stream_redis),
    Row(
        "peers/latency-redis",
        REDIS,
        partial(latency, kind="redis-list", broker="Redis", system="bullmq", name="BullMQ"),
    ),
    Row("peers/send-redis", REDIS, send_redis),
    Row("peers/fanout-redis", REDIS, fanout_redis),
    Row("peers/one-job", REDIS, one_job),
    Row("peers/idle", REDIS, idle),
    Row("peers/exec-rabbitmq", ("rabbitmq_server",), exec_rabbitmq),
    Row("peers/stream-postgres", ("postgres_server",), stream_postgres),
    Row(
        "peers/latency-postgres",
        ("postgres_server",),
        partial(
            latency, kind=POSTGRES, broker="PostgreSQL", system="graphile-worker", name="graphile-worker"
        ),
    ),
    Row("peers/sqs-requests", ("aws_server",), sqs_requests),
]
