"""The rows without a peer: every kind of queue that the conformance suite knows, in every role."""

import csv
import io
import json
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from bench.rivals import POSTGRES
from bench.stage import (
    DRAIN,
    PROGRAMS,
    SERVERS,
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
from harness import free_port, wait_until
from tests.conformance.queue import Queue, kinds

#: A payload's bytes, and how many jobs a row has.
SIZES = {"10B": (10, 3000), "1MiB": (1 << 20, 40)}
#: A drain is stopped after this long, and its rate is that of the jobs done until then.
DRAIN_SECONDS = 3
ONE_JOB_RUNS = 9
#: A deep backlog on these would time the stand-in.
STAND_INS = ("aws_server", "pubsub_server")
ROUTES = [("redis-list", "rabbitmq-classic"), ("rabbitmq-classic", "redis-list"), ("nats", POSTGRES)]


def jobs_of(stage: Stage, size: str, *queues: Queue) -> tuple[int, int]:
    """The count and the length. Where 1 MiB is the limit, headers need some of it."""
    length, count = SIZES[size]
    return stage.count(count), min(length, *(queue.largest_payload - 4096 for queue in queues))


def work(stage: Stage, queue: Queue, handler: str, count: int, limit: float = DRAIN_SECONDS) -> Figure:
    flags: list[object] = ["-concurrency", 4, "-handler", handler]
    application = None
    if handler == "stream":
        flags = STREAM
    elif handler == "exec":
        flags += ["-pass-work-as-stdin", "head", "-c", 10]
    elif handler == "http":
        port = free_port()
        application = stage.procx.spawn("node", PROGRAMS / "http.js", port)
        application.wait_for_log("ready")
        flags += ["-http-url", f"http://127.0.0.1:{port}/"]
    seconds, worker = stage.run("", queue, *DRAIN, *flags, limit=limit)
    done = succeeded(worker)
    if seconds < limit:
        expect("jobs done", done, count)
    expect("jobs left", queue.remaining() or count - done, count - done)
    if application:
        application.stop()
    (expect_tally if handler in ("stream", "http") else expect_printed)(application or worker, done)
    return Figure(handler, done / seconds, "jobs/s")


def handle(stage: Stage, kind: str, handler: str, size: str) -> Iterator[Figure]:
    queue = stage.queue(kind)
    count, length = jobs_of(stage, size, queue)
    jobs = payloads(count, length)
    if handler == "command":
        jobs = (json.dumps({"command": f"echo {job[:10]}", "padding": job[64:]}) for job in jobs)
    stage.fill(queue, jobs)
    yield work(stage, queue, handler, count)


def send(stage: Stage, kind: str, size: str) -> Iterator[Figure]:
    queue = stage.queue(kind)
    count, length = jobs_of(stage, size, queue)
    seconds = stage.fill(queue, payloads(count, length)) or 0
    if queue.remaining() != count:
        work(stage, queue, "stream", count, limit=900)
    yield Figure("send", count / seconds, "jobs/s")


def backlog(stage: Stage, kind: str, depth: int) -> Iterator[Figure]:
    queue, count = stage.queue(kind), stage.count(depth)
    if seconds := stage.fill(queue, payloads(count)):
        yield Figure(f"send {depth:,}", count / seconds, "jobs/s")
    if queue.promises().counts:
        yield Figure(f"stat {depth:,}, ms", stage.run("stat", queue, "-json")[0] * 1000, "ms")
    runs = [stage.run("", queue, "-pass-work-as-stdin", "cat") for _ in range(ONE_JOB_RUNS)]
    expect("distinct jobs", len({worker.stdout for _, worker in runs} - {""}), len(runs))
    yield Figure(f"one job {depth:,}, ms", statistics.median(seconds for seconds, _ in runs) * 1000, "ms")
    yield replace(work(stage, queue, "stream", count - len(runs)), what=f"stream {depth:,}")


def idle(stage: Stage, kind: str) -> Iterator[Figure]:
    queue = stage.queue(kind)
    stage.fill(queue, payloads(1))
    worker = stage.procx.start(*queue.flags(), "-daemon", "true", env=queue.env())
    wait_until(lambda: "outcome=succeeded" in worker.stderr, "a job")
    time.sleep(2)
    yield Figure("MiB", resident_mebibytes(worker), "MiB")


def replay(stage: Stage, kind: str, size: str) -> Iterator[Figure]:
    queue = stage.queue(kind)
    count, length = jobs_of(stage, size, queue)
    # None of these is base64, so each becomes a dead letter without running.
    stage.fill(queue, (f"{job}!" for job in payloads(count, length)))
    stage.procx.run(*queue.flags(), *DRAIN, "-codec", "base64", "/bin/true", env=queue.env(), check=False)
    expect("dead letters", json.loads(stage.run("stat", queue, "-json")[1].stdout)["dead"], count)
    seconds, _ = stage.run("dead replay", queue)
    work(stage, queue, "stream", count, limit=900)
    yield Figure("dead replay", count / seconds, "jobs/s")


def fan_out(stage: Stage, route: tuple[str, str], size: str) -> Iterator[Figure]:
    source, target = map(stage.queue, route)
    count, length = jobs_of(stage, size, source, target)
    count *= 10 if size == "10B" else 1
    stage.fill(source, payloads(count, length))
    flags, endpoint = target.flags(), io.StringIO()
    pairs = zip(flags[::2], flags[1::2], strict=True)
    csv.writer(endpoint, lineterminator="").writerow(f"{name[1:]}={value}" for name, value in pairs)
    seconds, _ = stage.run("fanout", source, "-drain", "-to", endpoint.getvalue())
    expect("jobs left", source.remaining(), 0)
    work(stage, target, "stream", count, limit=900)
    yield Figure(size, count / seconds, "jobs/s")


def rows() -> Iterator[Row]:
    known = {kind.name: kind for kind in kinds() if kind.stores and kind.fixture in ("", *SERVERS)}
    for name, kind in sorted(known.items(), key=lambda item: item[1].fixture):
        servers, promises = (kind.fixture,) if kind.fixture else (), kind.promises()
        roles: dict[str, Callable[..., Iterator[Figure]]] = {
            handler: partial(handle, handler=handler) for handler in ("exec", "stream", "http", "command")
        }
        roles |= {"send": send} if promises.sink else {}
        roles |= {"replay": replay} if promises.dead_letters else {}
        for size in SIZES if kind.largest_payload >= 1 << 20 else ["10B"]:
            for role, measure in roles.items():
                place = (f"Jobs a second, {size}", name)
                yield Row(f"{role}/{name}/{size}", servers, partial(measure, kind=name, size=size), place)
        yield Row(f"idle/{name}", servers, partial(idle, kind=name), ("An idle daemon", name))
        for depth in [1000] if kind.fixture in STAND_INS else [1000, 1_000_000]:
            measure = partial(backlog, kind=name, depth=depth)
            yield Row(f"backlog/{name}/{depth}", servers, measure, ("Jobs a second, by backlog", name))
    for route in ROUTES:
        brokers = tuple(f"{name.split('-')[0]}_server" for name in route)
        for size in SIZES:
            place = ("Fan-out, messages a second", " to ".join(route))
            measure = partial(fan_out, route=route, size=size)
            yield Row(f"fanout/{'-to-'.join(route)}/{size}", brokers, measure, place)
