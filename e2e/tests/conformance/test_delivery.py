"""Jobs reach the program whole, once, and leave the queue only after they succeed."""

import hashlib
import random
import time
from pathlib import Path

from harness import wait_until
from tests.conformance.client import Client
from tests.conformance.queue import Queue, kinds, needs, promised_rows
from tests.ledger import Ledger, names


def test_every_driver_is_in_the_suite() -> None:
    assert promised_rows() - {kind.row or kind.name for kind in kinds()} == {"local", "redis-pubsub"}


def test_a_one_job_run_takes_one_job(queue: Queue, client: Client, ledger: Ledger) -> None:
    assert client.run("-wait", "0s", *ledger.job()).returncode == 0
    assert ledger.started == []
    queue.put("first", "second")
    client.run("-wait", "30s", *ledger.job())
    assert len(ledger.finished) == 1
    client.expect_remaining(1)
    client.run("-wait", "30s", *ledger.job())
    assert ledger.done() == ["first", "second"]
    assert [entry.attempt for entry in ledger.started] == [1, 1]
    client.expect_remaining(0)


def test_a_drain_runs_each_job_once_and_equal_payloads_are_distinct(
    queue: Queue, client: Client, ledger: Ledger
) -> None:
    payloads = [*names(40), "twin", "twin"]
    queue.put(*payloads)
    totals = client.drain(*ledger.job()).stderr
    assert ledger.done() == payloads
    if queue.parallel:
        assert len({entry.id for entry in ledger.finished}) == len(payloads)
    assert b"42 succeeded, 0 retried, 0 dead" in totals
    if queue.ordered:
        assert [entry.payload for entry in ledger.finished] == payloads
    client.expect_remaining(0)


@needs(lambda kind: kind.promises().claims)
def test_workers_share_a_queue_without_repeating_a_job(queue: Queue, client: Client, ledger: Ledger) -> None:
    workers = [client.daemon("-lease", "30s", "-concurrency", 3, *ledger.job("sleep 0.01")) for _ in range(3)]
    queue.put(*names(100))
    ledger.wait_for_ends(100)
    assert [worker.stop() for worker in workers] == [0, 0, 0]
    assert ledger.done() == names(100)
    client.expect_remaining(0)


@needs(lambda kind: kind.parallel)
def test_slots_run_at_once_and_no_more_than_them(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put(*names(5))
    worker = client.daemon("-concurrency", 3, *ledger.gated_job())
    ledger.wait_for_starts(3)
    time.sleep(0.5)
    assert len(ledger.started) == 3
    ledger.open_gate()
    ledger.wait_for_ends(5)
    assert worker.stop() == 0


@needs(lambda kind: kind.promises().claims)
def test_a_busy_worker_hoards_nothing(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("first", "second")
    client.daemon("-lease", "60s", *ledger.gated_job())
    ledger.wait_for_starts(1)
    client.daemon(*ledger.gated_job())
    ledger.wait_for_starts(2)
    assert [entry.attempt for entry in ledger.started] == [1, 1]


def test_payloads_arrive_intact_by_stdin_and_file(queue: Queue, client: Client, tmp_path: Path) -> None:
    payloads = ["naïve ☃ 'quoted' \"twice\" $(touch pwned) {{key}} %s \\ ;--\n".encode()]
    payloads += [b""] * queue.empty_payloads
    payloads += [b"\x00nul\x00", b"\xff\xfe not utf-8"] * queue.binary_payloads
    noise = random.Random(1).randbytes(queue.largest_payload)
    payloads.append(noise if queue.binary_payloads else noise[: len(noise) // 2].hex().encode())
    for payload in payloads:
        queue.put(payload)
    digest = 'sha256sum >>by-stdin && sha256sum <"$PROCX_JOB_FILE" >>by-file'
    client.drain("-lease", "60s", "-pass-work-as-stdin", "-payload-file", "payload", "sh", "-c", digest)
    for way in ["by-stdin", "by-file"]:
        seen = sorted(line.split()[0] for line in (tmp_path / way).read_text().splitlines())
        assert seen == sorted(hashlib.sha256(payload).hexdigest() for payload in payloads)
    assert not (tmp_path / "pwned").exists()
    assert not list(tmp_path.glob("payload*"))


@needs(lambda kind: kind.promises().sink)
def test_send_takes_arguments_input_and_lines(queue: Queue, client: Client, ledger: Ledger) -> None:
    client.command("send", "a", "b")
    client.command("send", input="c")
    client.command("send", "-lines", input="\ufeffd\r\n\r\ne\n" + "\n".join(names(25)))
    client.drain(*ledger.job())
    assert ledger.done() == ["a", "b", "c", "d", "e", *names(25)]
    if queue.ordered:
        assert [entry.payload for entry in ledger.finished] == ledger.done()


@needs(lambda kind: kind.promises().sink and kind.attributes)
def test_attributes_reach_the_job_on_every_attempt(client: Client) -> None:
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    client.command("send", "-attr", "trace-id=a=b, ü", "-attr", f"traceparent={trace}", "job")
    job = 'echo "$PROCX_ATTR_TRACE_ID|$TRACEPARENT|$PROCX_PAYLOAD"; [ $PROCX_ATTEMPT -ge 2 ]'
    assert client.drain("sh", "-c", job).stdout.decode() == f"a=b, ü|{trace}|job\n" * 2


@needs(lambda kind: kind.promises().sink and kind.delays)
def test_a_delayed_job_waits_for_its_time(client: Client, ledger: Ledger) -> None:
    client.daemon(*ledger.job())
    sent = time.monotonic()
    client.command("send", "-delay", "2s", "later")
    ledger.wait_for_starts(1)
    assert time.monotonic() - sent >= 1.9
    assert ledger.attempts("later") == [1]


@needs(lambda kind: kind.promises().deduplicates)
def test_a_deduplication_id_holds_after_the_job_is_done(client: Client, ledger: Ledger) -> None:
    for payload, key in [("kept", "tick-1"), ("dropped", "tick-1"), ("other", "tick-2")]:
        client.command("send", "-deduplication-id", key, payload)
    client.drain(*ledger.job())
    client.command("send", "-deduplication-id", "tick-1", "late")
    client.drain(*ledger.job())
    assert ledger.done() == ["kept", "other"]


@needs(lambda kind: kind.promises().counts)
def test_stat_counts_without_taking(queue: Queue, client: Client, ledger: Ledger) -> None:
    assert client.stat()["waiting"] == 0
    queue.put(*names(3))
    wait_until(lambda: client.stat()["waiting"] == 3, "three waiting")
    if queue.counts_running:
        client.daemon("-lease", "60s", "-worker-id", "busy one", *ledger.gated_job())
        ledger.wait_for_starts(1)
        wait_until(lambda: [client.stat()[name] for name in ("waiting", "running")] == [2, 1], "one running")
        assert ledger.started[0].attempt == 1
    if queue.counts_running and queue.names_workers:
        [job] = client.stat()["jobs"]
        assert (job["id"], job["attempt"], job["worker"]) == (ledger.started[0].id, 1, "busy one")
        assert "busy one" in client.command("stat")
