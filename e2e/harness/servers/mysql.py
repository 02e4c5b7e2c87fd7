"""MySQL."""

import subprocess
from typing import Any
from urllib.parse import quote

import pymysql
from pymysql.converters import escape_string

from harness import tools
from harness.certificates import Certificates
from harness.servers.base import Server


class Mysql(Server):
    """`config` holds options as `name=value`. With `tls`, plain connections are refused."""

    user = "procx"
    database = "procx"

    def __init__(
        self,
        *config: str,
        password: str = "mysql-secret",
        tls: Certificates | None = None,
        require_client_cert: bool = False,
    ) -> None:
        super().__init__()
        self.password = password
        self.tls = tls
        (self.folder / "init.sql").write_text(
            f"CREATE DATABASE IF NOT EXISTS {self.database};\n"
            f"CREATE USER IF NOT EXISTS {self.user} IDENTIFIED BY '{escape_string(password)}'"
            f" REQUIRE {'X509' if require_client_cert else 'NONE'};\n"
            f"GRANT ALL ON *.* TO {self.user} WITH GRANT OPTION;\n"
        )
        self._config = [
            f"bind-address={self.host}",
            f"port={self.port}",
            f"socket={self.folder}/socket",
            f"init-file={self.folder}/init.sql",
            "mysqlx=off",
            "max-connections=300",
        ]
        if tls:
            self._config += [
                f"ssl-ca={tls.ca}",
                f"ssl-cert={tls.server_cert}",
                f"ssl-key={tls.server_key}",
                "require-secure-transport=on",
            ]
        self._config += config

    def command(self) -> list[Any]:
        data = self.folder / "data"
        mysqld: list[Any] = [
            tools.conda("mysql") / "mysqld",
            "--no-defaults",
            "--user=root",
            f"--datadir={data}",
        ]
        # Commits reach the file but skip the flush: tests kill the server, never the machine.
        mysqld += ["--skip-log-bin", "--innodb-flush-log-at-trx-commit=2", "--performance-schema=off"]
        if not data.exists():
            subprocess.run([*mysqld, "--initialize-insecure"], check=True)
        return [*mysqld, *(f"--{line}" for line in self._config)]

    def is_ready(self) -> bool:
        with self.client():
            return True

    def url(self, database: str | None = None) -> str:
        credentials = f"{self.user}:{quote(self.password, safe='')}"
        return f"mysql://{credentials}@{self.address}/{database or self.database}"

    def client(self, database: str | None = None, **options: Any) -> Any:
        """A PyMySQL connection that commits each statement."""
        defaults: dict[str, Any] = {
            "host": self.host,
            "port": self.port,
            "user": self.user,
            "password": self.password.encode(),
            "database": database or self.database,
            "autocommit": True,
        }
        if self.tls:
            defaults["ssl"] = self.tls.client_context()
        return pymysql.connect(**defaults | options)
