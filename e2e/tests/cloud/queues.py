"""Queues on the cloud emulators, spoken to with clients other than procx."""

from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any
from uuid import uuid4

from harness.servers.aws import Aws
from harness.servers.pubsub import Pubsub


def script(text: str) -> list[str]:
    return ["sh", "-c", text]


def lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


class SqsQueue:
    def __init__(self, server: Aws, fifo: bool = False, endpoint: str = "", **attributes: str) -> None:
        self.client = server.client("sqs")
        self.name = uuid4().hex + (".fifo" if fifo else "")
        self.fifo = fifo
        attributes |= {"FifoQueue": "true"} if fifo else {}
        self.url = self.client.create_queue(QueueName=self.name, Attributes=attributes)["QueueUrl"]
        self.arn = self._attributes()["QueueArn"]
        self.flags = [
            "-driver",
            "aws-sqs",
            "-aws-sqs-queue-url",
            self.url,
            "-aws-endpoint",
            endpoint or server.url,
        ]

    def _attributes(self) -> Any:
        return self.client.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])["Attributes"]

    def put(self, *bodies: str, **fields: object) -> None:
        for start in range(0, len(bodies), 10):
            entries = [
                {"Id": str(number), "MessageBody": body, **self._fifo_fields(), **fields}
                for number, body in enumerate(bodies[start : start + 10])
            ]
            assert not self.client.send_message_batch(QueueUrl=self.url, Entries=entries).get("Failed")

    def _fifo_fields(self) -> dict[str, str]:
        return {"MessageGroupId": uuid4().hex, "MessageDeduplicationId": uuid4().hex} if self.fifo else {}

    def take(self) -> list[Any]:
        """Removes and returns every visible message."""
        taken: list[Any] = []
        everything = {"MessageAttributeNames": ["All"], "MessageSystemAttributeNames": ["All"]}
        while batch := self.client.receive_message(
            QueueUrl=self.url, MaxNumberOfMessages=10, **everything
        ).get("Messages"):
            entries = [{"Id": str(n), "ReceiptHandle": one["ReceiptHandle"]} for n, one in enumerate(batch)]
            self.client.delete_message_batch(QueueUrl=self.url, Entries=entries)
            taken += batch
        return taken

    def counts(self) -> tuple[int, int]:
        """The messages that are visible, and those that are hidden."""
        attributes = self._attributes()
        return int(attributes["ApproximateNumberOfMessages"]), int(
            attributes["ApproximateNumberOfMessagesNotVisible"]
        )

    def size(self) -> int:
        return sum(self.counts())


class PubsubQueue:
    """A topic and a subscription of the same name. `settings` are the subscription's."""

    def __init__(self, server: Pubsub, endpoint: str = "", **settings: object) -> None:
        self.server = server
        self.name = f"q{uuid4().hex}"
        self.topic = server.request("PUT", f"topics/{self.name}", {})["name"]
        server.request("PUT", f"subscriptions/{self.name}", {"topic": self.topic, **settings})
        self.flags = [
            *["-driver", "gcp-pubsub", "-gcp-project-id", server.project],
            *["-gcp-pubsub-subscription", self.name, "-gcp-pubsub-topic", self.name],
            *["-gcp-endpoint", endpoint or f"http://{server.address}"],
        ]

    def put(self, *payloads: bytes, **fields: object) -> None:
        for start in range(0, len(payloads), 1000):
            messages = [{"data": b64encode(one).decode(), **fields} for one in payloads[start : start + 1000]]
            self.server.request("POST", f"topics/{self.name}:publish", {"messages": messages})

    def take(self) -> list[Any]:
        """Removes and returns every message that is not held, with its `data` decoded."""
        taken: list[Any] = []
        path, pull = f"subscriptions/{self.name}", {"maxMessages": 1000, "returnImmediately": True}
        while batch := self.server.request("POST", f"{path}:pull", pull).get("receivedMessages"):
            self.server.request("POST", f"{path}:acknowledge", {"ackIds": [one["ackId"] for one in batch]})
            taken += [{**one["message"], "data": b64decode(one["message"].get("data", ""))} for one in batch]
        return taken
