"""procx up, and the same from a Rust program."""

import json
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pika
import pytest
import yaml

from harness import wait_until
from harness.servers.rabbitmq import Rabbitmq
from harness.servers.redis import Redis
from harness.worker import Process, Procx, binary
from tests.brokers.test_results import DAY, result_key
from tests.ledger import Ledger, names
from tests.pages import blocks, shell, start_shell


def echo_configuration(**job: object) -> dict[str, Any]:
    """The configuration that Jupiter's manual begins with."""
    return {
        "exchanges": {"main": {"type": "topic", "autodelete": True, "default": True}},
        "queues": {"echo": {"autodelete": True, "exchange": "main", "routing": "#", "durable": False}},
        "jobs": {"echo": {"worker": "myjob", "queue": "echo", **job}},
    }


class Site:
    """Starts configurations, and speaks to their exchange."""

    def __init__(self, procx: Procx, rabbitmq: Rabbitmq, redis: Redis) -> None:
        self.procx, self.redis = procx, redis.client()
        self.servers = {"mqurl": rabbitmq.url.removesuffix("%2f"), "redisurl": redis.address}
        self.connection = rabbitmq.client()
        self.channel = self.connection.channel()

    def write(self, configuration: dict[str, Any]) -> str:
        (self.procx.folder / "jobs.json").write_text(
            json.dumps({**self.servers, **configuration}, indent="\t")
        )
        return "jobs.json"

    def up(self, configuration: dict[str, Any], *flags: object) -> Process:
        worker = self.procx.start("up", *flags, self.write(configuration))
        self.wait_for_consumers(*(job["queue"] for job in configuration["jobs"].values()))
        return worker

    def wait_for_consumers(self, *queues: str) -> None:
        def consumed() -> bool:
            with self.connection.channel() as channel:
                return all(
                    channel.queue_declare(queue, passive=True).method.consumer_count for queue in queues
                )

        wait_until(consumed, "the jobs to start", ignoring=pika.exceptions.ChannelClosedByBroker)

    def listen(self, routing_key: str, exchange: str = "main") -> None:
        self._inbox = self.channel.queue_declare("", exclusive=True).method.queue
        self.channel.queue_bind(self._inbox, exchange, routing_key)

    def heard(self) -> Any:
        return wait_until(lambda: (got := self.channel.basic_get(self._inbox, auto_ack=True))[0] and got)

    def publish(self, name: str, body: str, message_id: str | None = None, exchange: str = "main") -> None:
        self.channel.basic_publish(
            exchange, name, body, pika.BasicProperties(type=name, message_id=message_id)
        )


@pytest.fixture
def site(procx: Procx, rabbitmq_server: Rabbitmq, redis_server: Redis) -> Iterator[Site]:
    site = Site(procx, rabbitmq_server, redis_server)
    yield site
    procx.close()
    channel = site.connection.channel()
    for queue in ["echo", "echo.procx.dead", "second", "spare", "thumbnails", "thumbnails-done"]:
        channel.queue_delete(queue)
    for exchange in ["main", "outer", "images"]:
        channel.exchange_delete(exchange)
    site.connection.close()


def test_the_echo_configuration(site: Site) -> None:
    worker = site.up({**echo_configuration(), "workers": {"myjob": ["cat"]}})
    site.publish("echo", '{"hi":"heya"}')
    wait_until(lambda: worker.stdout == '{"hi":"heya"}')
    assert worker.stop() == 0
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="no queue"):
        site.channel.queue_declare("echo", passive=True)


def test_the_publish_configuration(site: Site) -> None:
    myjob = 'echo ran >>runs; printf "{success:true}"'
    worker = site.up({**echo_configuration(publish="myresult"), "workers": {"myjob": myjob}})
    site.listen("myresult")
    site.publish("echo", '{"hi":"heya"}', "m1")
    delivery, sent, body = site.heard()
    assert (body, delivery.routing_key, sent.type) == (b"{success:true}", "myresult", "myresult")
    assert (sent.correlation_id, sent.app_id) == ("m1", result_key("m1", "echo"))
    assert sent.expiration == str(DAY * 1000)
    assert not site.redis.exists(sent.app_id)
    # The queue is bound to #, so the result comes back to it.
    worker.wait_for_log("own results, which are not run")
    assert worker.stop() == 0
    assert (site.procx.folder / "runs").read_text() == "ran\n"
    assert "job=echo msg=job id=m1 attempt=1" in worker.stderr


def test_a_queue_bound_to_the_key_of_its_results_runs_them(site: Site) -> None:
    countdown = "[ $PROCX_PAYLOAD = 0 ] && echo zero >runs || printf $((PROCX_PAYLOAD - 1))"
    configuration = {**echo_configuration(publish="again"), "workers": {"myjob": countdown}}
    configuration["queues"]["echo"]["routing"] = "again"
    site.up(configuration)
    site.publish("again", "3")
    wait_until((site.procx.folder / "runs").exists)


def test_results_of_a_namesake_in_another_file_are_run(site: Site, ledger: Ledger) -> None:
    site.up({**echo_configuration(publish="myresult"), "workers": {"myjob": ledger.job()}})
    theirs = pika.BasicProperties(correlation_id="m1", app_id=result_key("m1", "echo"))
    site.channel.basic_publish("main", "theirs", "job", theirs)
    ledger.wait_for_ends(1)


def test_numbers_in_names_and_commands_stay_as_written(site: Site) -> None:
    (site.procx.folder / "jobs.yaml").write_text(
        "exchanges: {main: {type: direct, durable: no}}\n"
        "queues: {echo: {exchange: main, routing: 1.10, arguments: {x-max-length: 10}}}\n"
        "jobs: {007: {queue: echo, worker: 7, concurrency: 2}}\n"
        "workers: {7: [echo, 007, 1e3, no]}\n"
    )
    worker = site.procx.start("up", "-rabbitmq-url", site.servers["mqurl"], "jobs.yaml")
    site.wait_for_consumers("echo")
    site.publish("1.10", "job")
    worker.wait_for_log("job=007 msg=job")
    assert worker.stdout == "007 1e3 no\n"


@pytest.mark.parametrize("destination", ["redis", "both"])
def test_the_built_in_echo_stores_its_result(site: Site, destination: str) -> None:
    configuration = echo_configuration(
        worker="echo", publish="myresult", destination=destination, expires="3d"
    )
    configuration["queues"]["echo"]["routing"] = "echo"
    worker = site.up(configuration)
    site.listen("myresult")
    site.publish("echo", "not JSON", "garbled")
    site.publish("echo", ' {"a": [1]} "more"', destination)
    key = result_key(destination, "echo")
    assert wait_until(lambda: site.redis.get(key)) == b'{"a": [1]}'
    assert 2 * DAY < site.redis.ttl(key) <= 3 * DAY
    worker.wait_for_log("the payload is not JSON")
    assert worker.stop() == 0
    site.publish("myresult", "the end")
    assert site.heard()[2] == (b'{"a": [1]}' if destination == "both" else b"the end")


def test_every_job_runs_in_one_process_and_stops_safely(site: Site, ledger: Ledger) -> None:
    configuration = {
        "channel": {"prefetch_count": 2, "prefetch_size": 0},
        "exchanges": {
            "outer": {"type": "fanout", "durable": True},
            "main": {"type": "direct", "bind": [{"exchange": "outer"}]},
        },
        "queues": {
            name: {"exchange": "main", "routing": name, "private": True}
            for name in ["echo", "second", "spare"]
        },
        "jobs": {
            "a": {"queue": "echo", "worker": "gated"},
            "b": {"queue": "second", "worker": "gated", "concurrency": 3},
        },
        "workers": {"gated": ledger.gated_job()},
    }
    worker = site.up(configuration)
    site.channel.exchange_declare("outer", "fanout", durable=True)
    site.channel.queue_declare("spare", durable=True)
    for name in names(4):
        for queue in ["echo", "second"]:
            site.publish(queue, f"{queue}/{name}", exchange="outer")
    ledger.wait_for_starts(5)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("stopping")
    ledger.open_gate()
    assert worker.wait() == 0
    assert [payload.split("/")[0] for payload in ledger.done()] == ["echo"] * 2 + ["second"] * 3
    assert "level=warn" not in worker.stderr


def test_a_file_without_jobs_only_declares(site: Site) -> None:
    file = site.write({"Queues": {"spare": {"DURABLE": True, "autodelte": True}}})
    declared = site.procx.run("up", file)
    assert b"key=queues.spare.autodelte did_you_mean=autodelete" in declared.stderr
    site.channel.queue_declare("spare", passive=True)


def test_a_refused_declaration_stops_every_job(site: Site) -> None:
    site.channel.exchange_declare("main", "direct")
    refused = site.procx.run("up", site.write(echo_configuration(worker="echo")), check=False)
    assert refused.returncode == 1
    assert b"cannot declare exchanges.main: PRECONDITION_FAILED" in refused.stderr


def test_the_documented_file(site: Site) -> None:
    (site.procx.folder / "jobs.yaml").write_text(*blocks("up.md", "yaml"))
    env: dict[str, object] = {
        "PROCX_RABBITMQ_URL": site.servers["mqurl"],
        "PROCX_REDIS_HOST": site.servers["redisurl"],
    }
    up, send = blocks("up.md", "sh")
    start_shell(site.procx, up, env)
    site.wait_for_consumers("thumbnails")
    assert shell(site.procx, send, env) == "resized cat.png\n"
    assert (
        wait_until(lambda: site.channel.basic_get("thumbnails-done", auto_ack=True)[2])
        == b"resized cat.png\n"
    )


def broken(*path: str, value: object) -> str:
    configuration = place = echo_configuration(worker="echo")
    for key in path[:-1]:
        place = place.setdefault(key, {})
    place[path[-1]] = value
    return yaml.safe_dump(configuration)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{\n "mqurl": "amqp://u:hunter2@h",\n "jobs": {]\n}', "line 3, column"),
        ("- a list", "must be an object"),
        ("mqurl:amqp://u:hunter2@h: 1", "has no exchanges, queues or jobs"),
        ("queues:\n  q:\n    routing: #\n", "queues.q.routing: is empty; in YAML, write # in quotes"),
        (
            broken("jobs", "echo", "queue", value="ecoh"),
            'jobs.echo.queue: "ecoh" is not under queues; did you mean echo?',
        ),
        (broken("jobs", "echo", "queue", value=None), "jobs.echo: missing field `queue`"),
        (broken("jobs", "echo", "worker", value="nobody"), 'jobs.echo.worker: "nobody" is not under workers'),
        (broken("jobs", "echo", "expires", value="soon"), "jobs.echo.expires:"),
        (broken("jobs", "echo", "destination", value="disk"), "jobs.echo.destination:"),
        (broken("jobs", "echo", "concurrency", value=-1), "jobs.echo.concurrency:"),
        (broken("jobs", "echo", "Queue", value="echo"), "is given twice"),
        (broken("queues", "echo", "exchange", value="other"), "queues.echo.exchange:"),
        (broken("exchanges", "main", "type", value=None), "exchanges.main: missing field `type`"),
        (broken("workers", "echo", value=["no-such-program"]), "workers.echo: program not found"),
        (broken("workers", "echo", value=" "), "workers.echo: is empty"),
        (broken("workers", "echo", value=[]), "workers.echo: is empty"),
        (broken("workers", "echo", value={"run": "true"}), "workers.echo: must be a shell command"),
        (broken("mqurl", value="amqp://u:hunter2/x@127.0.0.1:1"), "mqurl: is not of the form"),
    ],
)
def test_errors_name_the_place(procx: Procx, tmp_path: Path, text: str, says: str) -> None:
    (tmp_path / "jobs.yaml").write_text(
        text if "mqurl" in text else f"{text}\n" + "mqurl: amqp://127.0.0.1:1" * (":" in text)
    )
    refused = procx.run("up", "jobs.yaml", check=False)
    assert refused.returncode == 2
    assert "procx: jobs.yaml: " in refused.stderr.decode()
    assert says in refused.stderr.decode()
    assert b"hunter2" not in refused.stderr


def test_a_rust_program_runs_a_configuration_on_its_own_function(site: Site) -> None:
    configuration = echo_configuration(publish="myresult", destination="both")
    configuration["queues"]["echo"]["routing"] = "echo"
    program = site.procx.spawn(binary("examples/up"), site.write(configuration))
    site.wait_for_consumers("echo")
    site.listen("myresult")
    site.publish("echo", "hello", "rust")
    _, sent, body = site.heard()
    assert (body, site.redis.get(sent.app_id)) == (b"5 bytes", b"hello")
    assert program.stop() == 0


def test_a_rust_program_enqueues_and_works(procx: Procx, redis_server: Redis) -> None:
    (command,) = blocks("library.md", "sh")
    command = command.replace("cargo run --example round_trip --", str(binary("examples/round_trip")))
    printed = shell(procx, command, {"PROCX_REDIS_HOST": redis_server.address})
    assert printed == "Hello, world!\n2 succeeded, 0 retried, 0 dead\n"
