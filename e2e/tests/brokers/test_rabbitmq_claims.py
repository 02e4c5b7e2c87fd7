"""Jobs under RabbitMQ's outages, restarts and alarms."""

from harness import wait_until
from harness.proxy import Proxy
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queues.rabbitmq import Classic
from tests.conformance.takeover import expect_takeover
from tests.ledger import Ledger, names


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
    rabbit.put("job")
    expect_takeover(Client(procx, rabbit), ledger, "3s")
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
