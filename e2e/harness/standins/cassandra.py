"""One Cassandra node, or a real cluster that E2E_CASSANDRA names."""

import os
import re
import socket
import socketserver
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import md5

from harness.certificates import Certificates
from harness.standins import cql
from harness.standins.base import StandIn
from harness.standins.cql import Body, Cell, CqlClient, cell, integer, short, string
from harness.standins.cql_store import INVALID, CqlError, Plan, Table, plan

BAD_CREDENTIALS = 0x100
TYPES = {"bigint": 2, "blob": 3, "int": 9, "uuid": 12, "text": 13, "timeuuid": 15, "inet": 16}
NODE = {"key": "text", "host_id": "uuid", "rpc_address": "inet", "tokens": "set<text>"}
NODE |= dict.fromkeys(["data_center", "rack", "cluster_name"], "text")


@dataclass
class Cassandra:
    host: str
    port: int
    user: str
    password: str
    tls: Certificates | None = None

    def client(self) -> CqlClient:
        connection = socket.create_connection((self.host, self.port), timeout=60)
        if self.tls:
            connection = self.tls.client_context().wrap_socket(connection, server_hostname=self.host)
        return CqlClient(connection, self.user, self.password)


@contextmanager
def cassandra() -> Iterator[Cassandra]:
    """E2E_CASSANDRA is USER:PASSWORD@HOST:PORT."""
    if real := os.environ.get("E2E_CASSANDRA"):
        credentials, _, address = real.rpartition("@")
        (user, password), (host, port) = credentials.split(":", 1), address.rsplit(":", 1)
        yield Cassandra(host, int(port), user, password)
    else:
        with Node() as node:
            yield node.cassandra


class Node(StandIn):
    def __init__(self, password: str = "cassandra-secret", tls: Certificates | None = None) -> None:
        super().__init__(_Handler, tls)
        self.cassandra = Cassandra(self.host, self.port, "procx", password, tls)
        local: dict[str, Cell] = dict.fromkeys(NODE, b"local")
        local |= {"host_id": uuid.uuid4().bytes, "rpc_address": socket.inet_aton(self.host)}
        local["tokens"] = integer(1) + cell(b"0")
        keyspaces = {"keyspace_name": "text", "replication": "map<text,text>", "durable_writes": "boolean"}
        self.tables = {
            "system.local": Table(NODE, {b"local": local}),
            "system.peers": Table(NODE),
            "system_schema.keyspaces": Table(keyspaces),
        }
        self.keyspaces: set[str] = set()
        self.prepared: dict[bytes, Plan] = {}
        #: How many rows it has sent.
        self.rows_sent = 0


def _type(name: str) -> bytes:
    text = short(TYPES["text"])
    others = {"boolean": short(4), "set<text>": short(0x22) + text, "map<text,text>": short(0x21) + text * 2}
    return others.get(name) or short(TYPES[name])


def _columns(columns: list[tuple[str, str]]) -> bytes:
    return (
        string("keyspace") + string("table") + b"".join(string(name) + _type(kind) for name, kind in columns)
    )


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Node
    keyspace = ""

    def handle(self) -> None:
        while True:
            stream, opcode, body = cql.read_frame(self.rfile)
            try:
                with self.server.lock:
                    answer = self._answer(opcode, body)
            except CqlError as error:
                answer = cql.ERROR, integer(error.code) + string(str(error))
            self.wfile.write(cql.frame(0x84, stream, *answer))

    def _answer(self, opcode: int, body: Body) -> tuple[int, bytes]:
        node = self.server
        match opcode:
            case cql.OPTIONS:
                return cql.SUPPORTED, short(1) + string("CQL_VERSION") + short(1) + string("3.4.7")
            case cql.STARTUP:
                return cql.AUTHENTICATE, string("org.apache.cassandra.auth.PasswordAuthenticator")
            case cql.AUTH_RESPONSE:
                if body.cell() != f"\0{node.cassandra.user}\0{node.cassandra.password}".encode():
                    raise CqlError(BAD_CREDENTIALS, "Provided username and/or password are incorrect")
                return cql.AUTH_SUCCESS, cell(None)
            case cql.REGISTER:
                return cql.READY, b""
            case cql.EXECUTE:
                return cql.RESULT, self._run(node.prepared[body.read(body.short())], body)
        query = (body.cell() or b"").decode()
        if opcode == cql.PREPARE:
            return cql.RESULT, self._prepare(query)
        return cql.RESULT, self._define(query) or self._run(plan(query, node.tables, self.keyspace), body)

    def _define(self, query: str) -> bytes | None:
        if match := re.match(r'USE "?(\w+)', query):
            if match[1] not in self.server.keyspaces:
                raise CqlError(INVALID, f"Keyspace '{match[1]}' does not exist")
            self.keyspace = match[1]
            return integer(cql.SET_KEYSPACE) + string(self.keyspace)
        if match := re.match(r"CREATE KEYSPACE IF NOT EXISTS (\w+)", query):
            self.server.keyspaces.add(match[1])
        elif match := re.match(r"CREATE TABLE (\S+) \((.+)\)", query):
            self.server.tables[match[1]] = Table(dict(re.findall(r"(?:^|, )(\w+) (\w+)", match[2])))
        elif match := re.match(r"DROP TABLE (\S+)", query):
            del self.server.tables[match[1]]
        return integer(cql.VOID) if match else None

    def _prepare(self, query: str) -> bytes:
        id = md5(f"{self.keyspace} {query}".encode()).digest()
        statement = self.server.prepared[id] = plan(query, self.server.tables, self.keyspace)
        variables, results = statement.variables(), statement.results()
        answer = integer(cql.PREPARED) + short(len(id)) + id
        answer += integer(1) + integer(len(variables)) + integer(0) + _columns(variables)
        return answer + integer(1) + integer(len(results)) + _columns(results)

    def _run(self, statement: Plan, body: Body) -> bytes:
        body.short()
        flags = body.read(1)[0]
        values = [body.cell() for _ in range(body.short())] if flags & 1 else []
        size = body.integer() if flags & 4 else None
        after = body.cell() if flags & 8 else None
        rows = [row for row in statement.run(values) if after is None or (row[0] or b"") > after]
        if statement.verb != "SELECT":
            return integer(cql.VOID)
        page, results = rows[:size], statement.results()
        self.server.rows_sent += len(page)
        has_more = len(page) < len(rows)
        answer = integer(cql.ROWS) + integer(3 if has_more else 1) + integer(len(results))
        answer += (cell(page[-1][0]) if has_more else b"") + _columns(results) + integer(len(page))
        return answer + b"".join(cell(value) for _, row in page for value in row)
