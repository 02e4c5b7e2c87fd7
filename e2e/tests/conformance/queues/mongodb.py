"""A MongoDB collection."""

import json
from pathlib import Path
from typing import Any

from tests.conformance.queue import Queue


class Mongodb(Queue):
    name = "mongodb"
    fixture = "mongodb_server"
    largest_payload = 15 << 20

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.mongo = server.client()
        self.collection = self.mongo.procx[self.key]

    def connection(self, port: int | None = None) -> list[object]:
        server = ["-mongo-host", self.server.host, "-mongo-port", port or self.server.port]
        return ["-driver", "mongodb", *server, "-mongo-database", "procx", "-mongo-collection", self.key]

    def flags(self, port: int | None = None) -> list[object]:
        clear = {"delete": self.key, "deletes": [{"q": {"_id": {"$oid": "{{key}}"}}, "limit": 1}]}
        queries = ["-mongo-retrieve-query", '{"status": "pending"}', "-mongo-clear-query", json.dumps(clear)]
        return [*self.connection(port), *queries, "-mongo-data-path", "work"]

    def put(self, *payloads: bytes | str) -> None:
        self.collection.insert_many([{"status": "pending", "work": payload} for payload in payloads])

    def remaining(self) -> int:
        return int(self.collection.count_documents({}))

    def wrong_credentials(self) -> list[object]:
        return ["-mongo-user", "nobody", "-mongo-password", "not-the-password"]

    def close(self) -> None:
        self.collection.drop()
        self.mongo.close()
