"""A Cassandra table, on a stand-in unless E2E_CASSANDRA names a cluster."""

import itertools
from pathlib import Path
from typing import Any

from tests.conformance.queue import Queue

REPLICATION = "WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"


class Cassandra(Queue):
    name = "cassandra"
    fixture = "cassandra_server"
    largest_payload = 4 << 20
    ordered = counts_running = names_workers = False

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.cql = server.client()
        self._numbers = itertools.count()
        self._tables: list[str] = []
        self.create("procx", self.key, "id int PRIMARY KEY, work blob")

    def create(self, keyspace: str, table: str, columns: str) -> None:
        self.cql.execute(f"CREATE KEYSPACE IF NOT EXISTS {keyspace} {REPLICATION}")
        self.cql.execute(f"CREATE TABLE {keyspace}.{table} ({columns})")
        self._tables.append(f"{keyspace}.{table}")

    def connection(self, port: int | None = None) -> list[object]:
        hosts = f"-cassandra-hosts={self.server.host}:{port or self.server.port}"
        credentials = ["-cassandra-user", self.server.user, "-cassandra-password", self.server.password]
        return ["-driver", "cassandra", hosts, *credentials, "-cassandra-keyspace=procx"]

    def flags(self, port: int | None = None) -> list[object]:
        return [
            *self.connection(port),
            f"-cassandra-retrieve-query=SELECT id, work FROM {self.key}",
            "-cassandra-query-key",
            f"-cassandra-clear-query=DELETE FROM {self.key} WHERE id = ?",
            "-cassandra-clear-params={{key}}",
        ]

    def put(self, *payloads: bytes | str) -> None:
        for payload in payloads:
            self.cql.execute(
                f"INSERT INTO procx.{self.key} (id, work) VALUES (?, ?)", [next(self._numbers), payload]
            )

    def remaining(self) -> int:
        return len(self.cql.execute(f"SELECT id FROM procx.{self.key}"))

    def wrong_credentials(self) -> list[object]:
        return ["-cassandra-password", "not-the-password"]

    def close(self) -> None:
        for table in self._tables:
            self.cql.execute(f"DROP TABLE {table}")
        self.cql.close()
