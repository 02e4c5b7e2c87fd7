"""What the tests of the database drivers share."""

from pathlib import Path
from typing import Any

import pytest

from harness.worker import Environment, Procx
from tests.conformance.queue import needs

#: Keys that would break or widen a query if they were pasted into it.
AWKWARD_KEYS = [
    "plain",
    "o'brien",
    "' OR '1'='1",
    'say "hi"',
    "a,b",
    "{{key}}",
    '{"$ne": null}',
    "back\\slash\\",
    "$1 ? %s $work",
    "naïve ☃",
]
PASSWORD = "p@ss:w/o?r#d%41 &'\"\\$(x),=;ü"
#: Gives each payload a line in the file `ran`.
RECORD = ["-pass-work-as-stdin", "sh", "-c", "cat >>ran; echo >>ran"]
#: Succeeds at once, so that a worker comes to hold large batches.
STREAM = ["-handler", "stream", "-pipeline", 500, "sed", "-u", r's/,"attempt".*/,"ok":true}/']


def on(*names: str) -> pytest.MarkDecorator:
    """Limits a test that takes `queue` to these kinds."""
    return needs(lambda kind: kind.name in names)


def recorded(folder: Path) -> list[bytes]:
    return sorted((folder / "ran").read_bytes().split(b"\n")[:-1])


def refusal(procx: Procx, *flags: object, env: Environment | None = None) -> str:
    """What a daemon says when it exits for a bad setting, having run no job."""
    result = procx.run(*flags, "-daemon", "-keep-going", "echo", "ran", env=env, check=False)
    assert (result.returncode, result.stdout) == (2, b""), result.stderr
    return result.stderr.decode()


class Tenant:
    """A new database on PostgreSQL or MySQL, and a user who has no rights in it yet."""

    def __init__(self, queue: Any, password: str = "mypassword") -> None:
        self.queue, self.name, self.password = queue, queue.key, password
        self.is_mysql = queue.driver == "mysql"
        queue.sql(f"CREATE DATABASE {self.name}")
        if self.is_mysql:
            queue.sql(f"CREATE USER {self.name} IDENTIFIED BY %s", password)
        else:
            queue.sql(f"CREATE USER {self.name} PASSWORD $quoted${password}$quoted$")

    def administer(self, script: str) -> list[tuple[Any, ...]]:
        """Runs statements in the database as the server's owner, and returns the first one's rows."""
        options = {"client_flag": 1 << 16} if self.is_mysql else {}
        with self.queue.server.client(self.name, **options) as connection, connection.cursor() as cursor:
            cursor.execute(script)
            return list(cursor.fetchall()) if cursor.description else []

    def grant_everything(self) -> None:
        mysql = f"GRANT ALL ON {self.name}.* TO {self.name}"
        self.administer(mysql if self.is_mysql else f"ALTER DATABASE {self.name} OWNER TO {self.name}")

    def flags(self, **settings: object) -> list[object]:
        own = {"database": self.name, "user": self.name, "password": self.password}
        return [*self.queue.connection(), *self.queue.settings(**own | settings)]
