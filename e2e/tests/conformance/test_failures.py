"""Retries and dead letters."""

import json
import time

from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs
from tests.ledger import Ledger, names

POISON_FAILS = '[ $PROCX_PAYLOAD != poison ] || { echo "it broke" >&2; exit 7; }'


def test_a_failed_job_stays_in_the_queue(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("job")
    assert client.run("-wait", "30s", *ledger.job("false"), check=False).returncode == 1
    client.expect_remaining(1)
    client.run("-wait", "60s", *ledger.job())
    assert ledger.done() == ["job"]
    if queue.promises().attempts != "in memory":
        assert ledger.attempts("job") == [1, 2]
    assert len({entry.id for entry in ledger.started}) == 1
    client.expect_remaining(0)


@needs(lambda kind: kind.parallel)
def test_a_poison_job_backs_off_and_holds_up_no_other(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("poison", *names(20))
    began = time.monotonic()
    drained = client.drain("-backoff", "1500ms", *ledger.job(POISON_FAILS), check=False)
    assert time.monotonic() - began >= 1.2
    assert drained.returncode == 1
    assert ledger.attempts("poison") == [1, 2, 3]
    assert ledger.done() == names(20)
    if queue.promises().dead_letters:
        [letter] = client.dead()
        assert (letter["payload"], letter["attempts"]) == ("poison", 3)
        assert (letter["error"], letter["stderr"]) == ("exit code 7", "it broke\n")
        client.expect_remaining(0)
    else:
        assert b"no dead-letter store" in drained.stderr
        client.expect_remaining(1)


def test_a_deferred_job_is_not_charged(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("job")
    client.drain("-defer-exit-codes", "75", *ledger.job("[ -e seen ] || { : >seen; exit 75; }"))
    assert ledger.attempts("job") == [1, 2 if queue.promises().attempts == "by delivery" else 1]
    assert ledger.done() == ["job"]


@needs(lambda kind: kind.promises().dead_letters)
def test_dead_letters_are_selected_replayed_and_purged(queue: Queue, client: Client, ledger: Ledger) -> None:
    tagged = queue.promises().sink and queue.attributes
    if tagged:
        client.command("send", "-attr", "colour=red", *names(5))
    else:
        queue.put(*names(5))
    client.drain("-fatal-exit-codes", "3,9", "sh", "-c", "exit 9", check=False)
    letters = client.dead()
    assert sorted(letter["payload"] for letter in letters) == names(5)
    assert {letter["attempts"] for letter in letters} == {1}
    if queue.promises().counts:
        assert client.stat()["dead"] == 5
    assert client.dead("-older-than", "1h") == []
    assert len(client.dead("-newer-than", "1h", "-count", 2)) == 2
    assert names(1)[0] in client.command("dead", "list")

    purged, chosen = letters[1], letters[3]
    assert client.command("dead", "purge", "-id", purged["id"]) == "1 dead letters purged\n"
    client.command("dead", "replay", "-id", chosen["id"])
    job = ledger.job('[ "$PROCX_ATTR_COLOUR" = red ]' if tagged else ":")
    client.drain(*job)
    assert [(entry.payload, entry.attempt) for entry in ledger.finished] == [(chosen["payload"], 1)]
    assert client.command("dead", "replay") == "3 dead letters replayed\n"
    client.drain(*job)
    assert ledger.done() == [name for name in names(5) if name != purged["payload"]]
    assert client.dead() == []


def test_a_dead_letter_endpoint_takes_the_job(
    queue: Queue, client: Client, procx: Procx, ledger: Ledger
) -> None:
    endpoint = ["-dead-letter", "driver=sqlite,sqlite-path=dead.db,sqlite-queue=graves"]
    queue.put("poison")
    client.drain(*endpoint, "-max-attempts", 1, *ledger.job(POISON_FAILS), check=False)
    client.expect_remaining(0)
    stored = procx.run("stat", "-json", "-driver=sqlite", "-sqlite-path=dead.db", "-sqlite-queue=graves")
    assert json.loads(stored.stdout)["waiting"] == 1
    [letter] = client.dead(*endpoint)
    assert (letter["payload"], letter["error"], letter["stderr"]) == ("poison", "exit code 7", "it broke\n")
    if queue.promises().sink:
        client.command("dead", "replay", *endpoint)
        client.drain(*ledger.job())
        assert ledger.done() == ["poison"]
        assert client.dead(*endpoint) == []


def test_a_missing_program_takes_no_job(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("job")
    refused = client.drain("./no-such-program", check=False)
    assert refused.returncode == 2
    assert b"program not found" in refused.stderr
    client.run("-wait", "30s", *ledger.job())
    assert ledger.attempts("job") == [1]


@needs(lambda kind: kind.wrong_credentials is not Queue.wrong_credentials)
def test_wrong_credentials_stop_a_daemon(queue: Queue, client: Client, ledger: Ledger) -> None:
    queue.put("job")
    worker = client.daemon(*queue.wrong_credentials() or [], *ledger.job())
    assert worker.wait() == 1
    assert ledger.started == []
