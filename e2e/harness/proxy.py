"""A loopback TCP proxy that stands for a bad network."""

import socket
import threading
from contextlib import suppress
from typing import Self

from harness import free_port
from harness.network import HOST


class Proxy:
    """Forwards `port` to `target_port`, and counts what passes.

    A request is a client's turn to speak: whatever it sends before the server next answers.
    """

    host = HOST

    def __init__(self, target_port: int, listener: socket.socket | None = None) -> None:
        self._listener = listener or socket.create_server((HOST, free_port()))
        self.port: int = self._listener.getsockname()[1]
        self.address = f"{self.host}:{self.port}"
        self.connections = self.requests = self.bytes_sent = self.bytes_received = 0
        self._target = (HOST, target_port)
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._awaiting_answer: set[socket.socket] = set()
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self) -> None:
        """Holds every byte until `resume`. Connections stay open and new ones are accepted."""
        self._flowing.clear()

    def cut(self) -> None:
        """Closes every connection, and each new one until `resume`."""
        with self._lock:
            self._refusing = True
            _hang_up(*self._sockets)
        self._flowing.set()

    def resume(self) -> None:
        self._refusing = False
        self._flowing.set()

    def close(self) -> None:
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            with self._lock:
                if self._refusing:
                    return
                self.connections += 1
                self._sockets |= {client, server}
            answers = threading.Thread(target=self._forward, args=(server, client, False), daemon=True)
            answers.start()
            self._forward(client, server, True)
            answers.join()
            with self._lock:
                self._sockets -= {client, server}
                self._awaiting_answer.discard(client)

    def _forward(self, source: socket.socket, sink: socket.socket, from_client: bool) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._flowing.wait()
                with self._lock:
                    if from_client:
                        self.bytes_sent += len(data)
                        self.requests += source not in self._awaiting_answer
                        self._awaiting_answer.add(source)
                    else:
                        self.bytes_received += len(data)
                        self._awaiting_answer.discard(sink)
                sink.sendall(data)
        self._flowing.wait()
        _hang_up(source, sink)


def _hang_up(*sockets: socket.socket) -> None:
    for connection in sockets:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
