"""Jobs that outlast RabbitMQ's consumer timeout."""

import signal
from collections.abc import Iterator

import pytest

from harness import wait_until
from harness.servers.rabbitmq import Rabbitmq
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queues.rabbitmq import Classic
from tests.ledger import Ledger, is_alive


@pytest.fixture(scope="module", autouse=True)
def impatient(rabbitmq_server: Rabbitmq) -> Iterator[None]:
    """The broker's consumer_timeout is a second, and it looks for overdue deliveries all the time."""

    def configure(timeout: int, tick: int) -> None:
        values = f"[{{consumer_timeout, {timeout}}}, {{channel_tick_interval, {tick}}}]"
        rabbitmq_server.control("eval", f"application:set_env([{{rabbit, {values}}}]).")

    configure(1000, 100)
    yield
    configure(1_800_000, 60_000)


def with_timeout(rabbit: Classic, kind: str, millis: int) -> None:
    rabbit.channel.queue_delete(rabbit.key)
    arguments = {"x-queue-type": kind, "x-consumer-timeout": millis}
    rabbit.channel.queue_declare(rabbit.key, durable=True, arguments=arguments)


def test_a_queue_that_procx_declares_is_free_of_the_consumer_timeout(
    procx: Procx, rabbit: Classic, ledger: Ledger
) -> None:
    rabbit.channel.queue_delete(rabbit.key)
    client = Client(procx, rabbit)
    client.command("send", "long")
    workers = [client.daemon("-lease", "60s", *ledger.job("sleep 3")) for _ in range(2)]
    ledger.wait_for_ends(1)
    assert [worker.stop() for worker in workers] == [0, 0]
    assert ledger.attempts("long") == [1]
    assert not any("consumer_timeout" in worker.stderr for worker in workers)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_lone_worker_keeps_its_job_past_the_consumer_timeout_even_while_stopping(
    procx: Procx, rabbit: Classic, ledger: Ledger, kind: str
) -> None:
    with_timeout(rabbit, kind, 2500)
    rabbit.put("long")
    worker = Client(procx, rabbit).daemon(*ledger.gated_job())
    ledger.wait_for_starts(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("consumer_timeout")
    ledger.open_gate()
    assert worker.wait() == 0
    assert ledger.attempts("long") == [1]
    assert ledger.done() == ["long"]
    assert rabbit.remaining() == 0


def test_a_job_that_timed_out_to_another_worker_is_stopped_and_counted(
    procx: Procx, rabbit: Classic, ledger: Ledger
) -> None:
    client = Client(procx, rabbit)
    rabbit.put("long")
    first = client.daemon(*ledger.job("sleep 300"))
    ledger.wait_for_starts(1)
    client.daemon(*ledger.job())
    first.wait_for_log("outcome=lost")
    assert "consumer_timeout" in first.stderr
    assert not is_alive(ledger.started[0].pid)
    ledger.wait_for_ends(1)
    assert ledger.finished[0].attempt >= 2


def test_timeouts_never_reach_a_quorum_queues_delivery_limit(
    procx: Procx, rabbit: Classic, ledger: Ledger
) -> None:
    with_timeout(rabbit, "quorum", 300)
    rabbit.put("long")
    Client(procx, rabbit).daemon("-lease", "1s", *ledger.job("[ $PROCX_ATTEMPT != 1 ] || sleep 300"))
    wait_until(ledger.done, "the job to go round as a fresh copy", 120)
    assert not is_alive(ledger.started[0].pid)
