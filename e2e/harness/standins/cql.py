"""Version 4 of the CQL wire protocol, and a client that works on the stand-in and on Cassandra."""

import io
import socket
import struct
import uuid
from collections.abc import Sequence
from typing import Any

ERROR, STARTUP, READY, AUTHENTICATE, OPTIONS, SUPPORTED = 0, 1, 2, 3, 5, 6
QUERY, RESULT, PREPARE, EXECUTE, REGISTER, AUTH_RESPONSE, AUTH_SUCCESS = 7, 8, 9, 10, 11, 15, 16
VOID, ROWS, SET_KEYSPACE, PREPARED = 1, 2, 3, 4
ONE = 1

Cell = bytes | None


def short(number: int) -> bytes:
    return struct.pack(">H", number)


def integer(number: int) -> bytes:
    return struct.pack(">i", number)


def string(text: str) -> bytes:
    return short(len(text.encode())) + text.encode()


def cell(value: Cell) -> bytes:
    return integer(-1) if value is None else integer(len(value)) + value


def encode(value: object) -> Cell:
    """Integers are CQL's `int`."""
    match value:
        case None | bytes():
            return value
        case int():
            return integer(value)
        case uuid.UUID():
            return value.bytes
    return str(value).encode()


class Body(io.BytesIO):
    def short(self) -> int:
        return int.from_bytes(self.read(2))

    def integer(self) -> int:
        return int.from_bytes(self.read(4), signed=True)

    def string(self) -> str:
        return self.read(self.short()).decode()

    def cell(self) -> Cell:
        length = self.integer()
        return None if length < 0 else self.read(length)


def frame(version: int, stream: int, opcode: int, body: bytes) -> bytes:
    return struct.pack(">BBhBi", version, 0, stream, opcode, len(body)) + body


def read_frame(source: Any) -> tuple[int, int, Body]:
    """Its stream, opcode and body."""
    header = source.read(9)
    if len(header) < 9:
        raise ConnectionResetError
    _, flags, stream, opcode, length = struct.unpack(">BBhBi", header)
    body = Body(source.read(length))
    for _ in range(body.short() if flags & 8 else 0):
        body.string()
    return stream, opcode, body


class CqlClient:
    def __init__(self, connection: socket.socket, user: str | None, password: str | None) -> None:
        self._socket = connection
        self._source = connection.makefile("rb")
        opcode, _ = self._call(STARTUP, short(1) + string("CQL_VERSION") + string("3.0.0"))
        if opcode == AUTHENTICATE:
            self._call(AUTH_RESPONSE, cell(f"\0{user}\0{password}".encode()))

    def execute(self, query: str, values: Sequence[object] = ()) -> list[list[Cell]]:
        """The rows as they are on the wire. Columns must be of simple types."""
        bound = b"\x01" + short(len(values)) + b"".join(cell(encode(value)) for value in values)
        _, body = self._call(QUERY, cell(query.encode()) + short(ONE) + bound)
        if body.integer() != ROWS:
            return []
        has_one_table, columns = body.integer() & 1, body.integer()
        for column in range(columns):
            for _ in range(1 if column and has_one_table else 3):
                body.string()
            body.short()
        return [[body.cell() for _ in range(columns)] for _ in range(body.integer())]

    def close(self) -> None:
        self._source.close()
        self._socket.close()

    def _call(self, opcode: int, request: bytes) -> tuple[int, Body]:
        self._socket.sendall(frame(4, 0, opcode, request))
        _, opcode, body = read_frame(self._source)
        assert opcode != ERROR, (body.integer(), body.string())
        return opcode, body
