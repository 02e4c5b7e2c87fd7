"""What is particular to Redis."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis

from harness import free_port, wait_until
from harness.certificates import Certificates
from harness.servers.redis import Redis, join_cluster
from harness.worker import Process, Procx
from tests.conformance.client import Client
from tests.conformance.queues.redis import RedisList, RedisStream
from tests.ledger import Ledger, names
from tests.probes import get

ECHO = ["bash", "-c", "echo the payload is: $PROCX_PAYLOAD"]
DRIVERS = ["redis-list", "redis-stream", "redis-pubsub"]


def subscribed(server: Redis, channel: str) -> None:
    wait_until(lambda: server.client().pubsub_numsub(channel)[0][1], "a subscriber")


def round_trip(procx: Procx, ledger: Ledger, flags: list[object], payload: str) -> None:
    """Sends until a daemon has the job, since a channel keeps nothing for a worker that is late."""

    def arrived() -> bool:
        procx.run("send", *flags, "-deduplication-id", payload, payload, check=False)
        return payload in ledger.done()

    wait_until(arrived, f"{payload} to run", 90)


def test_the_plain_examples_run(procx: Procx, redis_server: Redis) -> None:
    server = ["-redis-host", "localhost", "-redis-port", redis_server.port]
    redis_server.client().rpush("my-list", "listed")
    done = procx.run(*server, "-redis-key", "my-list", "-driver", "redis-list", *ECHO)
    assert done.stdout == b"the payload is: listed\n"
    worker = procx.start(*server, "-redis-key", "my-subscription", "-driver", "redis-pubsub", *ECHO)
    subscribed(redis_server, "my-subscription")
    redis_server.client().publish("my-subscription", "published")
    assert (worker.wait(), worker.stdout) == (0, "the payload is: published\n")


def test_a_list_stays_plain_and_ends_up_with_no_keys(
    procx: Procx, redis_server: Redis, tmp_path: Path
) -> None:
    jobs = RedisList(redis_server, tmp_path)
    client = Client(procx, jobs)
    client.command("send", "-redis-pop", "right", "a", "b", "c")
    assert jobs.redis.lrange(jobs.key, 0, -1) == [b"c", b"b", b"a"]
    assert client.drain("-redis-pop", "right", "-pass-work-as-stdin", "cat").stdout == b"abc"
    assert jobs.redis.keys(f"*{jobs.key}*") == []


def test_a_key_of_another_type_is_named(procx: Procx, redis_server: Redis, tmp_path: Path) -> None:
    jobs = RedisList(redis_server, tmp_path)
    jobs.redis.set(jobs.key, "text")
    worker = Client(procx, jobs).daemon("true")
    assert worker.wait() == 1
    assert jobs.key in worker.stderr and "WRONGTYPE" in worker.stderr


def test_an_idle_worker_blocks(procx: Procx, tmp_path: Path) -> None:
    with Redis() as server:
        Client(procx, RedisList(server, tmp_path)).daemon("true")
        client = server.client()
        wait_until(lambda: client.info()["blocked_clients"] == 1, "a blocking wait")
        client.config_resetstat()
        time.sleep(2)
        assert client.info("commandstats")["cmdstat_evalsha"]["calls"] <= 3


@pytest.mark.parametrize("kind", [RedisList, RedisStream])
def test_a_job_for_an_idle_worker_takes_one_claim(
    procx: Procx, tmp_path: Path, kind: type[RedisList]
) -> None:
    with Redis() as server:
        jobs, client = kind(server, tmp_path), server.client()
        worker = Client(procx, jobs).daemon(
            "-lease", "60s", "-concurrency", 2, "sh", "-c", "echo $PROCX_PAYLOAD >&2"
        )
        wait_until(lambda: client.info()["blocked_clients"] == 1, "a blocking wait")
        client.config_resetstat()
        began = time.monotonic()
        for name in names(20):
            jobs.put(name)
            worker.wait_for_log(name)
            time.sleep(0.05)
        scripts = client.info("commandstats")["cmdstat_evalsha"]["calls"]
        # A claim and a settlement for each job, and a look for delayed jobs each second.
        assert scripts <= 2 * 20 + time.monotonic() - began + 1


def test_a_full_redis_can_be_drained(procx: Procx, ledger: Ledger, tmp_path: Path) -> None:
    with Redis() as server:
        jobs = RedisList(server, tmp_path)
        jobs.put(*names(10))
        jobs.redis.config_set("maxmemory", 1)
        Client(procx, jobs).drain(*ledger.job())
        assert ledger.done() == names(10)


def test_a_user_and_a_database_number(procx: Procx) -> None:
    with Redis("user worker on >p@ss:/word ~jobs ~{jobs}:* +@all -@dangerous", password="other") as server:
        flags = ["-driver=redis-list", f"-redis-port={server.port}", "-redis-key=jobs", "-redis-db=3"]
        login = {"PROCX_REDIS_USER": "worker", "PROCX_REDIS_PASSWORD": "p@ss:/word"}
        server.client(db=3).rpush("jobs", "job")
        assert procx.run(*flags, *ECHO, env=login).stdout == b"the payload is: job\n"
        refused = procx.run(*flags, "-daemon", *ECHO, check=False)
        assert refused.returncode == 1 and b"-redis-password" in refused.stderr


@pytest.mark.parametrize("driver", DRIVERS)
def test_tls_with_a_private_authority_and_a_client_certificate(
    procx: Procx, ledger: Ledger, certificates: Certificates, driver: str
) -> None:
    with Redis(tls=certificates, require_client_cert=True) as server:
        flags: list[object] = ["-driver", driver, "-redis-port", server.port, "-redis-key=jobs"]
        flags += [
            "-redis-tls-cert-file",
            certificates.client_cert,
            "-redis-tls-key-file",
            certificates.client_key,
        ]
        untrusting = procx.run(*flags, "-daemon", "true", check=False)
        assert untrusting.returncode == 1 and b"certificate" in untrusting.stderr
        procx.start(*flags, "-redis-tls-ca-file", certificates.ca, "-daemon", *ledger.job())
        round_trip(procx, ledger, [*flags, "-redis-tls-skip-verify"], "job")


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_worker_follows_a_sentinel_failover(procx: Procx, ledger: Ledger, driver: str) -> None:
    quick = "repl-diskless-sync-delay 0"
    with (
        Redis(quick) as master,
        Redis(f"replicaof {master.host} {master.port}") as replica,
        ExitStack() as later,
    ):
        wait_until(lambda: replica.client().info()["master_link_status"] == "up", "replication")
        watch = [
            f"sentinel monitor main {master.host} {master.port} 1",
            "sentinel down-after-milliseconds main 1500",
        ]
        sentinel = later.enter_context(Redis(*watch, "sentinel failover-timeout main 3000", sentinel=True))
        hosts = f"127.0.0.1:{free_port()},{sentinel.address}"
        flags: list[object] = [
            "-driver",
            driver,
            "-redis-host",
            hosts,
            "-redis-sentinel-master=main",
            "-redis-key=jobs",
        ]
        worker = procx.start(*flags, "-daemon", *ledger.job())
        round_trip(procx, ledger, flags, "before")
        wait_until(lambda: sentinel.client().sentinel_slaves("main"), "the replica to be known")
        master.kill()
        round_trip(procx, ledger, flags, "after")
        assert replica.client().info()["role"] == "master"
        assert worker.stop() == 0


@pytest.fixture(scope="module")
def cluster_nodes() -> Iterator[list[Redis]]:
    with Redis(cluster=True) as first, Redis(cluster=True) as second:
        join_cluster(first, second)
        yield [first, second]


@pytest.mark.xdist_group("redis-cluster")
@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("key", ["jobs-", "{t}jobs-", "{a}jobs-", "odd}jobs-", "{}jobs-"])
def test_helper_keys_share_the_queues_slot(
    procx: Procx, ledger: Ledger, cluster_nodes: list[Redis], driver: str, key: str
) -> None:
    flags: list[object] = ["-driver", driver, "-redis-cluster", "-redis-host", cluster_nodes[0].address]
    flags += ["-redis-key", key + driver]
    job = ledger.job("[ $PROCX_ATTEMPT = 2 ] || exit 1")
    worker = procx.start(*flags, "-daemon", "-keep-going", *job)
    round_trip(procx, ledger, flags, "job")
    assert worker.stop() == 0


@pytest.mark.xdist_group("redis-cluster")
def test_a_fan_out_crosses_slots(procx: Procx, cluster_nodes: list[Redis]) -> None:
    client = redis.RedisCluster(cluster_nodes[0].host, cluster_nodes[0].port)
    client.rpush("{in}q", *names(50))
    flags = [
        "-driver=redis-list",
        "-redis-cluster",
        "-redis-host",
        cluster_nodes[1].address,
        "-redis-key={in}q",
    ]
    procx.run("fanout", *flags, "-drain", "-to", "redis-key={a}out", "-to", "redis-key={b}out")
    assert client.lrange("{a}out", 0, -1) == client.lrange("{b}out", 0, -1) == [n.encode() for n in names(50)]


def test_another_producers_entry_is_a_json_object(procx: Procx, redis_server: Redis, tmp_path: Path) -> None:
    stream = RedisStream(redis_server, tmp_path)
    client = Client(procx, stream)
    stream.redis.xadd(stream.key, {"b": "2", "a": 'ü"', "c": "3"})
    stream.redis.xadd(stream.key, {"a": "only"})
    cat = ["-pass-work-as-stdin", "cat"]
    assert client.drain(*cat).stdout.decode() == '{"a":"ü\\"","b":"2","c":"3"}{"a":"only"}'
    group = ["-redis-stream-consumer-group", "second"]
    picked = client.drain(
        *group, "-redis-stream-value-keys=b", "-redis-stream-clear-op=del", *cat, check=False
    )
    assert picked.stdout == b'{"b":"2"}'
    assert 'no field "b"' in client.dead(*group)[0]["error"]
    assert stream.redis.xlen(stream.key) == 0
    assert [info["consumers"] for info in stream.redis.xinfo_groups(stream.key)] == [0, 0]


def test_an_entry_under_a_dead_consumer_is_counted_and_reclaimed(
    procx: Procx, redis_server: Redis, ledger: Ledger, tmp_path: Path
) -> None:
    stream = RedisStream(redis_server, tmp_path)
    client = Client(procx, stream)
    stream.put("orphan")
    stream.redis.xgroup_create(stream.key, "procx", "0")
    stream.redis.xreadgroup("procx", "gone", {stream.key: ">"})
    assert (client.stat()["waiting"], client.stat()["running"]) == (0, 1)
    client.drain(*ledger.job())
    assert ledger.attempts("orphan") == [2]
    assert stream.redis.xpending(stream.key, "procx")["pending"] == 0


def channel(procx: Procx, server: Redis, name: str, *arguments: object) -> tuple[list[object], Process]:
    flags: list[object] = ["-driver=redis-pubsub", f"-redis-port={server.port}", f"-redis-key={name}"]
    worker = procx.start(*flags, "-daemon", "-keep-going", *arguments)
    subscribed(server, name)
    return flags, worker


def test_a_channel_is_buffered_while_jobs_run(procx: Procx, redis_server: Redis, ledger: Ledger) -> None:
    port = free_port()
    small = ["-redis-pubsub-buffer=5", f"-metrics-addr=127.0.0.1:{port}"]
    flags, worker = channel(procx, redis_server, "buffered", *small, *ledger.gated_job())
    procx.run("send", *flags, "busy")
    ledger.wait_for_starts(1)
    procx.run("send", *flags, *names(8))
    wait_until(lambda: "procx_messages_dropped_total 3" in get(port, "/metrics")[1], "the overflow's count")
    assert "the buffer is full" in worker.stderr
    ledger.open_gate()
    ledger.wait_for_ends(6)
    assert [entry.payload for entry in ledger.finished] == ["busy", *names(5)]


def test_a_channels_unfinished_messages_outlive_the_worker(
    procx: Procx, redis_server: Redis, ledger: Ledger
) -> None:
    flags, worker = channel(procx, redis_server, "ending", *ledger.gated_job())
    procx.run("send", *flags, "a", "b", "c")
    ledger.wait_for_starts(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("stopping")
    ledger.open_gate()
    assert worker.wait() == 0
    assert b"nobody is subscribed" in procx.run("dead", "replay", *flags, check=False).stderr
    channel(procx, redis_server, "ending", *ledger.job())
    procx.run("dead", "replay", *flags)
    ledger.wait_for_ends(3)
    assert ledger.done() == ["a", "b", "c"]
