"""`procx fanout`."""

import random
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import free_port, wait_until
from harness.proxy import Proxy
from harness.servers.redis import Redis
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs
from tests.ledger import Ledger, names
from tests.probes import get


@pytest.fixture
def server() -> Iterator[Redis]:
    with Redis() as own:
        yield own


@pytest.fixture
def db(server: Redis) -> Any:
    return server.client()


@pytest.fixture
def source(server: Redis) -> list[object]:
    return ["fanout", "-driver=redis-list", f"-redis-port={server.port}", "-redis-key=in"]


def encoded(count: int) -> list[bytes]:
    return [name.encode() for name in names(count)]


def as_endpoint(flags: list[object]) -> str:
    """Flags as `name=value,…`."""
    pairs: list[str] = []
    for word in map(str, flags):
        if re.match(r"-[a-z]", word):
            pairs.append(word[1:])
        else:
            pairs[-1] += f"={word}"
    return ",".join('"' + pair.replace('"', '""') + '"' for pair in pairs)


def test_within_one_redis_each_message_arrives_once_under_kill(
    procx: Procx, db: Any, source: list[object]
) -> None:
    messages = [b"", b"exit", b"\xff\x00", *(b"%d" % number for number in range(300_000))]
    db.rpush("in", *messages)
    targets = ["-to", "redis-key=a", "-to", "redis-key=b,redis-pop=right"]
    chance, left = random.Random(1), []
    while before := db.llen("in"):
        worker = procx.start(*source, *targets)
        while db.llen("in") == before:
            time.sleep(0.001)
        time.sleep(chance.random() / 100)
        worker.kill()
        left.append(db.llen("in"))
    assert left[0] > 0
    assert db.lrange("a", 0, -1) == messages
    assert db.lrange("b", 0, -1) == messages[::-1]


@pytest.mark.parametrize("other", ["", ",redis-db=1"])
def test_a_target_of_the_wrong_type_stops_it_before_anything_moves(
    procx: Procx, server: Redis, db: Any, source: list[object], other: str
) -> None:
    db.rpush("in", "message")
    server.client(db=1 if other else 0).set("bad", "text")
    done = procx.run(*source, "-to", "redis-key=good", "-to", f"redis-key=bad{other}", check=False)
    assert done.returncode == 1 and b"bad" in done.stderr and b"WRONGTYPE" in done.stderr
    assert (db.llen("in"), db.llen("good")) == (1, 0)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ([], "-to: is required"),
        (["redis-key=in,redis-pop=right"], "target 0 is the source itself"),
        (["redis-key=a", "redis-key=b", "redis-key=a,max-length=5"], "targets 0 and 2 are the same queue"),
    ],
)
def test_loops_and_doubles_are_refused(
    procx: Procx, source: list[object], targets: list[str], message: str
) -> None:
    done = procx.run(*source, *(f"-to={target}" for target in targets), check=False)
    assert done.returncode == 2 and message in done.stderr.decode()


@pytest.mark.parametrize("database", [0, 1])
def test_a_length_limit_holds_the_source_back(
    procx: Procx, server: Redis, db: Any, source: list[object], database: int
) -> None:
    db.rpush("in", *encoded(30))
    port, target = free_port(), server.client(db=database)
    env = {"PROCX_TO_0_REDIS_KEY": "slow", "PROCX_TO_0_REDIS_DB": database, "PROCX_TO_0_MAX_LENGTH": 4}
    procx.start(*source, f"-metrics-addr=127.0.0.1:{port}", env=env)
    wait_until(lambda: 'procx_target_full{target="0"} 1' in get(port, "/metrics")[1], "the target to fill")
    taken: list[bytes] = []
    while len(taken) < 30:
        assert target.llen("slow") <= 4
        taken.append(target.blpop("slow", 30)[1])
    assert taken == encoded(30)
    wait_until(lambda: 'procx_target_sent_total{target="0"} 30' in get(port, "/metrics")[1], "the count")


def test_a_target_that_is_down_is_retried_alone(
    procx: Procx, server: Redis, db: Any, source: list[object]
) -> None:
    db.rpush("in", *encoded(20_000))
    port = free_port()
    with Proxy(server.port) as proxy:
        proxy.cut()
        targets = ["-to", "redis-key=up", "-to", f"redis-key=down,redis-port={proxy.port}"]
        worker = procx.start(*source, *targets, "-drain", "-lease=3s", f"-metrics-addr=127.0.0.1:{port}")
        wait_until(
            lambda: 'procx_target_down{target="1"} 1' in get(port, "/metrics")[1], "the outage to show"
        )
        time.sleep(4)
        assert 0 < db.llen("up") <= 2048
        assert db.llen("in") + db.hlen("{in}:procx:1:jobs") == 20_000
        proxy.resume()
        assert worker.wait() == 0
    assert db.lrange("up", 0, -1) == db.lrange("down", 0, -1) == encoded(20_000)
    assert not db.exists("{in}:dead")


def test_delayed_messages_and_attributes_pass_through(procx: Procx, source: list[object]) -> None:
    flags = source[1:]
    procx.run("send", *flags, "-delay", "500ms", "later")
    procx.run("send", *flags, "-attr", "k=v", "now")
    procx.run(*source, "-drain", "-to", "redis-key=out")
    shown = procx.run(*flags, "-redis-key=out", "-drain", "sh", "-c", 'echo "$PROCX_PAYLOAD:$PROCX_ATTR_K"')
    assert sorted(shown.stdout.split()) == [b"later:", b"now:v"]


@needs(lambda kind: kind.promises().sink)
def test_every_sink_is_a_target_and_every_source_feeds_one(
    procx: Procx, queue: Queue, redis_server: Redis, ledger: Ledger
) -> None:
    before, after = (
        ["-driver=redis-list", f"-redis-port={redis_server.port}", f"-redis-key={queue.key}-{name}"]
        for name in ("before", "after")
    )
    procx.run("send", *before, *["-attr", "k=v"] * queue.attributes, *names(30))
    procx.run("fanout", *before, "-drain", "-to", as_endpoint(queue.flags()), env=queue.env())
    client = Client(procx, queue)
    client.command("fanout", "-drain", "-to", as_endpoint(list(after)))
    client.expect_remaining(0)
    procx.run(*after, "-drain", *ledger.job('[ "$PROCX_ATTR_K" = v ]' if queue.attributes else ":"))
    assert ledger.done() == names(30)
    if queue.ordered:
        assert [entry.payload for entry in ledger.finished] == names(30)


def retask(server: Redis, **more: object) -> dict[str, object]:
    return {
        "host": server.host,
        "port": server.port,
        "inq": "in:q",
        "busyq": "busy:q",
        "outqs": "out1:q,out2:q",
        **more,
    }


def test_retasks_demo(procx: Procx, server: Redis, db: Any) -> None:
    db.lpush("in:q", "46664", "exit", "stays")
    procx.run("fanout", env=retask(server))
    assert db.lrange("out1:q", 0, -1) == db.lrange("out2:q", 0, -1) == [b"46664"]
    assert (db.lrange("in:q", 0, -1), db.llen("busy:q")) == ([b"stays"], 0)


def test_as_retask_it_recovers_stranded_items_and_ends_when_idle(
    procx: Procx, server: Redis, db: Any
) -> None:
    db.lpush("busy:q", "stranded")
    db.lpush("in:q", "", b"\xff", "last")
    began = time.monotonic()
    procx.run("fanout", env=retask(server, popTimeout=1))
    assert time.monotonic() - began >= 1
    assert db.lrange("out2:q", 0, -1) == [b"last", b"\xff", b"", b"stranded"]
    incomplete = procx.run("fanout", env=retask(server, busyq=None), check=False)
    assert incomplete.returncode == 2 and b"busyq" in incomplete.stderr


def test_memory_is_bounded_while_a_target_is_down(procx: Procx, db: Any, source: list[object]) -> None:
    db.rpush("in", *[b"x" * (1 << 20)] * 200)
    worker = procx.start(*source, "-to", f"redis-key=out,redis-port={free_port()}")
    worker.wait_for_log("failures=4")
    assert db.llen("in") >= 160
    status = Path(f"/proc/{worker.pid}/status").read_text()
    assert int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) < 150 << 10
