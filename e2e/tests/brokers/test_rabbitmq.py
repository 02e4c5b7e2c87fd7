"""RabbitMQ's queues, properties, exchanges and TLS."""

import json
from pathlib import Path

import pika
import pytest

from harness import wait_until
from harness.certificates import Certificates
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queues.rabbitmq import Classic
from tests.ledger import Ledger, names
from tests.pages import blocks, shell


def test_a_missing_queue_is_declared_durable(procx: Procx, rabbit: Classic) -> None:
    rabbit.channel.queue_delete(rabbit.key)
    url = rabbit.server.url.removesuffix("/%2f")
    flags = ["-rabbitmq-url", url, "-rabbitmq-queue", rabbit.key, "-driver", "rabbitmq"]
    assert Client(procx, rabbit).stat()["waiting"] == 0
    worker = procx.start(*flags, "bash", "-c", "echo the payload is: $PROCX_PAYLOAD")
    wait_until(
        lambda: rabbit.connection.channel().queue_declare(rabbit.key, passive=True), ignoring=Exception
    )
    # A producer's own plain declaration must still match.
    rabbit.channel.queue_declare(rabbit.key, durable=True)
    rabbit.put("hello")
    assert worker.wait() == 0
    assert worker.stdout == "the payload is: hello\n"


def test_the_page_on_rabbitmq(procx: Procx, rabbit: Classic) -> None:
    rabbit.put("hello")
    (command,) = blocks("drivers/rabbitmq.md", "sh")
    command = command.replace("amqp://guest:guest@localhost:5672", rabbit.server.url)
    assert shell(procx, command.replace("my-queue", rabbit.key), {}) == "the payload is: hello\n"


def test_one_job_runs_keep_the_order(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    rabbit.put(*names(5))
    env = {"PROCX_RABBITMQ_URL": rabbit.server.url.removesuffix("%2f"), "PROCX_RABBITMQ_QUEUE": rabbit.key}
    for _ in range(5):
        procx.run("-driver", "rabbitmq", *ledger.job(), env=env)
    assert [(entry.payload, entry.attempt) for entry in ledger.finished] == [(name, 1) for name in names(5)]


def test_properties_reach_the_job_and_survive_retries_and_replay(procx: Procx, rabbit: Classic) -> None:
    rabbit.channel.queue_bind(rabbit.key, "amq.topic", f"{rabbit.key}.*")
    headers = {"count": 3, "nested": {"list": [1, True]}}
    sent = pika.BasicProperties(
        message_id="m1", content_type="text/plain", type="order", priority=4, user_id="procx", headers=headers
    )
    rabbit.channel.basic_publish("amq.topic", f"{rabbit.key}.new", "job", sent)
    client = Client(procx, rabbit)
    variables = ["JOB_ID", "ATTR_CONTENT_TYPE", "ATTR_TYPE", "ATTR_COUNT", "ATTR_NESTED", "ATTR_ROUTING_KEY"]
    job = "echo " + " ".join(f'"$PROCX_{name}"' for name in variables) + "$PROCX_ATTR_X_DEATH; false"
    seen = client.drain("sh", "-c", job, check=False).stdout.decode()
    assert seen == f'm1 text/plain order 3 {{"list":[1,true]}} {rabbit.key}.new\n' * 3

    client.command("dead", "replay")
    _, again, body = rabbit.channel.basic_get(rabbit.key, auto_ack=True)
    assert (body, again.message_id, again.priority, again.delivery_mode) == (b"job", "m1", 4, 2)
    assert again.headers == {**headers, "routing-key": f"{rabbit.key}.new"}


def test_send_writes_persistent_messages_with_headers(procx: Procx, rabbit: Classic) -> None:
    Client(procx, rabbit).command("send", "-attr", "content-type=text/csv", "-deduplication-id", "t1", "a,b")
    _, sent, body = rabbit.channel.basic_get(rabbit.key, auto_ack=True)
    assert (body, sent.delivery_mode, sent.message_id, sent.content_type) == (b"a,b", 2, "t1", "text/csv")


def test_send_fails_unless_a_queue_took_the_message(procx: Procx, rabbit: Classic) -> None:
    def refusal(*flags: object, payload: bytes = b"job") -> str:
        sent = procx.run("send", *rabbit.flags(), *flags, input=payload, check=False)
        assert sent.returncode == 1
        return sent.stderr.decode()

    assert "has no queue bound" in refusal("-rabbitmq-exchange", "amq.direct")
    assert "there is no exchange nowhere" in refusal("-rabbitmq-exchange", "nowhere")
    assert "max_message_size" in refusal(payload=bytes(rabbit.largest_payload + 1))
    assert "255 bytes" in refusal("-attr", "n" * 256 + "=v")
    assert "the attribute name CC is reserved" in refusal("-attr", "CC=other")
    assert rabbit.remaining() == 0
    rabbit.channel.queue_delete(rabbit.key)
    rabbit.channel.queue_declare(
        rabbit.key, durable=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"}
    )
    assert "is it full?" in refusal()


def test_a_retry_gets_back_into_a_full_queue(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    rabbit.channel.queue_delete(rabbit.key)
    rabbit.channel.queue_declare(
        rabbit.key, durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"}
    )
    rabbit.put("first")
    job = "until [ -e gate ]; do sleep 0.1; done; [ $PROCX_PAYLOAD$PROCX_ATTEMPT != first1 ]"
    Client(procx, rabbit).daemon(*ledger.job(job))
    ledger.wait_for_starts(1)
    rabbit.put("second")
    ledger.open_gate()
    ledger.wait_for_ends(2)
    assert ledger.attempts("first") == [1, 2]


def test_listing_dead_letters_leaves_them_in_order(procx: Procx, rabbit: Classic) -> None:
    client = Client(procx, rabbit)
    client.command("send", *names(150))
    client.drain("-fatal-exit-codes", 1, "sh", "-c", "[ ${PROCX_PAYLOAD%0} != $PROCX_PAYLOAD ]", check=False)
    dead = [name for name in names(150) if not name.endswith("0")]
    assert [letter["payload"] for letter in client.dead("-count", 70)] == dead[:70]
    wait_until(lambda: client.stat()["dead"] == len(dead))
    assert [letter["payload"] for letter in client.dead()] == dead


def test_a_queue_serves_as_a_dead_letter_endpoint(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    client, endpoint = Client(procx, rabbit), ["-dead-letter", f"rabbitmq-queue={rabbit.key}.graves"]
    rabbit.put(*names(3))
    client.drain(*endpoint, "-max-attempts", 1, "false", check=False)
    assert sorted(letter["payload"] for letter in client.dead(*endpoint)) == names(3)
    client.command("dead", "replay", *endpoint)
    client.drain(*ledger.job())
    assert ledger.done() == names(3)
    assert client.dead(*endpoint) == []


def test_topology_is_declared_on_connecting(procx: Procx, rabbit: Classic, ledger: Ledger) -> None:
    name = f"{rabbit.key}.declared"
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": 7}
    topology = {
        "exchanges": {name: {"type": "topic", "default": True}},
        "queues": {name: {"exchange": name, "routing": "a.*", "arguments": arguments}},
    }
    flags = [*rabbit.flags(), "-rabbitmq-queue", name, "-rabbitmq-topology", json.dumps(topology)]
    procx.run("send", *flags, "-rabbitmq-routing-key", "a.b", "job")
    rabbit.channel.queue_declare(name, durable=True, arguments=arguments)
    procx.run(*flags, *ledger.job('[ "$PROCX_ATTR_TYPE" = a.b ]'))
    assert ledger.done() == ["job"]

    clash = json.dumps({"queues": {name: {"durable": False}}})
    refused = procx.run(*flags, "-rabbitmq-topology", clash, "-daemon", "true", check=False)
    assert refused.returncode == 1
    assert f"cannot declare queues.{name}" in refused.stderr.decode()


def test_tls_with_a_private_authority_and_a_client_certificate(
    procx: Procx, rabbit: Classic, certificates: Certificates, ledger: Ledger, tmp_path: Path
) -> None:
    server = rabbit.server
    url = f"amqps://{server.user}:{server.password}@localhost:{server.tls_port}"
    flags = [*rabbit.flags(), "-rabbitmq-url", url]

    def tls(authority: Certificates, identity: Certificates) -> list[object]:
        return [
            *("-rabbitmq-tls-ca-file", authority.ca),
            *("-rabbitmq-tls-cert-file", identity.client_cert),
            *("-rabbitmq-tls-key-file", identity.client_key),
        ]

    procx.run("send", *flags, *tls(certificates, certificates), "job")
    stranger = Certificates(tmp_path / "stranger")
    for untrusted in [[], tls(stranger, certificates), tls(certificates, stranger)]:
        refused = procx.run(*flags, *untrusted, *ledger.job(), check=False)
        assert refused.returncode == 1
        assert b"cannot connect" in refused.stderr
    assert b"TLS" in procx.run(*flags, "-daemon", "true", check=False).stderr
    procx.run(*flags, *tls(certificates, certificates), *ledger.job())
    assert ledger.done() == ["job"]


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["-rabbitmq-url", "amqp://user:hunter2/x@127.0.0.1:1"], "-rabbitmq-url: is not of the form"),
        (["-rabbitmq-url", "hunter2://127.0.0.1:1"], "-rabbitmq-url: is not of the form"),
        (["-rabbitmq-tls-ca-file", "ca.pem"], "must begin with amqps://"),
        (["-rabbitmq-queue", ""], "-rabbitmq-queue: is required"),
        (["-rabbitmq-queue", "q" * 231], "-rabbitmq-queue: is longer than 230 bytes"),
        (["-rabbitmq-routing-key", "key"], "needs -rabbitmq-exchange"),
        (["-rabbitmq-topology", '{"queues": {"q": {"exchange": "e"}}}'], "queues.q.exchange"),
    ],
)
def test_bad_settings_are_named(procx: Procx, flags: list[str], says: str) -> None:
    good = ["-driver", "rabbitmq", "-rabbitmq-url", "amqp://user:hunter2@127.0.0.1:1", "-rabbitmq-queue", "q"]
    refused = procx.run(*good, *flags, "true", check=False)
    assert refused.returncode == 2
    assert says in refused.stderr.decode()
    assert b"hunter2" not in refused.stderr
