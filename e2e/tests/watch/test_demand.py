"""The scaling signal, on every driver that can count."""

import time
from collections.abc import Iterator

import grpc
import pytest

from harness import free_port, wait_until
from harness.proxy import Proxy
from harness.watcher import Watcher
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs
from tests.ledger import Ledger, names

pytestmark = needs(lambda kind: kind.promises().counts)


class Pool:
    """A queue's watcher, and room for one worker that it knows of."""

    def __init__(self, procx: Procx, queue: Queue, port: int | None = None) -> None:
        self.client = Client(procx, queue)
        self.worker = ["-metrics-addr", f"127.0.0.1:{free_port()}"]
        flags = ["-watch-workers", self.worker[1], "-watch-hold", "0s", "-watch-interval", "2s"]
        self.watcher = Watcher(procx, *queue.flags(port), *flags, env=queue.env(port))

    def fail(self, attempts: int, backoff: str) -> None:
        """The first retry is at once, so it takes two attempts to put a job off."""
        for _ in range(attempts):
            assert self.client.run("-wait", "30s", "-backoff", backoff, "false", check=False).returncode == 1


@pytest.fixture
def pool(procx: Procx, queue: Queue) -> Iterator[Pool]:
    pool = Pool(procx, queue)
    with pool.watcher:
        pool.watcher.wait_for_demand(0)
        yield pool


def test_demand_is_jobs_due_plus_jobs_running(queue: Queue, pool: Pool, ledger: Ledger) -> None:
    watcher, pushes = pool.watcher, pool.watcher.pushes()
    assert not watcher.is_active()
    assert pushes.values == []

    queue.put(*names(3))
    wait_until(lambda: pushes.values, "a push that no call asked for")
    watcher.wait_for_demand(3)

    worker = pool.client.daemon(*pool.worker, "-lease", "60s", "-concurrency", 3, *ledger.gated_job())
    running = 3 if queue.parallel else 1
    ledger.wait_for_starts(running)
    wait_until(lambda: watcher.status()["backlog"]["running"] == running, "the running jobs to be counted")
    watcher.wait_for_demand(3)
    assert watcher.is_active()
    assert {entry.attempt for entry in ledger.started} == {1}

    queue.put("fourth", "fifth")
    watcher.wait_for_demand(5)
    wait_until(
        lambda: watcher.metrics().get('procx_queue_jobs{state="waiting"}') == 5 - running, "the metric"
    )

    ledger.open_gate()
    watcher.wait_for_demand(0)
    assert not watcher.is_active()
    assert worker.stop() == watcher.process.stop() == 0
    assert ledger.done() == ["fifth", "fourth", *names(3)]
    assert wait_until(lambda: pushes.ended) == grpc.StatusCode.OK
    assert all(pushes.values)


@needs(lambda kind: kind.promises().durable)
def test_the_job_of_a_killed_worker_is_demand(queue: Queue, pool: Pool, ledger: Ledger) -> None:
    queue.put("orphan")
    worker = pool.client.daemon(*pool.worker, *ledger.job("sleep 300"))
    ledger.wait_for_starts(1)
    worker.kill()
    wait_until(lambda: pool.watcher.status()["backlog"]["running"] == 0, "the claim to lapse", 90)
    pool.watcher.wait_for_demand(1)
    pushes = pool.watcher.pushes()
    wait_until(lambda: len(pushes.values) >= 2, "the push to be repeated")


@needs(lambda kind: kind.name == "nats")
def test_retries_that_the_broker_cannot_time_keep_one_worker(queue: Queue, pool: Pool) -> None:
    for job in names(3):
        queue.put(job)
        pool.fail(2, backoff="5m")
    pool.watcher.wait_for_demand(1)
    pushes = pool.watcher.pushes()
    wait_until(lambda: len(pushes.values) >= 2, "the push to be repeated")
    assert pool.watcher.demand() == 1


@needs(lambda kind: kind.promises().attempts != "in memory" and kind.name != "nats")
def test_a_retry_is_demand_only_once_it_is_due(queue: Queue, pool: Pool) -> None:
    queue.put("job")
    pool.fail(2, backoff="3s")
    # This count replaces those from before the failures. Nothing asks for the next.
    pool.watcher.demand()
    pushes = pool.watcher.pushes()
    wait_until(lambda: pushes.values, "the retry to wake a worker")
    pool.watcher.wait_for_demand(1)
    pool.fail(1, backoff="5m")
    pool.watcher.wait_for_demand(0)


@needs(lambda kind: kind.proxyable)
def test_a_failed_count_is_an_error_and_never_zero(queue: Queue, procx: Procx) -> None:
    queue.put("job")
    with Proxy(queue.server.port) as proxy, Pool(procx, queue, proxy.port).watcher as watcher:
        watcher.wait_for_demand(1)
        proxy.cut()
        wait_until(lambda: watcher.status()["problem"], "the count to fail")
        time.sleep(0.3)
        for call in [watcher.demand, watcher.is_active]:
            with pytest.raises(grpc.RpcError) as failure:
                call()
            assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
        assert watcher.status()["backlog"] is None
        assert set(watcher.metrics()) == {"procx_queue_up", "procx_queue_count_failures_total"}
        assert (watcher.get("readyz"), watcher.get("healthz"), watcher.target()) == ("ok\n", "ok\n", 1)
        proxy.resume()
        watcher.wait_for_demand(1)
        assert watcher.status()["problem"] is None
