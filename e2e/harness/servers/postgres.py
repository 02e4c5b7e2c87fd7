"""PostgreSQL, and PgBouncer in front of it."""

import os
import signal
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg

from harness import tools
from harness.certificates import Certificates
from harness.servers.base import Server

# Both refuse to run as root. A user namespace gives root another name and leaves it its files.
NOT_AS_ROOT = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []


class PostgresProtocol(Server):
    user = "procx"
    database = "postgres"
    password: str
    tls: Certificates | None = None

    def url(self, database: str | None = None) -> str:
        credentials = f"{self.user}:{quote(self.password, safe='')}"
        return f"postgres://{credentials}@{self.address}/{database or self.database}"

    def client(self, database: str | None = None, **options: Any) -> Any:
        """A psycopg connection that commits each statement."""
        # PgBouncer loses the statements that psycopg would prepare once they repeat.
        defaults: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
        if self.tls:
            defaults |= {"sslcert": str(self.tls.client_cert), "sslkey": str(self.tls.client_key)}
        return psycopg.connect(self.url(database), **defaults | options)

    def is_ready(self) -> bool:
        with self.client():
            return True


class Postgres(PostgresProtocol):
    """`config` holds settings as `name=value`. With `tls`, plain connections are refused."""

    stop_signal = signal.SIGINT

    def __init__(
        self,
        *config: str,
        password: str = "postgres-secret",
        tls: Certificates | None = None,
        require_client_cert: bool = False,
    ) -> None:
        super().__init__()
        self.password = password
        self.tls = tls
        options = "clientcert=verify-ca" if require_client_cert else ""
        access = self.folder / "hba.conf"
        access.write_text(f"{'hostssl' if tls else 'host'} all all all scram-sha-256 {options}\n")
        self._config = [
            f"listen_addresses={self.host}",
            f"port={self.port}",
            f"hba_file={access}",
            "unix_socket_directories=",
            "max_connections=300",
            # Tests kill the server, never the machine.
            "fsync=off",
        ]
        if tls:
            self._config += [
                "ssl=on",
                f"ssl_cert_file={tls.server_cert}",
                f"ssl_key_file={tls.server_key}",
                f"ssl_ca_file={tls.ca}",
            ]
        self._config += config

    def command(self) -> list[object]:
        programs, data = tools.conda("postgres"), self.folder / "data"
        if not data.exists():
            password = self.folder / "password"
            password.write_text(self.password)
            options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256"]
            subprocess.run(
                [*NOT_AS_ROOT, programs / "initdb", *options, "-U", self.user, "--pwfile", password, data],
                check=True,
                stdout=subprocess.DEVNULL,
            )
        return [*NOT_AS_ROOT, programs / "postgres", "-D", data, *(f"--{line}" for line in self._config)]

    def signal(self, number: int) -> None:
        # Each backend leads a process group of its own, so the group's signal misses them.
        backends: list[str] = []
        if self._process and self.running:
            self._process.send_signal(signal.SIGSTOP)
            pid = self._process.pid
            backends = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for backend in backends:
            os.kill(int(backend), number)
        super().signal(number)
        if number != signal.SIGSTOP:
            super().signal(signal.SIGCONT)


class PgBouncer(PostgresProtocol):
    """Pools in transaction mode. `config` holds lines of pgbouncer.ini."""

    def __init__(self, postgres: Postgres, *config: str) -> None:
        super().__init__()
        self.password = postgres.password
        quoted = self.password.replace('"', '""')
        (self.folder / "users").write_text(f'"{self.user}" "{quoted}"\n')
        lines = [
            "[databases]",
            f"* = host={postgres.host} port={postgres.port}",
            "[pgbouncer]",
            f"listen_addr = {self.host}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            "auth_file = users",
            "pool_mode = transaction",
            "max_client_conn = 300",
            *config,
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def command(self) -> list[object]:
        return [*NOT_AS_ROOT, *tools.system_program("pgbouncer"), "pgbouncer.ini"]
