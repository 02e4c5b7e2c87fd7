"""What the watcher does whatever the driver."""

import json
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import grpc
import pytest
from psycopg import sql

from harness import REPOSITORY, free_port, wait_until
from harness.proxy import Proxy
from harness.servers.postgres import Postgres
from harness.servers.redis import Redis
from harness.watcher import Watcher
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs
from tests.conformance.queues.redis import RedisList
from tests.ledger import Ledger

NOWHERE = ["-driver", "redis-list", "-redis-host", "127.0.0.1", "-redis-port", 1, "-redis-key", "jobs"]
running_is_unknown = needs(lambda kind: kind.name == "rabbitmq-classic")


@pytest.fixture
def jobs(redis_server: Redis, tmp_path: Path) -> RedisList:
    return RedisList(redis_server, tmp_path)


def address() -> str:
    return f"127.0.0.1:{free_port()}"


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        (["-concurrency", 4, "-pipeline", 8], 4),
        (["-concurrency", 4, "-pipeline", 8, "-handler", "stream"], 32),
        (["-concurrency", 4, "-watch-target", 50], 50),
    ],
)
def test_the_target_needs_no_broker(procx: Procx, flags: list[object], target: int) -> None:
    with Watcher(procx, *NOWHERE, *flags) as watcher:
        assert watcher.status()["scalerIdleSeconds"] is None
        assert (watcher.target(), watcher.target(target="7")) == (target, 7)
        assert watcher.status()["scalerIdleSeconds"] is not None
        with pytest.raises(grpc.RpcError, match="target is not a whole number"):
            watcher.target(target="0")


def test_other_calls_and_writes_are_refused(procx: Procx) -> None:
    with Watcher(procx, *NOWHERE) as watcher:
        with pytest.raises(grpc.RpcError) as failure:
            next(watcher.channel.unary_stream("/externalscaler.ExternalScaler/StreamMetricSpec")(b""))
        assert failure.value.code() == grpc.StatusCode.UNIMPLEMENTED
        with pytest.raises(HTTPError, match="405"):
            urlopen(f"http://{watcher.metrics_address}/status", data=b"{}")


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (NOWHERE, "-watch-addr"),
        ([*NOWHERE, "-watch-addr", "127.0.0.1:0", "-watch-workers", "workers"], "HOST:PORT"),
        ([*NOWHERE, "-watch-addr", "127.0.0.1:0", "-watch-interval", "0s"], "-watch-interval"),
        (["-driver", "gcp-pubsub", "-watch-addr", "127.0.0.1:0"], "cannot count"),
    ],
)
def test_wrong_settings_are_named(procx: Procx, flags: list[object], says: str) -> None:
    result = procx.run("watch", *flags, check=False)
    assert result.returncode == 2 and says in result.stderr.decode()


def test_without_a_scaler_it_exports_the_backlog(procx: Procx, jobs: RedisList) -> None:
    client, metrics = Client(procx, jobs), address()
    store = ["-dead-letter", f"redis-key={jobs.key}-dead"]
    jobs.put("dead", "a", "b")
    client.run(*store, "-max-attempts", 1, "false", check=False)
    client.command("send", "-delay", "1h", "later")
    procx.start("watch", *jobs.flags(), *store, "-metrics-addr", metrics)

    def samples() -> list[str]:
        with urlopen(f"http://{metrics}/metrics") as response:
            return str(response.read().decode()).splitlines()

    states = {"waiting": 2, "running": 0, "delayed": 1, "dead": 1}
    expected = {f'procx_queue_jobs{{state="{state}"}} {count}' for state, count in states.items()}
    wait_until(lambda: expected | {"procx_queue_up 1"} <= set(samples()), ignoring=OSError)


@needs(lambda kind: kind.name in {"redis-stream", "sqlite"})
def test_the_age_of_the_oldest_job_grows(procx: Procx, queue: Queue) -> None:
    queue.put("job")
    with Watcher(procx, *queue.flags()) as watcher:
        wait_until(lambda: watcher.metrics().get("procx_queue_oldest_seconds", 0) >= 2)
        Client(procx, queue).run("true")
        wait_until(lambda: watcher.metrics()["procx_queue_oldest_seconds"] == 0)


def test_a_worker_that_keeps_up_is_held(procx: Procx, jobs: RedisList, ledger: Ledger) -> None:
    status = address()
    Client(procx, jobs).daemon("-metrics-addr", status, *ledger.job())
    jobs.put("first")
    ledger.wait_for_ends(1)
    # These watchers never saw the job: only the worker can have told them of it.
    flags = [*jobs.flags(), "-watch-workers", status]
    wait_until(lambda: jobs.remaining() == 0, "the job to be settled")
    with Watcher(procx, *flags, "-watch-hold", "10m") as watcher:
        watcher.wait_for_demand(1)
        assert (watcher.status()["backlog"]["waiting"], watcher.status()["backlog"]["running"]) == (0, 0)
    with Watcher(procx, *flags, "-watch-hold", "2s") as watcher:
        watcher.wait_for_demand(0)


def test_a_stalled_broker_is_an_error(procx: Procx, jobs: RedisList) -> None:
    with Proxy(jobs.server.port) as proxy, Watcher(procx, *jobs.flags(proxy.port)) as watcher:
        watcher.wait_for_demand(0)
        proxy.stall()
        time.sleep(0.3)
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            watcher.demand()
        assert watcher.process.stop() == 0


@needs(lambda kind: kind.name in {"redis-list", "redis-stream", "postgres-managed", "rabbitmq-classic"})
def test_an_idle_watcher_is_light_on_the_broker_and_still_pushes(procx: Procx, queue: Queue) -> None:
    with Proxy(queue.server.port) as proxy:
        flags = [*queue.flags(proxy.port), "-watch-interval", "10m", "-watch-workers", address()]
        with Watcher(procx, *flags) as watcher:
            for _ in range(20):
                watcher.wait_for_demand(0)
                time.sleep(0.05)
            # An ask that cuts a query short costs a connection, but most must reuse one.
            assert proxy.connections <= 10
            pushes, before, began = watcher.pushes(), proxy.requests, time.monotonic()
            opened = proxy.connections
            time.sleep(3)
            assert (proxy.requests - before) / (time.monotonic() - began) <= 12
            assert proxy.connections - opened <= 1
            queue.put("job")
            wait_until(lambda: pushes.values, "a push long before the next count")


def test_twenty_pools_share_a_database_and_one_login(procx: Procx, postgres_server: Postgres) -> None:
    user, password = f"u{free_port()}", "p@ss:/?#%&= ,'\"\\$(x)"
    admin = postgres_server.client()
    admin.execute(
        sql.SQL("CREATE ROLE {} LOGIN SUPERUSER PASSWORD {}").format(sql.Identifier(user), password)
    )
    login = {"HOST": postgres_server.host, "PORT": postgres_server.port, "DATABASE": postgres_server.database}
    login |= {"USER": user, "PASSWORD": password}
    env = {"PROCX_DRIVER": "postgres"} | {f"PROCX_PSQL_{name}": value for name, value in login.items()}
    pools = [env | {"PROCX_PSQL_QUEUE": f"{user}-{number}"} for number in range(20)]
    with ExitStack() as running:
        watchers = [running.enter_context(Watcher(procx, "-watch-hold", "0s", env=pool)) for pool in pools]
        procx.run("send", "job", env=pools[7])
        for number, watcher in enumerate(watchers):
            watcher.wait_for_demand(int(number == 7))
        procx.run("true", env=pools[7])
        watchers[7].wait_for_demand(0)
        held = "SELECT count(*) FROM pg_stat_activity WHERE usename = %s"
        wait_until(lambda: admin.execute(held, [user]).fetchone()[0] <= 2 * 20, "two connections a watcher")


def test_it_exits_for_a_rotated_password_and_logs_neither(procx: Procx, tmp_path: Path) -> None:
    old, new = "old p@ss:/?#%,'\"", "new p@ss:/?#%,'\""
    with Redis(password=old) as server:
        flags = RedisList(server, tmp_path).flags()
        with Watcher(procx, *flags, env={"PROCX_REDIS_PASSWORD": old}) as watcher:
            watcher.wait_for_demand(0)
            pushes, redis = watcher.pushes(), server.client()
            redis.config_set("requirepass", new)
            redis.client_kill_filter(_type="normal", skipme=True)
            assert watcher.process.wait() == 1
            assert wait_until(lambda: pushes.ended) == grpc.StatusCode.OK
            assert "p@ss" not in watcher.process.stderr
        with Watcher(procx, *flags, env={"PROCX_REDIS_PASSWORD": old}) as watcher:
            assert "p@ss" not in wait_until(lambda: watcher.status()["problem"])
            time.sleep(4)
            assert watcher.process.running
        with Watcher(procx, *flags, env={"PROCX_REDIS_PASSWORD": new}) as watcher:
            watcher.wait_for_demand(0)


@running_is_unknown
def test_running_jobs_that_nobody_can_count_are_not_zero(procx: Procx, queue: Queue) -> None:
    with Watcher(procx, *queue.flags()) as watcher:
        with pytest.raises(grpc.RpcError, match="-watch-workers"):
            watcher.demand()
        queue.put("job")
        watcher.wait_for_demand(1)


@running_is_unknown
def test_a_name_without_addresses_means_no_workers(procx: Procx, queue: Queue) -> None:
    # The resolver rejects an empty label without asking a server.
    with Watcher(procx, *queue.flags(), "-watch-workers", "no..workers:9464") as watcher:
        watcher.wait_for_demand(0)


@running_is_unknown
def test_a_silent_worker_is_never_idle(procx: Procx, queue: Queue, ledger: Ledger) -> None:
    addresses = [address(), address()]
    queue.put("a", "b")
    first, second = (
        Client(procx, queue).daemon("-metrics-addr", at, "-lease", "5m", *ledger.gated_job())
        for at in addresses
    )
    ledger.wait_for_starts(2)
    # As in a pod, a watcher is among the addresses. Its answer is no worker's.
    other = Watcher(procx, *NOWHERE)
    everyone = ",".join([*addresses, other.metrics_address])
    with other, Watcher(procx, *queue.flags(), "-watch-workers", everyone, "-watch-target", 5) as watcher:
        watcher.wait_for_demand(2)
        first.signal(signal.SIGSTOP)
        watcher.wait_for_demand(1 + 5)
        assert "does not answer" in watcher.status()["problem"]
        second.signal(signal.SIGSTOP)
        wait_until(lambda: watcher.status()["backlog"]["running"] is None)
        with pytest.raises(grpc.RpcError, match="does not answer"):
            watcher.demand()


def test_the_documented_command(procx: Procx, jobs: RedisList) -> None:
    command = (REPOSITORY / "docs/watcher.md").read_text().split("```sh\nprocx ")[1].split("\n")[0]
    status = address()
    words = command.replace("127.0.0.1:9090", address()).replace("127.0.0.1:9464", status).split()
    jobs.put("job")
    procx.start(*words, *jobs.flags())
    backlog = lambda: json.load(urlopen(f"http://{status}/status"))["backlog"]  # noqa: E731
    assert wait_until(backlog, ignoring=OSError)["waiting"] == 1
