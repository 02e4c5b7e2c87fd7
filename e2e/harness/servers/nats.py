"""NATS with JetStream."""

from harness import tools
from harness.certificates import Certificates
from harness.servers.base import Server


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
