"""What the engine does for every driver, shown on a Redis list."""

import json
import os
import pty
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from harness import free_port, wait_until
from harness.proxy import Proxy
from harness.servers.redis import Redis
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queues.redis import RedisList
from tests.ledger import Ledger, is_alive, names
from tests.probes import get


@pytest.fixture
def jobs(redis_server: Redis, tmp_path: Path) -> Iterator[RedisList]:
    queue = RedisList(redis_server, tmp_path)
    yield queue
    queue.close()


@pytest.fixture
def client(procx: Procx, jobs: RedisList) -> Client:
    return Client(procx, jobs)


@pytest.mark.parametrize("fault", ["exit", "term", "kill"])
def test_twenty_jobs_survive_twenty_faults(
    jobs: RedisList, client: Client, ledger: Ledger, fault: str
) -> None:
    jobs.put(*names(20))
    for count in range(1, 21):
        worker = client.daemon(
            "-keep-going=false", "-grace=0s", *ledger.job("false" if fault == "exit" else "sleep 300")
        )
        ledger.wait_for_starts(count)
        if fault != "exit":
            worker.signal(signal.SIGTERM if fault == "term" else signal.SIGKILL)
        assert worker.wait() == {"exit": 1, "term": 0, "kill": -9}[fault]
    assert jobs.remaining() == 20
    client.drain("-max-attempts", 25, *ledger.job())
    assert ledger.done() == names(20)


def test_a_second_signal_releases_the_job(jobs: RedisList, client: Client, ledger: Ledger) -> None:
    jobs.put("first", "second")
    worker = client.daemon(*ledger.job("sleep 300"))
    ledger.wait_for_starts(1)
    worker.signal(signal.SIGINT)
    worker.wait_for_log("stopping")
    assert is_alive(ledger.started[0].pid)
    assert worker.stop() == 0
    assert jobs.redis.lrange(jobs.key, 0, -1) == [b"first", b"second"]


def test_a_daemon_ends_at_a_failure_unless_it_keeps_going(
    jobs: RedisList, client: Client, ledger: Ledger
) -> None:
    jobs.put("good", "bad", "unreached")
    assert client.run("-daemon", *ledger.job("[ $PROCX_PAYLOAD != bad ]"), check=False).returncode == 1
    assert [entry.payload for entry in ledger.started] == ["good", "bad"]
    assert jobs.remaining() == 2


def test_a_reserve_stuck_behind_a_slow_job_goes_back(jobs: RedisList, client: Client, ledger: Ledger) -> None:
    jobs.put(*names(5), "slow", "a", "b")
    client.daemon(*ledger.job("[ $PROCX_PAYLOAD != slow ] || sleep 300"))
    ledger.wait_for_starts(6)
    wait_until(lambda: jobs.redis.lrange(jobs.key, 0, -1) == [b"a", b"b"], "the reserve to return")


def test_memory_follows_the_slots_and_not_the_backlog(jobs: RedisList, client: Client) -> None:
    def peak(count: int) -> int:
        jobs.put(*[b"x" * (1 << 20)] * count)
        worker = client.daemon("-pass-work-as-stdin", "true")
        client.expect_remaining(0)
        status = Path(f"/proc/{worker.pid}/status").read_text()
        worker.stop()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) >> 10

    assert peak(200) < peak(20) + 40


def test_each_job_is_one_log_line_without_its_payload(jobs: RedisList, client: Client) -> None:
    jobs.put("confidential")
    done = client.drain("-log-format=json", "-worker-id=w1", "sh", "-c", "[ $PROCX_ATTEMPT = 2 ]")
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert [(line["attempt"], line["outcome"]) for line in lines[:2]] == [(1, "retried"), (2, "succeeded")]
    assert all(line["id"] and line["duration_ms"] > 0 for line in lines[:2])
    assert [line["worker"] for line in lines] == ["w1"] * 3
    assert b"confidential" not in done.stderr


def test_a_drain_on_a_terminal_shows_progress(jobs: RedisList, procx: Procx) -> None:
    jobs.put("a", "b")
    ours, theirs = pty.openpty()
    command = [str(word) for word in (procx.path, *jobs.flags(), "-drain", "sleep", "0.6")]
    subprocess.run(command, stderr=theirs, env=procx.environment(), check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert b"\r\x1b[K1 succeeded, 0 failed, 1 running" in shown
    assert b"\r\x1b[K2 succeeded, 0 retried, 0 dead" in shown


def test_probes_follow_the_broker_through_a_stall(jobs: RedisList, procx: Procx, ledger: Ledger) -> None:
    port = free_port()
    with Proxy(jobs.server.port) as proxy:
        Client(procx, jobs, proxy.port).daemon("-metrics-addr", f"127.0.0.1:{port}", *ledger.gated_job())
        wait_until(lambda: get(port, "/readyz")[0] == 200, "readiness")
        proxy.stall()
        wait_until(lambda: "did not answer" in get(port, "/readyz")[1], "the stall to show")
        assert get(port, "/healthz")[0] == 200
        assert "procx_broker_down 1" in get(port, "/metrics")[1]
        proxy.resume()
        jobs.put("job")
        ledger.wait_for_starts(1)
        assert json.loads(get(port, "/status")[1])["running"] == 1
        ledger.open_gate()
        wait_until(lambda: 'procx_jobs_total{outcome="succeeded"} 1' in get(port, "/metrics")[1], "the count")


def test_a_restarted_broker_hears_of_what_finished_meanwhile(
    procx: Procx, ledger: Ledger, tmp_path: Path
) -> None:
    with Redis() as server:
        jobs = RedisList(server, tmp_path)
        jobs.put("during")
        worker = Client(procx, jobs).daemon("-lease=60s", *ledger.gated_job())
        ledger.wait_for_starts(1)
        server.kill()
        ledger.open_gate()
        worker.wait_for_log("operation=settle")
        server.start()
        jobs.put("after")
        wait_until(lambda: jobs.remaining() == 0, "both to be settled")
        assert ledger.done() == ["after", "during"]


def test_a_rate_limits_the_starts(jobs: RedisList, client: Client) -> None:
    jobs.put(*names(11))
    began = time.monotonic()
    client.drain("-rate", "10/s", "-concurrency", 4, "true")
    assert time.monotonic() - began >= 1
