"""SQLite, PostgreSQL and MySQL: the managed table, and each kind of query of the user's own."""

import sqlite3
import subprocess
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from harness.worker import binary
from tests.conformance.queue import Queue


def encoded(payloads: tuple[bytes | str, ...]) -> list[bytes]:
    return [payload.encode() if isinstance(payload, str) else payload for payload in payloads]


@cache
def make_tables(*flags: object) -> None:
    """An application finds the tables made by the first worker, or by its own migrations."""
    subprocess.run([binary(), "stat", *map(str, flags)], check=True, stdout=subprocess.DEVNULL)


class Sqlite(Queue):
    name = "sqlite"
    proxyable = False

    def flags(self, port: int | None = None) -> list[object]:
        return ["-driver", "sqlite", "-sqlite-path", self.folder / "jobs.db", "-sqlite-queue", self.key]

    def connect(self) -> closing[sqlite3.Connection]:
        make_tables(*self.flags())
        return closing(sqlite3.connect(self.folder / "jobs.db", timeout=60))

    def put(self, *payloads: bytes | str) -> None:
        with self.connect() as database, database:
            rows = [(self.key, payload) for payload in payloads]
            database.executemany("INSERT INTO procx_jobs (queue, payload) VALUES (?, ?)", rows)

    def remaining(self) -> int:
        with self.connect() as database:
            return int(database.execute("SELECT count(*) FROM procx_jobs").fetchone()[0])


class SqlServer(Queue):
    driver: ClassVar[str]
    prefix: ClassVar[str]
    #: The first parameter of a query.
    mark: ClassVar[str]
    serial: ClassVar[str]
    blob: ClassVar[str]

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.database = server.client()

    def sql(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        with self.database.cursor() as cursor:
            cursor.execute(statement, values or None)
            return list(cursor.fetchall()) if cursor.description else []

    def insert(self, table: str, rows: list[tuple[object, ...]]) -> None:
        """`table` includes the list of columns. The rows appear together."""
        marks = f"({', '.join(['%s'] * len(rows[0]))})"
        values = [value for row in rows for value in row]
        self.sql(f"INSERT INTO {table} VALUES {', '.join([marks] * len(rows))}", *values)

    def settings(self, **settings: object) -> list[object]:
        """The driver's flags for these values. True is a switch, and None is left out."""
        flags: list[object] = []
        for name, value in settings.items():
            if value is not None:
                flags += [f"-{self.prefix}-{name.replace('_', '-')}", *[value] * (value is not True)]
        return flags

    def connection(self, port: int | None = None) -> list[object]:
        server = self.server
        where = self.settings(host=server.host, port=port or server.port, database=server.database)
        return ["-driver", self.driver, *where, *self.settings(user=server.user, password=server.password)]

    def wrong_credentials(self) -> list[object]:
        return self.settings(password="not-the-password")

    def close(self) -> None:
        self.database.close()


class OnPostgres(SqlServer):
    fixture = "postgres_server"
    driver, prefix, mark, serial, blob = "postgres", "psql", "$1", "bigserial", "bytea"
    # Payloads arrive as hex, which a debug build is slow to read.
    largest_payload = 8 << 20


class OnMysql(SqlServer):
    fixture = "mysql_server"
    driver, prefix, mark, serial, blob = "mysql", "mysql", "?", "serial", "longblob"
    # Above the protocol's 16 MiB frame, and within the default max_allowed_packet as PyMySQL sends it.
    largest_payload = 20 << 20


class Managed(SqlServer):
    def flags(self, port: int | None = None) -> list[object]:
        return [*self.connection(port), *self.settings(queue=self.key)]

    def put(self, *payloads: bytes | str) -> None:
        make_tables(*self.connection(), *self.settings(queue="any"))
        self.insert("procx_jobs (queue, payload)", [(self.key, payload) for payload in encoded(payloads)])

    def remaining(self) -> int:
        return int(self.sql("SELECT count(*) FROM procx_jobs WHERE queue = %s", self.key)[0][0])


class Keyed(SqlServer):
    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        columns = f"id {self.serial} PRIMARY KEY, work {self.blob}, status varchar(9) DEFAULT 'pending'"
        self.sql(f"CREATE TABLE {self.key} ({columns}, failures int DEFAULT 0)")
        self.sql(f"CREATE INDEX {self.key}_status ON {self.key} (status, id)")

    def queries(self) -> dict[str, object]:
        return {
            "retrieve_query": f"SELECT id, work FROM {self.key} WHERE status = {self.mark} ORDER BY id",
            "retrieve_params": "pending",
            "query_key": True,
            "clear_query": f"UPDATE {self.key} SET status = 'done' WHERE id = {self.mark}",
            "clear_params": "{{key}}",
            "fail_query": f"UPDATE {self.key} SET status = 'pending', failures = failures + 1"
            f" WHERE id = {self.mark}",
            "fail_params": "{{key}}",
        }

    def flags(self, port: int | None = None, **changes: object) -> list[object]:
        return [*self.connection(port), *self.settings(**self.queries() | changes)]

    def put(self, *payloads: bytes | str) -> None:
        self.insert(f"{self.key} (work)", [(payload,) for payload in encoded(payloads)])

    def remaining(self) -> int:
        return int(self.sql(f"SELECT count(*) FROM {self.key} WHERE status <> 'done'")[0][0])

    def close(self) -> None:
        self.sql(f"DROP TABLE {self.key}")
        super().close()


class PostgresManaged(Managed, OnPostgres):
    name, row = "postgres-managed", "postgres (managed table)"


class PgBouncerManaged(PostgresManaged):
    name, fixture, largest_payload = "pgbouncer-managed", "pgbouncer_server", 1 << 20


class MysqlManaged(Managed, OnMysql):
    name, row = "mysql-managed", "mysql (managed table)"


class PostgresKeyed(Keyed, OnPostgres):
    name, row = "postgres-keyed", "postgres (queries with a key)"


class PgBouncerKeyed(PostgresKeyed):
    name, fixture, largest_payload = "pgbouncer-keyed", "pgbouncer_server", 1 << 20


class MysqlKeyed(Keyed, OnMysql):
    name, row = "mysql-keyed", "mysql (queries with a key)"


class PostgresSelfClaiming(Keyed, OnPostgres):
    name, row = "postgres-self-claiming", "postgres, mysql (self-claiming queries)"
    counts_running = names_workers = False
    largest_payload = 1 << 20

    def queries(self) -> dict[str, object]:
        first = f"SELECT id FROM {self.key} WHERE status = $1 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED"
        return super().queries() | {
            "retrieve_query": f"UPDATE {self.key} SET status = 'running' WHERE id = ({first})"
            " RETURNING id, work",
            "count_query": f"SELECT count(*) FROM {self.key} WHERE status = 'pending'",
        }


class MysqlKeyless(Keyed, OnMysql):
    name, row = "mysql-keyless", "postgres, mysql (queries without a key)"
    counts_running = names_workers = parallel = False
    largest_payload = 1 << 20

    def queries(self) -> dict[str, object]:
        first = "WHERE status = 'pending' ORDER BY id LIMIT 1"
        return {
            "retrieve_query": f"SELECT work FROM {self.key} {first}",
            "clear_query": f"UPDATE {self.key} SET status = 'done' {first}",
            "count_query": f"SELECT count(*) FROM {self.key} WHERE status = 'pending'",
        }
