"""A DynamoDB table, with and without claims."""

import itertools
from pathlib import Path
from typing import Any

from tests.conformance.queue import Queue


class Dynamo(Queue):
    name, row = "aws-dynamo", "aws-dynamo (without one)"
    fixture = "aws_server"
    largest_payload = 390 << 10
    binary_payloads = ordered = counts_running = names_workers = False

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.dynamo = server.client("dynamodb")
        self._numbers = itertools.count()
        self._tables: list[str] = []
        self.create(self.key)

    def create(self, table: str, key_type: str = "S", **more: Any) -> None:
        attributes = [{"AttributeName": "id", "AttributeType": key_type}, *more.pop("attributes", [])]
        key = [{"AttributeName": "id", "KeyType": "HASH"}]
        self.dynamo.create_table(
            TableName=table,
            AttributeDefinitions=attributes,
            KeySchema=key,
            BillingMode="PAY_PER_REQUEST",
            **more,
        )
        self._tables.append(table)

    def write(self, table: str, items: list[dict[str, Any]]) -> None:
        for start in range(0, len(items), 25):
            requests = [{"PutRequest": {"Item": item}} for item in items[start : start + 25]]
            self.dynamo.batch_write_item(RequestItems={table: requests})

    def connection(self, port: int | None = None) -> list[object]:
        return [
            "-driver",
            "aws-dynamo",
            "-aws-endpoint",
            f"http://{self.server.host}:{port or self.server.port}",
        ]

    def flags(self, port: int | None = None) -> list[object]:
        return [
            *self.connection(port),
            f"-aws-dynamo-retrieve-query=SELECT id, job FROM {self.key} WHERE status = 'pending'",
            f"-aws-dynamo-clear-query=DELETE FROM {self.key} WHERE id = '{{{{key}}}}'",
            "-aws-dynamo-key-path=id.S",
            "-aws-dynamo-data-path=job.S",
        ]

    def put(self, *payloads: bytes | str) -> None:
        texts = [payload if isinstance(payload, str) else payload.decode() for payload in payloads]
        ids = (f"item-{number:05}" for number in self._numbers)
        self.write(
            self.key,
            [{"id": {"S": next(ids)}, "job": {"S": text}, "status": {"S": "pending"}} for text in texts],
        )

    def remaining(self) -> int:
        return int(self.dynamo.scan(TableName=self.key, Select="COUNT")["Count"])

    def close(self) -> None:
        for table in self._tables:
            self.dynamo.delete_table(TableName=table)


class ClaimedDynamo(Dynamo):
    name, row = "aws-dynamo-claims", "aws-dynamo (with a claims table)"
    counts_running = names_workers = True

    def flags(self, port: int | None = None) -> list[object]:
        return [*super().flags(port), f"-aws-dynamo-claims-table={self.key}-claims"]
