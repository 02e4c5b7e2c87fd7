"""One worker at a time, whatever happens to workers and brokers."""

import signal
import time

from harness import wait_until
from harness.proxy import Proxy
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs
from tests.conformance.takeover import expect_takeover
from tests.ledger import Ledger, is_alive, names


@needs(lambda kind: kind.promises().claims)
def test_a_job_that_outlasts_its_lease_runs_once(queue: Queue, client: Client, ledger: Ledger) -> None:
    workers = [client.daemon("-lease", f"{max(queue.lease, 3)}s", *ledger.gated_job()) for _ in range(2)]
    queue.put("long")
    ledger.wait_for_starts(1)
    time.sleep(max(queue.lease, 3) * 1.5 + 1)
    ledger.open_gate()
    ledger.wait_for_ends(1)
    assert [worker.stop() for worker in workers] == [0, 0]
    assert ledger.attempts("long") == [1]
    client.expect_remaining(0)


@needs(lambda kind: kind.promises().durable)
def test_a_killed_workers_job_comes_back(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("job")
    worker = client.daemon(*ledger.job("sleep 300"))
    ledger.wait_for_starts(1)
    worker.kill()
    client.run("-wait", "60s", *ledger.job())
    assert ledger.done() == ["job"]
    if queue.promises().attempts != "in memory":
        assert ledger.attempts("job") == [1, 2]
    client.expect_remaining(0)


@needs(lambda kind: kind.promises().dead_letters and kind.promises().attempts != "in memory")
def test_a_job_that_kills_its_worker_becomes_a_dead_letter(
    queue: Queue, client: Client, ledger: Ledger
) -> None:
    queue.put("bomb")
    arguments = ["-max-attempts", 2, "-wait", "60s", *ledger.job("kill -9 $PPID")]
    assert [client.run(*arguments, check=False).returncode for _ in range(3)] == [-9, -9, 1]
    assert ledger.attempts("bomb") == [1, 2]
    assert [letter["payload"] for letter in client.dead()] == ["bomb"]


@needs(lambda kind: kind.promises().claims and kind.promises().attempts == "exactly" and kind.names_workers)
def test_a_worker_that_lost_its_claim_stops_the_job(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("job")
    expect_takeover(client, ledger, f"{queue.lease}s")
    client.expect_remaining(1)
    ledger.open_gate()
    client.expect_remaining(0)
    ledger.wait_for_ends(1)
    assert [entry.attempt for entry in ledger.finished] == [2]


def test_sigterm_finishes_the_running_job_and_touches_no_other(
    queue: Queue, client: Client, ledger: Ledger
) -> None:
    queue.put(*names(30))
    worker = client.daemon("-lease", "60s", *ledger.gated_job())
    ledger.wait_for_starts(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("stopping")
    ledger.open_gate()
    assert worker.wait() == 0
    assert len(ledger.started) == len(ledger.finished) == 1
    client.expect_remaining(29)
    client.drain(*ledger.job())
    assert ledger.done() == names(30)
    if queue.promises().attempts == "exactly":
        assert {entry.attempt for entry in ledger.started} == {1}


def test_the_end_of_grace_releases_the_job_uncharged(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("job")
    worker = client.daemon("-lease", "5m", "-grace", "200ms", *ledger.job("sleep 300"))
    ledger.wait_for_starts(1)
    assert worker.stop() == 0
    assert not is_alive(ledger.started[0].pid)
    client.run("-wait", "60s", *ledger.job())
    assert ledger.done() == ["job"]
    assert ledger.attempts("job") == [1, 2 if queue.promises().attempts == "by delivery" else 1]


@needs(lambda kind: kind.proxyable)
def test_a_daemon_outlives_an_outage(queue: Queue, client: Client, procx: Procx, ledger: Ledger) -> None:
    with Proxy(queue.server.port) as proxy:
        behind = Client(procx, queue, proxy.port)
        proxy.cut()
        assert behind.run("-wait", "1s", *ledger.job(), check=False).returncode == 1
        worker = behind.daemon("-lease", "30s", *ledger.gated_job())
        worker.wait_for_log("the broker failed")
        queue.put("during")
        proxy.resume()
        ledger.wait_for_starts(1)

        proxy.cut()
        ledger.open_gate()
        ledger.wait_for_ends(1)
        time.sleep(0.5)
        proxy.resume()
        queue.put("after")
        wait_until(lambda: "after" in ledger.done(), "the next job", 90)
        client.expect_remaining(0)
        assert worker.stop() == 0
    # Only where a claim ends with its connection does the finished job run again.
    assert (
        ledger.done() == ["after", "during"]
        or queue.promises().attempts != "exactly"
        or not queue.names_workers
    )
