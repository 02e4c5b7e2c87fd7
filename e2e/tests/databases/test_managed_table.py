"""The managed table on SQLite, PostgreSQL and MySQL. The conformance suite has the rest."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from harness import wait_until
from harness.proxy import Proxy
from harness.worker import Procx
from tests.conformance.client import Client
from tests.databases.support import STREAM, Tenant, on, refusal
from tests.ledger import Ledger, names
from tests.pages import blocks, start_shell

servers = on("postgres-managed", "mysql-managed")
everywhere = on("sqlite", "postgres-managed", "mysql-managed")
PAGE = "drivers/managed-table.md"
PRINT = ["printenv", "PROCX_PAYLOAD"]


def sql(queue: Any, statement: str) -> list[tuple[Any, ...]]:
    if queue.name != "sqlite":
        return list(queue.sql(statement))
    with queue.connect() as database, database:
        return list(database.execute(statement))


def documented_insert(queue: Any) -> str:
    return blocks(PAGE, "sql")[not queue.name.startswith("postgres")].replace("emails", queue.key)


@on("postgres-managed")
def test_the_commands_in_the_manual(procx: Procx, queue: Any, tmp_path: Path) -> None:
    tenant = Tenant(queue)
    tenant.grant_everything()
    script = "".join(blocks(PAGE, "sh")).replace("5432", str(queue.server.port))
    process = start_shell(procx, script.replace("myuser", tenant.name).replace("mydb", tenant.name))
    assert (process.wait(), process.stdout) == (0, "the payload is: welcome\n" * 2)
    assert "CREATE TABLE procx_jobs" in (tmp_path / "procx.sql").read_text()


@servers
def test_an_insert_counts_once_it_commits_and_holds_up_nothing(queue: Any, client: Client) -> None:
    queue.put("before")
    with queue.server.client(autocommit=False) as application, application.cursor() as cursor:
        cursor.execute(documented_insert(queue).replace("ada", "rolled back"))
        application.rollback()
        cursor.execute(documented_insert(queue))
        client.command("send", "meanwhile")
        assert client.drain(*PRINT).stdout == b"before\nmeanwhile\n"
        application.commit()
    assert client.drain(*PRINT).stdout == b'{"to": "ada"}\n'


@everywhere
def test_the_optional_columns(queue: Any, client: Client) -> None:
    assert client.stat()["waiting"] == 0
    is_mysql = queue.name == "mysql-managed"
    later = "4102444800" if queue.name == "sqlite" else "'2100-01-01'"
    quietly = "ON DUPLICATE KEY UPDATE seq = seq" if is_mysql else "ON CONFLICT DO NOTHING"

    def insert(payload: str, columns: str, values: str) -> None:
        row = f"(queue, payload, {columns}) VALUES ('{queue.key}', '{payload}', {values})"
        sql(queue, f"INSERT INTO procx_jobs {row} {quietly}")

    sql(queue, documented_insert(queue))
    insert("later", "run_at", later)
    insert("unreadable", "attributes", "'[1]'")
    insert("named", "job_id, attributes", """'mail-1', '{"tenant": "acme", "size": 3}'""")
    insert("once", "deduplication_key", "'k'")
    insert("twice", "deduplication_key", "'k'")
    job = ["sh", "-c", 'echo "$PROCX_PAYLOAD${PROCX_ATTR_SIZE:+ $PROCX_JOB_ID $PROCX_ATTR_TENANT}"']
    seen = [client.run(*job, check=False).stdout for _ in range(5)]
    assert seen == [b'{"to": "ada"}\n', b"", b"named mail-1 acme\n", b"once\n", b""]
    assert [letter["payload"] for letter in client.dead()] == ["unreadable"]
    assert [client.stat()[state] for state in ("waiting", "delayed", "dead")] == [0, 1, 1]


@everywhere
def test_a_queues_name_is_only_a_name(queue: Any, client: Client, procx: Procx) -> None:
    queue.put("bystander")
    flag = "-sqlite-queue" if queue.name == "sqlite" else f"-{queue.prefix}-queue"
    for name in [f"{queue.key}' OR '1'='1", queue.key.upper(), f"{queue.key} ", "☃\\"]:
        client.command("send", flag, name, name)
        job = ["sh", "-c", "[ $PROCX_ATTEMPT = 2 ] && printenv PROCX_PAYLOAD"]
        assert client.drain(flag, name, "-worker-id", name, *job).stdout.decode() == f"{name}\n"
    assert client.stat()["waiting"] == 1
    assert flag in refusal(procx, *queue.flags(), flag, "q" * 201)


@on("sqlite", "postgres-managed", "pgbouncer-managed", "mysql-managed")
def test_many_workers_make_the_tables_together(procx: Procx, queue: Any) -> None:
    flags = queue.flags()
    if queue.name != "sqlite":
        queue.sql(f"CREATE DATABASE {queue.key}")
        flags += queue.settings(database=queue.key)
    senders = [procx.start("send", *flags, name) for name in names(8)]
    assert [sender.wait() for sender in senders] == [0] * 8
    assert sorted(procx.run(*flags, "-drain", *PRINT).stdout.decode().split()) == names(8)


@servers
def test_with_the_printed_schema_a_worker_needs_no_ddl(procx: Procx, queue: Any) -> None:
    tenant = Tenant(queue)
    flags = tenant.flags(queue="emails")
    tenant.administer(f"CREATE TABLE own (id int); GRANT SELECT ON own TO {tenant.name}")
    denied = procx.run(*flags, "-daemon", "true", check=False)
    assert denied.returncode == 1 and b"-print-schema" in denied.stderr

    tenant.administer(procx.run("-print-schema", queue.driver).stdout.decode())
    tenant.administer(blocks(PAGE, "sql")[2].replace("myuser", tenant.name))
    procx.run("send", *flags, "-deduplication-id", "k", "job")
    assert (
        procx.run(*flags, "-drain", "-max-attempts", 2, "-keep-going", "false", check=False).returncode == 1
    )
    assert procx.run("dead", "replay", *flags).stdout == b"1 dead letters replayed\n"
    assert procx.run(*flags, *PRINT).stdout == b"job\n"


def test_the_printed_schema_is_the_one_that_a_worker_makes(procx: Procx, tmp_path: Path) -> None:
    procx.run("send", "-driver", "sqlite", "-sqlite-path", "made.db", "job")
    with closing(sqlite3.connect(tmp_path / "made.db")) as made, closing(sqlite3.connect("")) as printed:
        printed.executescript(procx.run("-print-schema", "sqlite").stdout.decode())
        for query in ["SELECT sql FROM sqlite_master", "SELECT * FROM procx_schema"]:
            assert made.execute(query).fetchall() == printed.execute(query).fetchall()
    assert "-print-schema" in refusal(procx, "-print-schema", "redis-list")


@on("sqlite")
def test_tables_of_a_later_version_are_left_alone(queue: Any, client: Client) -> None:
    queue.put("job")
    sql(queue, "INSERT INTO procx_schema VALUES ('queue', 2)")
    refused = client.drain("true", check=False)
    assert refused.returncode == 1 and b"needs a newer procx" in refused.stderr
    assert sql(queue, "SELECT attempts FROM procx_jobs") == [(0,)]


def test_an_sqlite_path_that_is_no_database_is_refused(procx: Procx, tmp_path: Path) -> None:
    notes = "these are somebody's notes\n" * 100
    (tmp_path / "notes.txt").write_text(notes)
    for path in ["notes.txt", "missing/jobs.db", ".", ":memory:", "file:jobs.db?mode=memory", ""]:
        assert "-sqlite-path" in refusal(procx, "-driver", "sqlite", "-sqlite-path", path)
    assert (tmp_path / "notes.txt").read_text() == notes


@on("postgres-managed")
def test_an_insert_notifies_a_listener_that_outlives_its_connection(
    procx: Procx, queue: Any, ledger: Ledger
) -> None:
    def listeners() -> list[tuple[int]]:
        ours = f"application_name = '{queue.key}' AND query LIKE 'LISTEN%'"
        return list(queue.sql(f"SELECT pid FROM pg_stat_activity WHERE {ours}"))

    procx.start(*queue.flags(), "-daemon", *ledger.job(), env={"PGAPPNAME": queue.key})
    [first] = wait_until(listeners, "the worker to listen")
    queue.sql("SELECT pg_terminate_backend(%s)", *first)
    wait_until(lambda: set(listeners()) - {first}, "the worker to listen again")
    queue.sql("LISTEN procx_jobs")
    queue.put("job")
    assert queue.key in [notice.payload for notice in queue.database.notifies(timeout=60, stop_after=1)]
    ledger.wait_for_ends(1)


@servers
def test_a_backlog_is_claimed_and_settled_in_batches(procx: Procx, queue: Any, client: Client) -> None:
    client.command("send", "-lines", input="\n".join(names(5000)))
    assert client.stat()["oldestSeconds"] is not None
    with Proxy(queue.server.port) as proxy:
        totals = procx.run(*queue.flags(proxy.port), "-drain", "-log-level", "warn", *STREAM).stderr
        assert b"5000 succeeded" in totals
        assert proxy.requests < 1000
    assert queue.remaining() == 0


@on("mysql-managed")
def test_a_message_over_max_allowed_packet_is_refused(procx: Procx, queue: Any) -> None:
    [(limit,)] = queue.sql("SELECT @@max_allowed_packet")
    refused = procx.run("send", *queue.flags(), input=b"x" * limit, check=False)
    assert refused.returncode == 1 and b"max_allowed_packet" in refused.stderr
