"""NATS with JetStream."""

import asyncio
from typing import Any

import nats

from harness import tools
from harness.certificates import Certificates
from harness.servers.base import Server


class JetStream:
    """nats-py's JetStream context, with blocking methods."""

    def __init__(self, url: str, **options: Any) -> None:
        self._loop = asyncio.new_event_loop()
        self._connection = self._loop.run_until_complete(nats.connect(url, connect_timeout=30, **options))
        self._context = self._connection.jetstream(timeout=30)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._context, name)
        return lambda *args, **options: self._loop.run_until_complete(method(*args, **options))

    def close(self) -> None:
        self._loop.run_until_complete(self._connection.close())
        self._loop.close()


class Nats(Server):
    """`arguments` go to nats-server. With `password`, clients sign in as `user`."""

    user = "procx"

    def __init__(
        self,
        *arguments: str,
        password: str | None = None,
        tls: Certificates | None = None,
        require_client_cert: bool = False,
    ) -> None:
        super().__init__()
        self.password = password
        self.url = f"{'tls' if tls else 'nats'}://{self.address}"
        self._arguments = ["--jetstream", f"--addr={self.host}", f"--port={self.port}", "--store_dir=data"]
        if password:
            self._arguments += [f"--user={self.user}", f"--pass={password}"]
        if tls:
            self._arguments += ["--tls", f"--tlscert={tls.server_cert}", f"--tlskey={tls.server_key}"]
            if require_client_cert:
                self._arguments += ["--tlsverify", f"--tlscacert={tls.ca}"]
        self._arguments += arguments

    def command(self) -> list[object]:
        return [*tools.system_program("nats-server"), *self._arguments]

    def client(self, **options: Any) -> JetStream:
        return JetStream(self.url, **options)
