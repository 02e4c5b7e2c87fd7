"""Redis."""

from typing import Any

import redis

from harness import free_port, tools, wait_until
from harness.certificates import Certificates
from harness.servers.base import Server


class Redis(Server):
    """`config` holds lines of redis.conf. With `tls`, the port speaks only TLS."""

    def __init__(
        self,
        *config: str,
        password: str | None = None,
        tls: Certificates | None = None,
        require_client_cert: bool = False,
        cluster: bool = False,
        sentinel: bool = False,
    ) -> None:
        super().__init__()
        self.password = password
        self.tls = tls
        self._mode = ["--sentinel"] if sentinel else []
        lines = [f"bind {self.host}", f"port {0 if tls else self.port}"]
        if not sentinel:
            # Every write reaches the file before its reply, so the data survives `kill`.
            lines += ['save ""', "appendonly yes", "appendfsync no"]
        if password:
            escaped = "".join(f"\\x{byte:02x}" for byte in password.encode())
            lines.append(f'requirepass "{escaped}"')
        if tls:
            lines += [
                f"tls-port {self.port}",
                f"tls-cert-file {tls.server_cert}",
                f"tls-key-file {tls.server_key}",
                f"tls-ca-cert-file {tls.ca}",
                f"tls-auth-clients {'yes' if require_client_cert else 'no'}",
                "tls-replication yes",
                "tls-cluster yes",
            ]
        if cluster:
            lines += ["cluster-enabled yes", f"cluster-port {free_port()}"]
        (self.folder / "redis.conf").write_text("\n".join([*lines, *config, ""]))

    def command(self) -> list[object]:
        return [tools.conda("redis") / "redis-server", self.folder / "redis.conf", *self._mode]

    def is_ready(self) -> bool:
        with self.client(retry=None) as client:
            return bool(client.ping())

    def client(self, **options: Any) -> Any:
        """A redis-py client."""
        defaults: dict[str, Any] = {"host": self.host, "port": self.port, "password": self.password}
        if self.tls:
            defaults |= {
                "ssl": True,
                "ssl_ca_certs": str(self.tls.ca),
                "ssl_certfile": str(self.tls.client_cert),
                "ssl_keyfile": str(self.tls.client_key),
            }
        return redis.Redis(**defaults | options)


def join_cluster(low: Redis, high: Redis) -> None:
    """Makes a cluster of two servers started with `cluster=True`, each with half of the slots."""
    low.client().execute_command("CLUSTER ADDSLOTSRANGE", 0, 8191)
    high.client().execute_command("CLUSTER ADDSLOTSRANGE", 8192, 16383)
    bus = high.client().config_get("cluster-port")["cluster-port"]
    low.client().execute_command("CLUSTER MEET", high.host, high.port, bus)
    nodes = [low.client(), high.client()]
    wait_until(lambda: all(node.cluster("INFO")["cluster_state"] == "ok" for node in nodes), "a cluster")
