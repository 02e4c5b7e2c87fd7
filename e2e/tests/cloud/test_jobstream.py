"""Jobstream's configuration and wire format, and the commands in the cloud drivers' pages."""

import json
from base64 import b64decode, b64encode
from pathlib import Path

import pytest

from harness.servers.aws import Aws
from harness.servers.pubsub import Pubsub
from harness.worker import Procx
from tests.cloud.gateway import Gateway
from tests.cloud.queues import PubsubQueue, SqsQueue
from tests.pages import blocks, shell

MESSAGE = {"foo": "bar", "naïve": "☃ 日本語 😀", "timestamp": 1602646620000}
TEXT = json.dumps(MESSAGE, ensure_ascii=False, separators=(",", ":")).encode()


def configured(queue: SqsQueue, folder: Path) -> list[object]:
    lines = [f"sqs_queue_name: {queue.name}", "aws_region: us-east-1", "aws_account_id: 000000000000"]
    (folder / "config.yaml").write_text("\n".join(lines))
    return ["-config", "config.yaml", "-aws-endpoint", queue.client.meta.endpoint_url]


def test_a_message_from_jobstream_is_decoded(procx: Procx, aws_server: Aws, tmp_path: Path) -> None:
    sqs = SqsQueue(aws_server)
    sqs.put(b64encode(TEXT).decode())
    result = procx.run(*configured(sqs, tmp_path), "-worker-id", "w7", "-pass-work-as-stdin", "cat")
    assert result.stdout == TEXT and sqs.size() == 0
    assert result.stderr and all(b"worker=w7" in line for line in result.stderr.splitlines())


def test_a_message_for_jobstream_is_bare_base64(procx: Procx, aws_server: Aws, tmp_path: Path) -> None:
    sqs = SqsQueue(aws_server)
    procx.run("send", *configured(sqs, tmp_path), input=TEXT)
    (message,) = sqs.take()
    assert message["Body"] == b64encode(TEXT).decode() and "MessageAttributes" not in message


def test_a_fifo_message_has_its_attributes_and_ids(procx: Procx, aws_server: Aws, tmp_path: Path) -> None:
    sqs = SqsQueue(aws_server, fifo=True)
    for _ in range(2):
        details = ["-group", "orders", "-deduplication-id", "order-1", "-attr", "kind=ü"]
        procx.run("send", *configured(sqs, tmp_path), *details, input=TEXT)
    (message,) = sqs.take()
    assert b64decode(message["Body"]) == TEXT
    assert message["MessageAttributes"] == {"kind": {"DataType": "String", "StringValue": "ü"}}
    ids = [message["Attributes"][name] for name in ["MessageGroupId", "MessageDeduplicationId"]]
    assert ids == ["orders", "order-1"]


@pytest.mark.parametrize("fifo", [False, True])
def test_what_does_not_decode_is_a_dead_letter(
    procx: Procx, aws_server: Aws, tmp_path: Path, fifo: bool
) -> None:
    sqs, dead = SqsQueue(aws_server, fifo), SqsQueue(aws_server, fifo)
    sqs.put("{not base64}", "{nor this}")
    flags = [*configured(sqs, tmp_path), "-dead-letter", f"aws-sqs-queue-url={dead.url}"]
    assert procx.run(*flags, "-drain", "-keep-going", "touch", "ran", check=False).returncode == 1
    letters = [json.loads(line) for line in procx.run("dead", "list", "-json", *flags).stdout.splitlines()]
    assert [letter["payload"] for letter in letters] == ["{not base64}", "{nor this}"]
    assert "not base64" in letters[0]["error"] and sqs.size() == 0 and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("account", ["012345678901", "'012345678901'", "000000000017"])
def test_an_account_id_keeps_its_zeros(procx: Procx, aws_server: Aws, tmp_path: Path, account: str) -> None:
    (tmp_path / "c.yml").write_text(
        f"sqs_queue_name: Jobs\naws_region: eu-west-1\naws_account_id: {account}\n"
    )
    with Gateway(aws_server) as gateway:
        gateway.rules["ReceiveMessage"] = lambda _: (200, {})
        procx.run("-config", "c.yml", "-aws-endpoint", gateway.url, "true")
    (call,) = gateway.calls
    assert call.body["QueueUrl"] == "https://sqs.eu-west-1.amazonaws.com/{}/Jobs".format(account.strip("'"))


def test_the_page_on_moving(procx: Procx, aws_server: Aws, tmp_path: Path) -> None:
    aws_server.client("sqs").create_queue(QueueName="SampleQueue")
    (config,) = blocks("moving/jobstream.md", "yaml")
    (tmp_path / "config.yaml").write_text(config.replace("123456789012", "000000000000"))
    (commands,) = blocks("moving/jobstream.md", "sh")
    assert shell(procx, commands, {"AWS_ENDPOINT_URL": aws_server.url}) == '{"foo":"bar"}'


def test_the_page_on_sqs(procx: Procx, aws_server: Aws) -> None:
    sqs = SqsQueue(aws_server)
    sqs.put("hello")
    (command,) = blocks("drivers/aws-sqs.md", "sh")
    command = command.replace("my-queue", sqs.name).replace("123456789012", "000000000000")
    assert shell(procx, command, {"AWS_ENDPOINT_URL": aws_server.url}) == "the payload is: hello\n"
    assert sqs.size() == 0


def test_the_page_on_pubsub(procx: Procx, pubsub_server: Pubsub) -> None:
    pubsub = PubsubQueue(pubsub_server)
    pubsub.put(b"hello")
    (command,) = blocks("drivers/gcp-pubsub.md", "sh")
    command = command.replace("my-subscription", pubsub.name).replace("my-project", pubsub_server.project)
    assert shell(procx, command, {"PUBSUB_EMULATOR_HOST": pubsub_server.address}) == "the payload is: hello\n"
