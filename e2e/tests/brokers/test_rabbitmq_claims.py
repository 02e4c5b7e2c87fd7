"""Jobs under RabbitMQ's timeouts, restarts and alarms."""

import signal
import time
from collections.abc import Iterator

import pytest

from harness import wait_until
from harness.proxy import Proxy
from harness.servers.rabbitmq import Rabbitmq
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queues.rabbitmq import Classic
from tests.ledger import Ledger, is_alive, names


@pytest.fixture(scope="module")
def watchful(rabbitmq_server: Rabbitmq) -> Iterator[Rabbitmq]:
    """The broker looks for overdue deliveries five times a second, and has a user who may declare
    nothing."""
    rabbitmq_server.control(
        "eval",
        "application:set_env(rabbit, channel_tick_interval, 200),"
        'rabbit_auth_backend_internal:add_user(<<"meek">>, <<"meek">>, <<"test">>),'
        'rabbit_auth_backend_internal:set_permissions(<<"meek">>, <<"/">>, <<"^$">>, <<".*">>, <<".*">>, '
        '<<"test">>).',
    )
    yield rabbitmq_server
    rabbitmq_server.control("eval", "application:set_env(rabbit, channel_tick_interval, 60000).")


def with_timeout(rabbit: Classic, kind: str = "classic") -> None:
    rabbit.channel.queue_delete(rabbit.key)
    arguments = {"x-queue-type": kind, "x-consumer-timeout": 2500}
    rabbit.channel.queue_declare(rabbit.key, durable=True, arguments=arguments)
    rabbit.put("long")


@pytest.mark.usefixtures("watchful")
@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_job_outlasts_the_consumer_timeout_even_while_stopping(
    procx: Procx, rabbit: Classic, ledger: Ledger, kind: str
) -> None:
    with_timeout(rabbit, kind)
    worker = Client(procx, rabbit).daemon(*ledger.gated_job())
    ledger.wait_for_starts(1)
    time.sleep(1.2)
    worker.signal(signal.SIGTERM)
    time.sleep(3)
    ledger.open_gate()
    assert worker.wait() == 0
    assert ledger.attempts("long") == [1]
    assert ledger.done() == ["long"]
    assert rabbit.remaining() == 0


@pytest.mark.usefixtures("watchful")
def test_a_running_daemon_is_free_of_the_consumer_timeout(
    procx: Procx, rabbit: Classic, ledger: Ledger
) -> None:
    with_timeout(rabbit)
    worker = Client(procx, rabbit).daemon(*ledger.job("sleep 4"))
    ledger.wait_for_ends(1)
    assert worker.stop() == 0
    assert ledger.attempts("long") == [1]
    assert "level=warn" not in worker.stderr


def test_a_timeout_that_cannot_be_raised_is_named_and_counted(
    procx: Procx, watchful: Rabbitmq, rabbit: Classic, ledger: Ledger
) -> None:
    with_timeout(rabbit)
    meek = ["-rabbitmq-url", f"amqp://meek:meek@{watchful.address}"]
    client = Client(procx, rabbit)
    worker = client.daemon(*meek, *ledger.gated_job())
    ledger.wait_for_starts(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("consumer_timeout")
    worker.wait_for_log("outcome=lost")
    assert not is_alive(ledger.started[0].pid)
    worker.wait()
    client.run(*ledger.job())
    assert ledger.attempts("long") == [1, 2]


def test_jobs_carry_on_over_a_lost_connection(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    rabbit.put("ends-meanwhile", "runs-on")
    job = ledger.job("until [ -e $PROCX_PAYLOAD ]; do sleep 0.1; done")
    with Proxy(rabbit.server.port) as proxy:
        worker = Client(procx, rabbit, proxy.port).daemon("-concurrency", 2, *job)
        ledger.wait_for_starts(2)
        proxy.cut()
        worker.wait_for_log("the broker failed")
        (procx.folder / "ends-meanwhile").touch()
        ledger.wait_for_ends(1)
        proxy.resume()
        worker.wait_for_log("the broker is back")
        (procx.folder / "runs-on").touch()
        ledger.wait_for_ends(2)
        assert worker.stop() == 0
    assert len(ledger.started) == 2
    assert rabbit.remaining() == 0


def test_a_frozen_worker_loses_its_job_to_another(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    client = Client(procx, rabbit)
    rabbit.put("job")
    frozen = client.daemon("-lease", "3s", *ledger.gated_job())
    ledger.wait_for_starts(1)
    frozen.signal(signal.SIGSTOP)
    client.daemon("-lease", "60s", *ledger.gated_job())
    ledger.wait_for_starts(2)
    frozen.signal(signal.SIGCONT)
    frozen.wait_for_log("outcome=lost")
    assert not is_alive(ledger.started[0].pid)
    assert frozen.stop() == 0
    ledger.open_gate()
    ledger.wait_for_ends(1)
    assert [entry.attempt for entry in ledger.finished] == [2]


def test_a_batch_for_short_jobs_is_handed_back_when_they_turn_long(
    procx: Procx, rabbit: Classic, ledger: Ledger
) -> None:
    client = Client(procx, rabbit)
    job = ledger.job("[ ${PROCX_PAYLOAD%-*} = job ] || sleep 300")
    worker = client.daemon("-lease", "6s", "-grace", "1ms", *job)
    rabbit.put(*names(30))
    ledger.wait_for_ends(30)
    rabbit.put(*(f"long-{number}" for number in range(12)))
    wait_until(lambda: rabbit.remaining() >= 10, "all but the running job and the next to be back")
    assert worker.stop() == 0
    client.drain(*ledger.job())
    assert len(ledger.finished) == 42
    assert {entry.attempt for entry in ledger.started} == {1}


def test_a_daemon_outlives_a_deleted_queue(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    client = Client(procx, rabbit)
    worker = client.daemon(*ledger.job())
    rabbit.put("before")
    ledger.wait_for_ends(1)
    rabbit.channel.queue_delete(rabbit.key)
    worker.wait_for_log("the broker is back")
    rabbit.put("after")
    wait_until(lambda: "after" in ledger.done())


def test_jobs_and_retries_outlive_a_restart(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    client = Client(procx, rabbit)
    client.command("send", "running", "waiting")
    client.command("send", "-delay", "4s", "delayed")
    worker = client.daemon("-lease", "5m", *ledger.gated_job())
    ledger.wait_for_starts(1)
    rabbit.connection.close()
    rabbit.server.control("eval", "rabbit:stop(), rabbit:start().")
    rabbit.connection = rabbit.server.client()
    ledger.open_gate()
    wait_until(lambda: set(ledger.done()) == {"delayed", "running", "waiting"}, timeout=240)
    assert worker.stop() == 0
    assert ledger.attempts("running") == [1]


def test_an_alarm_stops_senders_and_not_workers(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    rabbit.put(*names(3))
    alarm = "{resource_limit, disk, node()}"
    rabbit.server.control("eval", f"rabbit_alarm:set_alarm({{{alarm}, []}}).")
    try:
        sender = procx.start("send", *rabbit.flags(), "-rabbitmq-queue", f"{rabbit.key}.other", "job")
        Client(procx, rabbit).drain(*ledger.job())
        assert sender.wait() == 1
    finally:
        rabbit.server.control("eval", f"rabbit_alarm:clear_alarm({alarm}).")
    assert "memory or disk alarm" in sender.stderr
    assert ledger.done() == names(3)
