"""Passwords, URLs, TLS and the number of connections."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from harness import free_port, wait_until
from harness.certificates import Authority, Certificates
from harness.servers.mongodb import Mongodb
from harness.servers.postgres import Postgres
from harness.standins.cassandra import Node
from harness.standins.centauri import Centauri
from harness.worker import Environment, Procx
from tests.conformance.queues import cassandra, centauri, mongodb, sql
from tests.databases.support import PASSWORD, Tenant, on, refusal
from tests.ledger import Ledger
from tests.probes import get

servers = on("postgres-managed", "mysql-managed")


def url(scheme: str, user: str, password: str, address: str, database: str) -> str:
    return f"{scheme}://{user}:{password}@{address}/{database}"


@servers
def test_a_password_may_hold_any_punctuation(procx: Procx, queue: Any) -> None:
    tenant = Tenant(queue, PASSWORD)
    tenant.grant_everything()

    def by_url(inside: str, **more: object) -> list[object]:
        where = url(queue.driver, tenant.name, inside, queue.server.address, tenant.name)
        return ["-driver", queue.driver, *queue.settings(url=where, queue="jobs", **more)]

    procx.run("send", *tenant.flags(queue="jobs"), "a")
    procx.run("send", *by_url(quote(PASSWORD, safe="")), "b")
    worker = procx.run(*by_url("outdated", password=PASSWORD), "-drain", "-log-level", "trace", "true")
    assert b"2 succeeded" in worker.stderr and b"w/o?r" not in worker.stderr

    for password in ["s3cr/et", "s3cr?et", "12#s3cr", "12/s3cr=et", "s3cr@e/t"]:
        said = refusal(procx, *by_url(password))
        assert "percent-encoded" in said and "s3cr" not in said
    assert "cannot go with" in refusal(procx, *by_url("any", host="localhost"))


@on("postgres-managed")
def test_twenty_workers_and_their_watchers_hold_few_connections(
    procx: Procx, queue: Any, ledger: Ledger
) -> None:
    tenant = Tenant(queue, PASSWORD)
    tenant.grant_everything()
    ports = [free_port() for _ in range(20)]
    for port in ports:
        flags = tenant.flags(queue=port)
        procx.start(*flags, "-daemon", "-concurrency", 8, *ledger.job())
        procx.start("watch", *flags, "-metrics-addr", f"127.0.0.1:{port}")
    for port in ports:
        wait_until(lambda port=port: '"waiting":0' in get(port, "/status")[1], "a count")  # type: ignore[misc]
    rows = ", ".join(f"('{port}', 'job')" for port in ports * 8)
    tenant.administer(f"INSERT INTO procx_jobs (queue, payload) VALUES {rows}")
    ledger.wait_for_ends(160)
    [(held,)] = queue.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = %s", tenant.name)
    # A worker claims, settles and listens; a watcher counts and listens.
    assert 40 <= held <= 20 * (3 + 2)


def check_tls(
    procx: Procx,
    flags: list[object],
    options: list[str],
    certificates: Certificates,
    env: Environment | None = None,
) -> None:
    """`flags` name a queue with one job. `options` take the authority, the certificate and its key."""
    authority, certificate, key = options
    identity = [certificate, certificates.client_cert, key, certificates.client_key]
    for wrong in [[authority, Authority(procx.folder, "other").ca, *identity], [authority, certificates.ca]]:
        refused = procx.run(*flags, *wrong, "echo", "ran", env=env, check=False)
        assert (refused.returncode, refused.stdout) == (1, b"")
    done = procx.run(*flags, authority, certificates.ca, *identity, "printenv", "PROCX_PAYLOAD", env=env)
    assert done.stdout == b"job\n"


def tls_options(prefix: str) -> list[str]:
    return [f"-{prefix}-tls-{name}-file" for name in ("ca", "cert", "key")]


def test_postgres_over_tls(procx: Procx, certificates: Certificates, tmp_path: Path) -> None:
    with Postgres(tls=certificates, require_client_cert=True) as server:
        queue = sql.PostgresKeyed(server, tmp_path)
        queue.put("job")
        options = ["-psql-tls-root-cert", "-psql-tls-cert", "-psql-tls-key"]
        check_tls(procx, queue.flags(), options, certificates)
        queue.close()


@on("mysql-managed")
def test_mysql_over_tls(procx: Procx, queue: Any, certificates: Certificates) -> None:
    files = certificates.ca, certificates.server_cert, certificates.server_key
    # A second server would take long to start, and other tests accept any certificate.
    queue.sql("SET GLOBAL ssl_ca = %s, GLOBAL ssl_cert = %s, GLOBAL ssl_key = %s", *map(str, files))
    queue.sql("ALTER INSTANCE RELOAD TLS")
    tenant = Tenant(queue)
    tenant.grant_everything()
    procx.run("send", *tenant.flags(queue="jobs"), "job")
    queue.sql(f"ALTER USER {tenant.name} REQUIRE X509")
    check_tls(procx, tenant.flags(queue="jobs"), tls_options("mysql"), certificates)


def test_mongodb_over_tls_with_a_password(procx: Procx, certificates: Certificates, tmp_path: Path) -> None:
    with Mongodb(password=PASSWORD, tls=certificates, require_client_cert=True) as server:
        queue = mongodb.Mongodb(server, tmp_path)
        queue.put("job")
        login = ["-mongo-user", server.user, "-mongo-password", PASSWORD, "-mongo-auth-source", "admin"]
        check_tls(procx, [*queue.flags(), *login], tls_options("mongo"), certificates)

        queue.put("job")
        where = url("mongodb", server.user, quote(PASSWORD, safe=""), server.address, "procx")
        where += (
            f"?authSource=admin&tlsCAFile={certificates.ca}&tlsCertificateKeyFile={certificates.client_pem}"
        )
        source = ["-driver", "mongodb", "-mongo-collection", queue.key, "-mongo-retrieve-query", "{}"]
        assert procx.run(*source, "-mongo-url", where, "echo", "ran").stdout == b"ran\n"
        queue.close()


def test_cassandra_over_tls_with_a_password(procx: Procx, certificates: Certificates, tmp_path: Path) -> None:
    with Node(PASSWORD, certificates) as node:
        queue = cassandra.Cassandra(node.cassandra, tmp_path)
        queue.put("job")
        check_tls(procx, queue.flags(), tls_options("cassandra"), certificates)
        queue.close()


def test_centauri_over_tls(procx: Procx, certificates: Certificates, tmp_path: Path) -> None:
    with Centauri(tls=certificates) as peer:
        queue = centauri.Centauri(peer, tmp_path)
        queue.put("job")
        flags = [*queue.flags(), "-centauri-peer-url", peer.url]
        check_tls(procx, flags, tls_options("centauri"), certificates, queue.env())
