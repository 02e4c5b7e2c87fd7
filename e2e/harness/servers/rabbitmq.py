"""RabbitMQ."""

import subprocess
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import pika

from harness import free_port, tools
from harness.certificates import Certificates
from harness.network import is_listening
from harness.servers.base import Server


class Epmd(Server):
    """Erlang's name server. Left to itself, a node starts one that outlives the tests."""

    def command(self) -> list[object]:
        return [tools.conda("rabbitmq") / "epmd", "-address", self.host, "-port", self.port]


class Rabbitmq(Server):
    """`config` holds lines of rabbitmq.conf.

    With `tls`, `tls_port` speaks TLS beside the plain `port`: a second broker is slow to start.
    """

    user = "procx"

    def __init__(
        self,
        *config: str,
        password: str = "rabbitmq-secret",
        tls: Certificates | None = None,
        require_client_cert: bool = False,
        plugins: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.password = password
        self.tls_port = free_port()
        self._distribution_port = free_port()
        self._epmd = Epmd()
        lines = [
            f"listeners.tcp.1 = {self.address}",
            f"distribution.listener.interface = {self.host}",
            f"default_user = {self.user}",
            f"default_pass = {password}",
            "log.console = true",
            "log.file = false",
        ]
        if tls:
            lines += [
                f"listeners.ssl.1 = {self.host}:{self.tls_port}",
                f"ssl_options.cacertfile = {tls.ca}",
                f"ssl_options.certfile = {tls.server_cert}",
                f"ssl_options.keyfile = {tls.server_key}",
                "ssl_options.verify = verify_peer",
                f"ssl_options.fail_if_no_peer_cert = {str(require_client_cert).lower()}",
            ]
        (self.folder / "rabbitmq.conf").write_text("\n".join([*lines, *config, ""]))
        (self.folder / "plugins").write_text(f"[{','.join(plugins)}].")

    def environment(self) -> dict[str, str]:
        return {
            "PATH": f"{tools.conda('rabbitmq')}:/usr/bin:/bin",
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self._epmd.port),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_CONFIG_FILE": f"{self.folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{self.folder}/data",
            "RABBITMQ_LOG_BASE": f"{self.folder}/log",
            # Without this the start script stays in between and a signal misses the broker.
            "RUNNING_UNDER_SYSTEMD": "true",
        }

    def command(self) -> list[object]:
        self._epmd.start()
        return [self._program("rabbitmq-server")]

    def is_ready(self) -> bool:
        if not is_listening(self.port):
            return False
        self.client().close()
        return True

    def close(self) -> None:
        super().close()
        self._epmd.close()

    @property
    def url(self) -> str:
        return f"amqp://{self.user}:{quote(self.password, safe='')}@{self.address}/%2f"

    def client(self) -> Any:
        """A blocking pika connection, without heartbeats so that it may sit idle."""
        return pika.BlockingConnection(pika.URLParameters(f"{self.url}?heartbeat=0"))

    def control(self, *args: str) -> str:
        """Runs rabbitmqctl, which takes a second or two."""
        return subprocess.check_output(
            [self._program("rabbitmqctl"), *args], env=self.environment(), text=True
        )

    def _program(self, name: str) -> str:
        return str(tools.conda("rabbitmq").parent / "lib/rabbitmq/sbin" / name)
