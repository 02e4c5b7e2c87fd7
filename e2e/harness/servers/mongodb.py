"""MongoDB."""

from typing import Any, Self

import pymongo

from harness import tools
from harness.certificates import Certificates
from harness.servers.base import Server


class Mongodb(Server):
    """`arguments` go to mongod. With `password`, clients sign in as `user` of the database `admin`."""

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
        self.tls = tls
        self._has_user = False
        self._arguments = [f"--bind_ip={self.host}", f"--port={self.port}", "--nounixsocket", "--quiet"]
        self._arguments += [
            "--wiredTigerCacheSizeGB=0.5",
            "--setParameter=diagnosticDataCollectionEnabled=false",
        ]
        if password:
            self._arguments.append("--auth")
        if tls:
            self._arguments += [
                "--tlsMode=requireTLS",
                f"--tlsCertificateKeyFile={tls.server_pem}",
                f"--tlsCAFile={tls.ca}",
            ]
            if not require_client_cert:
                self._arguments.append("--tlsAllowConnectionsWithoutCertificates")
        self._arguments += arguments

    def command(self) -> list[object]:
        return [tools.conda("mongodb") / "mongod", f"--dbpath={self.folder}", *self._arguments]

    def start(self) -> Self:
        super().start()
        if self.password and not self._has_user:
            with self.client() as client:
                client.admin.command(
                    "createUser", self.user, pwd=self.password, roles=["root"], writeConcern={"j": True}
                )
            self._has_user = True
        return self

    def client(self, **options: Any) -> Any:
        """A PyMongo client whose writes survive `kill`."""
        defaults: dict[str, Any] = {"directConnection": True, "journal": True}
        if self._has_user:
            defaults |= {"username": self.user, "password": self.password}
        if self.tls:
            defaults |= {
                "tls": True,
                "tlsCAFile": str(self.tls.ca),
                "tlsCertificateKeyFile": str(self.tls.client_pem),
            }
        return pymongo.MongoClient(self.host, self.port, **defaults | options)
