"""-result and send -await."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import pytest

from harness import wait_until
from harness.proxy import Proxy
from harness.servers.redis import Redis, join_cluster
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs
from tests.conformance.queues.nats import NatsQueue
from tests.conformance.queues.rabbitmq import Classic
from tests.conformance.queues.redis import RedisList
from tests.ledger import Ledger, names
from tests.pages import blocks, shell, start_shell

DAY = 86_400
UPPER = ["sh", "-c", 'printf %s "$PROCX_PAYLOAD" | tr a-z A-Z']
TO_KEY = ["-result", "destination=redis"]


@pytest.fixture
def jobs(redis_server: Redis, procx: Procx) -> Iterator[RedisList]:
    queue = RedisList(redis_server, procx.folder)
    yield queue
    queue.close()


def result_key(job_id: str, job_name: str = "procx") -> str:
    return f"jupiter.{job_id}.{hashlib.sha256(job_name.encode()).hexdigest()}.result"


def as_endpoint(flags: list[object]) -> str:
    """Flags that each take one value, as the value of -result."""
    return ",".join(f"{str(name)[1:]}={value}" for name, value in zip(flags[::2], flags[1::2], strict=True))


def test_results_go_to_a_plain_list_and_empty_ones_nowhere(procx: Procx, jobs: RedisList) -> None:
    jobs.put("one", "", "two")
    drained = Client(procx, jobs).drain("-result", f"redis-key={jobs.key}.out", *UPPER)
    assert jobs.redis.lrange(f"{jobs.key}.out", 0, -1) == [b"ONE", b"TWO"]
    assert drained.stdout == b""


@needs(lambda kind: kind.promises().sink and kind.promises().durable and not kind.row.startswith("centauri"))
def test_results_go_to_any_sink(procx: Procx, queue: Queue, ledger: Ledger) -> None:
    settings = {"destination": "mq"}
    words = iter(map(str, queue.flags()))
    for word in words:
        name, _, value = word.lstrip("-").partition("=")
        settings[name] = value or next(words)
    env = {f"PROCX_RESULT_{name.upper().replace('-', '_')}": value for name, value in settings.items()}
    procx.run("-driver", "local", *UPPER, env={**queue.env(), **env, "PROCX_PAYLOAD": "done"})
    Client(procx, queue).run("-wait", "30s", *ledger.job())
    assert ledger.done() == ["DONE"]


@pytest.mark.parametrize(("expires", "seconds"), [(None, DAY), ("3d", 3 * DAY), ("2m", 120), ("40s", 40)])
def test_a_result_is_kept_under_a_key_that_expires(
    procx: Procx, jobs: RedisList, ledger: Ledger, expires: str | None, seconds: int
) -> None:
    jobs.put("job")
    result = "destination=redis,job-name=echo" + (f",expires={expires}" if expires else "")
    Client(procx, jobs).run("-result", result, *ledger.job(r"printf '\377\000'"))
    key = result_key(ledger.finished[0].id, "echo")
    assert jobs.redis.get(key) == b"\xff\x00"
    assert seconds - 30 < jobs.redis.ttl(key) <= seconds


def test_both_places_get_their_own_result_and_the_key_comes_first(
    procx: Procx, rabbit: Classic, redis_server: Redis, ledger: Ledger
) -> None:
    out = f"{rabbit.key}.out"
    rabbit.put("job")
    job = ledger.job(
        'printf short; printf long >"$PROCX_JOB_RESULT_FILE"; until [ -e gate ]; do sleep 0.1; done'
    )
    with Proxy(redis_server.port) as proxy:
        result = f"destination=both,rabbitmq-queue={out},redis-host={proxy.address},expires=2m"
        worker = Client(procx, rabbit).daemon("-result", result, *job)
        ledger.wait_for_starts(1)
        proxy.cut()
        ledger.open_gate()
        worker.wait_for_log("cannot deliver a result")
        assert rabbit.channel.basic_get(out)[0] is None
        assert "outcome=succeeded" not in worker.stderr
        proxy.resume()
        _, sent, body = wait_until(lambda: (got := rabbit.channel.basic_get(out, auto_ack=True))[0] and got)
        assert worker.stop() == 0
    [ran] = ledger.started
    assert (body, sent.correlation_id, sent.app_id) == (b"short", ran.id, result_key(ran.id))
    assert (sent.expiration, sent.content_type) == ("120000", None)
    assert sent.message_id != ran.id
    assert redis_server.client().get(sent.app_id) == b"long"


def test_a_job_stays_with_its_source_until_its_result_is_delivered(
    procx: Procx, jobs: RedisList, ledger: Ledger
) -> None:
    jobs.put("job")
    client = Client(procx, jobs)
    with Proxy(jobs.server.port) as proxy:
        result = ["-result", f"redis-host={proxy.address},redis-key={jobs.key}.out"]
        job = ledger.job("echo done; until [ -e gate ]; do sleep 0.1; done")
        worker = client.daemon(*result, "-grace", "1ms", *job)
        ledger.wait_for_starts(1)
        proxy.cut()
        ledger.open_gate()
        worker.wait_for_log("cannot deliver a result")
        assert worker.stop() == 0
        assert client.run(*result, *job, check=False).returncode == 1
        proxy.resume()
        client.run(*result, *job)
    assert ledger.attempts("job") == [1, 1]
    assert jobs.redis.lrange(f"{jobs.key}.out", 0, -1) == [b"done\n"]


def test_wrong_credentials_for_results_take_no_job(procx: Procx, jobs: RedisList, ledger: Ledger) -> None:
    jobs.put("job")
    result = "destination=redis,redis-user=nobody,redis-password=hunter2"
    worker = Client(procx, jobs).daemon("-result", result, *ledger.job())
    assert worker.wait() == 1
    assert "hunter2" not in worker.stderr
    assert ledger.started == []


def test_an_oversized_result_fails_the_job(procx: Procx, jobs: RedisList, stream: NatsQueue) -> None:
    client = Client(procx, jobs)
    jobs.put(str((16 << 20) + 1), str(2 << 20))
    client.drain(
        "-result", as_endpoint(stream.flags()), "sh", "-c", "head -c $PROCX_PAYLOAD /dev/zero", check=False
    )
    ours, the_servers = (letter["error"] for letter in client.dead())
    assert ours == "the result is over the limit of 16 MiB"
    assert "max_payload" in the_servers
    assert stream.remaining() == 0


def test_a_stream_handlers_results_are_delivered_and_encoded(procx: Procx, jobs: RedisList) -> None:
    client = Client(procx, jobs)
    client.command("send", "-codec", "base64", *names(50))
    handler = ["sed", "-u", r's/"attempt":[0-9]*,"payload"/"ok":true,"result"/']
    result = ["-result", f"redis-key={jobs.key}.out"]
    client.drain("-codec", "base64", "-handler", "stream", "-pipeline", 8, *result, *handler)
    taken = procx.run(
        *jobs.flags(), "-redis-key", f"{jobs.key}.out", "-codec=base64", "-drain", "printenv", "PROCX_PAYLOAD"
    )
    assert sorted(taken.stdout.decode().split()) == names(50)


def test_a_commands_output_is_its_result(procx: Procx, jobs: RedisList) -> None:
    client, result = Client(procx, jobs), ["-result", f"destination=both,redis-key={jobs.key}.out"]
    client.daemon("-handler", "command", *result)
    message = json.dumps({"command": 'printf sent; printf kept >"$PROCX_JOB_RESULT_FILE"'})
    assert client.command("send", "-await", *result, message) == "kept"
    assert wait_until(lambda: jobs.redis.lrange(f"{jobs.key}.out", 0, -1)) == [b"sent"]


def test_keys_go_to_every_node_of_a_cluster(procx: Procx, jobs: RedisList, ledger: Ledger) -> None:
    with Redis(cluster=True) as low, Redis(cluster=True) as high:
        nodes: list[Any] = [low.client(), high.client()]
        join_cluster(low, high)
        jobs.put(*names(20))
        result = f"destination=redis,redis-host={low.address},redis-cluster"
        Client(procx, jobs).drain("-result", result, *ledger.job("echo done"))
        kept = [{key.decode() for key in node.keys("jupiter.*")} for node in nodes]
    assert all(kept)
    assert kept[0] | kept[1] == {result_key(entry.id) for entry in ledger.finished}


def test_await_prints_the_result_even_an_empty_one(procx: Procx, jobs: RedisList) -> None:
    client = Client(procx, jobs)
    client.daemon(*TO_KEY, *UPPER)
    assert client.command("send", "-await", *TO_KEY, "hello") == "HELLO"
    assert client.command("send", "-await", *TO_KEY, input="") == ""


@pytest.mark.parametrize(
    "source", ["jobs", "stream", pytest.param("rabbit", marks=pytest.mark.xdist_group("rabbitmq"))]
)
def test_awaiting_senders_share_a_queue_of_results(
    procx: Procx, request: pytest.FixtureRequest, source: str
) -> None:
    queue = request.getfixturevalue(source)
    setting = {"jobs": "redis-key", "stream": "nats-subject", "rabbit": "rabbitmq-queue"}[source]
    result = ["-result", f"{setting}={queue.key}.out"]
    client = Client(procx, queue)
    client.command("send", "unawaited")
    client.daemon(*result, *UPPER)
    senders = [procx.start("send", *queue.flags(), "-await", *result, name) for name in names(3)]
    assert [(sender.wait(), sender.stdout) for sender in senders] == [(0, name.upper()) for name in names(3)]
    left = client.drain(f"-{setting}", f"{queue.key}.out", "-max-attempts", 1000, "printenv", "PROCX_PAYLOAD")
    assert left.stdout == b"UNAWAITED\n"


def test_awaiting_a_duplicate_gives_the_first_result(procx: Procx, jobs: RedisList, ledger: Ledger) -> None:
    client = Client(procx, jobs)
    client.daemon(*TO_KEY, *ledger.job("printf $PROCX_PAYLOAD"))
    for payload in ["first", "second"]:
        assert client.command("send", "-await", *TO_KEY, "-deduplication-id", jobs.key, payload) == "first"
    assert ledger.done() == ["first"]


def test_await_refuses_a_queue_crowded_with_other_results(procx: Procx, jobs: RedisList) -> None:
    out = f"{jobs.key}.out"
    jobs.redis.rpush(out, *names(1001))
    refused = procx.run("send", *jobs.flags(), "-await", "-result", f"redis-key={out}", "job", check=False)
    assert refused.returncode == 1
    assert b"use destination=redis" in refused.stderr
    assert (jobs.remaining(), jobs.redis.llen(out)) == (0, 1001)


@needs(lambda kind: kind.name in {"aws-sqs", "aws-sqs-fifo", "gcp-pubsub", "redis-stream", "sqlite"})
def test_await_works_through_other_sources(procx: Procx, queue: Queue, redis_server: Redis) -> None:
    client, result = Client(procx, queue), ["-result", f"destination=redis,redis-host={redis_server.address}"]
    client.daemon(*result, *UPPER)
    assert client.command("send", "-await", *result, "hello") == "HELLO"


def test_the_page_on_results(procx: Procx, redis_server: Redis) -> None:
    work, send = blocks("results.md", "sh")
    start_shell(procx, work, {"PROCX_REDIS_HOST": redis_server.address})
    assert shell(procx, send, {"PROCX_REDIS_HOST": redis_server.address}) == "HELLO\n"


def test_await_ends_when_the_job_dies_or_the_wait_is_over(procx: Procx, jobs: RedisList) -> None:
    send = ["send", *jobs.flags(), "-await", *TO_KEY]
    late = procx.run(*send, "-wait", "100ms", "job", check=False)
    assert late.returncode == 1
    assert b"may still run" in late.stderr
    Client(procx, jobs).daemon(*TO_KEY, "-max-attempts", 1, "sh", "-c", "exit 7")
    dead = procx.run(*send, "job", check=False)
    assert dead.returncode == 1
    assert b"failed: exit code 7" in dead.stderr


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["send", "-await", "job"], "-result: is required"),
        (["send", "-await", *TO_KEY, "a", "b"], "-await: is for one job"),
        (["-result", "destination=redis,expires=soon", "true"], "in -result: -expires"),
        (["-result", "destination=disk", "true"], "is not one of mq, redis, both"),
        (["-result", "expires=1d", "true"], "in -result: -redis-key: is required"),
        (["-result", "redis-key=jobs", "true"], "names the source itself"),
    ],
)
def test_bad_settings_are_named(procx: Procx, arguments: list[str], says: str) -> None:
    source = {"PROCX_DRIVER": "redis-list", "PROCX_REDIS_HOST": "127.0.0.1:1", "PROCX_REDIS_KEY": "jobs"}
    refused = procx.run(*arguments, env=source, check=False)
    assert refused.returncode == 2
    assert says in refused.stderr.decode()
