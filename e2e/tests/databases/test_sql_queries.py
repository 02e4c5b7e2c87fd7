"""The user's own queries on PostgreSQL and MySQL."""

import json
import time
from pathlib import Path
from typing import Any

import pytest

from harness import wait_until
from harness.proxy import Proxy
from harness.worker import Procx
from tests.conformance.client import Client
from tests.databases.support import AWKWARD_KEYS, RECORD, STREAM, Tenant, on, recorded, refusal
from tests.ledger import Ledger, names
from tests.pages import blocks

both = on("postgres-keyed", "mysql-keyed")
DRAIN = ["-drain", "-keep-going", "-backoff", "100ms"]
UUID = "6f1c0f0e-8d5b-4c53-9a53-0e6c1b7f2a10"

#: A column's type, a literal of it, and what the job is given.
VALUES = {
    "postgres": [
        ("bigint", "-9223372036854775807", b"-9223372036854775807"),
        ("numeric", "1.50", b"1.50"),
        ("uuid", f"'{UUID}'", UUID.encode()),
        ("text", "''", b""),
        ("text", "repeat('k', 300)", b"k" * 300),
        ("char(4)", "'a'", b"a   "),
        ("json", """'{"a":  "it''s"}'""", b"""{"a":  "it's"}"""),
        ("jsonb", """'{"a":[1]}'""", b'{"a": [1]}'),
        ("bytea", r"'\x00ff275c'", b"\x00\xff'\\"),
        ("timestamp", "'2026-01-02 03:04:05.678'", b"2026-01-02 03:04:05.678"),
    ],
    "mysql": [
        ("bigint", "-9223372036854775807", b"-9223372036854775807"),
        ("bigint unsigned", "18446744073709551615", b"18446744073709551615"),
        ("tinyint(1)", "-1", b"-1"),
        ("decimal(5, 2)", "1.5", b"1.50"),
        ("char(36)", f"'{UUID}'", UUID.encode()),
        ("text", "''", b""),
        ("varchar(9) CHARACTER SET latin1", "'naïve'", "naïve".encode()),
        ("varchar(9) COLLATE utf8mb4_bin", "'☃'", "☃".encode()),
        ("enum('a', 'b')", "'b'", b"b"),
        ("json", """'{"a":[1]}'""", b'{"a": [1]}'),
        ("binary(4)", "X'00ff275c'", b"\x00\xff'\\"),
    ],
}


def on_table(queue: Any, table: str, key: str = "id") -> list[object]:
    return list(
        queue.flags(
            retrieve_query=f"SELECT id, work FROM {table} WHERE status = {queue.mark}",
            clear_query=f"UPDATE {table} SET status = 'done' WHERE {key} = {queue.mark}",
            fail_query=None,
            fail_params=None,
        )
    )


@on("postgres-keyed", "pgbouncer-keyed", "mysql-keyed")
def test_a_key_is_a_value_and_never_code(procx: Procx, queue: Any, tmp_path: Path) -> None:
    table = f"{queue.key}_keys"
    queue.sql(f"CREATE TABLE {table} (id varchar(99) PRIMARY KEY, work text, status text)")
    rows = [(key, key, "pending") for key in AWKWARD_KEYS]
    queue.insert(f"{table} (id, work, status)", [*rows, ("bystander", "", "held")])
    procx.run(*on_table(queue, table), *DRAIN, "sh", "-c", 'printf "%s\\n" "$PROCX_JOB_ID" >>ran')
    assert recorded(tmp_path) == sorted(key.encode() for key in AWKWARD_KEYS)
    assert queue.sql(f"SELECT id, status FROM {table} WHERE status <> 'done'") == [("bystander", "held")]


@both
def test_keys_and_payloads_of_the_usual_types(procx: Procx, queue: Any) -> None:
    for number, (kind, literal, payload) in enumerate(VALUES[queue.driver]):
        table = f"{queue.key}_{number}"
        queue.sql(f"CREATE TABLE {table} (id {kind}, work {kind}, status varchar(9))")
        queue.sql(f"INSERT INTO {table} VALUES ({literal}, {literal}, 'pending')")
        # Neither database compares a JSON column with text.
        as_text = "id::text" if queue.driver == "postgres" else "CAST(id AS CHAR)"
        flags = on_table(queue, table, as_text if kind == "json" else "id")
        assert procx.run(*flags, "-pass-work-as-stdin", "cat").stdout == payload, kind
        assert queue.sql(f"SELECT status FROM {table}") == [("done",)], kind


@both
def test_text_parameters_meet_typed_columns(procx: Procx, queue: Any) -> None:
    table, uuid = f"{queue.key}_typed", "uuid" if queue.driver == "postgres" else "char(36)"
    queue.sql(f"CREATE TABLE {table} (id int, tenant {uuid}, due date, ready boolean, cost decimal(5, 2))")
    queue.sql(f"INSERT INTO {table} VALUES (7, '{UUID}', '2026-01-02', true, 1.5)")
    tests = ["id >", "tenant =", "due <", "ready =", "cost ="]
    marks = [f"${number}" if queue.driver == "postgres" else "?" for number in range(1, 6)]
    condition = " AND ".join(f"{test} {mark}" for test, mark in zip(tests, marks, strict=True))
    flags = queue.flags(
        retrieve_query=f"-- what is due\nSELECT id, tenant FROM {table} WHERE {condition};\r\n",
        retrieve_params=f"6,{UUID},2026-02-01,1,1.50",
    )
    assert procx.run(*flags, "printenv", "PROCX_PAYLOAD").stdout.decode() == f"{UUID}\n"


@both
def test_a_limit_caps_the_rows_that_run_at_once(procx: Procx, queue: Any, ledger: Ledger) -> None:
    queue.put(*names(5))
    flags = queue.flags(retrieve_query=f"{queue.queries()['retrieve_query']} LIMIT 2")
    for _ in range(2):
        procx.start(*flags, "-daemon", "-concurrency", 4, *ledger.gated_job())
    ledger.wait_for_starts(2)
    time.sleep(1.5)
    assert len(ledger.started) == 2
    ledger.open_gate()
    ledger.wait_for_ends(5)
    assert ledger.done() == names(5)


@both
def test_failing_rows_do_not_use_up_a_limit(procx: Procx, queue: Any, ledger: Ledger) -> None:
    queue.put("bad", "bad", "bad", "good")
    flags = queue.flags(retrieve_query=f"{queue.queries()['retrieve_query']} LIMIT 1")
    procx.start(*flags, "-daemon", "-keep-going", "-backoff", "9m", *ledger.job("[ $PROCX_PAYLOAD = good ]"))
    ledger.wait_for_ends(1)
    assert sorted(ledger.attempts("bad")) == [1, 1, 1, 2, 2, 2]
    stat = json.loads(procx.run("stat", "-json", *flags).stdout)
    assert (stat["waiting"], stat["delayed"]) == (0, 3)


@both
def test_a_huge_result_is_not_read_whole(procx: Procx, queue: Any) -> None:
    digits = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))
    tables = ", ".join(f"({digits}) AS d{number}" for number in range(3))
    queue.put(*["x" * 200] * 30)
    queue.sql(f"INSERT INTO {queue.key} (work) SELECT work FROM {queue.key}, {tables}")
    with Proxy(queue.server.port) as proxy:
        plain = ["-mysql-ssl-mode=disable"] * (queue.driver == "mysql")
        assert procx.run(*queue.flags(proxy.port), *plain, "echo", "ran").stdout == b"ran\n"
        assert proxy.bytes_received < 50_000
    assert Client(procx, queue).stat()["waiting"] == 10_000


@on("postgres-keyed", "postgres-self-claiming", "mysql-keyed")
def test_a_job_may_update_its_own_row(procx: Procx, queue: Any, ledger: Ledger) -> None:
    queue.put("job")
    retrieve = queue.queries()["retrieve_query"]
    retrieve += " FOR UPDATE SKIP LOCKED" * retrieve.startswith("SELECT")
    worker = procx.start(*queue.flags(retrieve_query=retrieve), "-drain", *ledger.gated_job())
    ledger.wait_for_starts(1)
    queue.sql(f"UPDATE {queue.key} SET status = 'halfway', failures = 50")
    ledger.open_gate()
    assert worker.wait() == 0
    assert queue.sql(f"SELECT status, failures FROM {queue.key}") == [("done", 50)]


@both
def test_a_row_that_left_the_result_after_it_was_listed_is_not_run(
    queue: Any, client: Client, ledger: Ledger
) -> None:
    queue.put("first", "cancelled", "last")
    client.daemon(*ledger.gated_job())
    ledger.wait_for_starts(1)
    queue.sql(f"UPDATE {queue.key} SET status = 'done' WHERE work = 'cancelled'")
    ledger.open_gate()
    client.expect_remaining(0)
    assert ledger.done() == ["first", "last"]


@both
def test_a_null_payload_is_given_up_and_can_be_run_again(queue: Any, client: Client, ledger: Ledger) -> None:
    queue.insert(f"{queue.key} (id, work)", [(42, None), (43, b"behind")])
    assert b"its payload is NULL" in client.drain(*ledger.job(), check=False).stderr
    assert (ledger.done(), client.stat()["dead"]) == (["behind"], 1)
    queue.sql(f"UPDATE {queue.key} SET work = 'mended' WHERE id = 42")
    queue.sql(blocks("drivers/queries.md", "sql")[0])
    client.drain(*ledger.job())
    assert ledger.done() == ["behind", "mended"]


@both
def test_a_bad_query_stops_the_worker_at_start(procx: Procx, queue: Any) -> None:
    queue.put("job")
    table, mark = queue.key, queue.mark
    cases: list[tuple[str, object, str]] = [
        ("retrieve_query", f"SELECT id, work FROM missing WHERE status = {mark}", "missing"),
        ("retrieve_query", f"SELEC id, work FROM {table} WHERE status = {mark}", "SELEC"),
        ("retrieve_query", f"SELECT work FROM {table} WHERE status = {mark}", "returns 1 columns"),
        ("retrieve_query", f"SELECT * FROM {table} WHERE status = {mark}", "returns 4 columns"),
        ("retrieve_query", f"SELECT NULL, work FROM {table} WHERE status = {mark}", "key is NULL"),
        ("clear_query", f"DELETE FROM {table} WHERE absent = {mark}", "absent"),
        ("clear_query", f"DELETE FROM {table} WHERE id = {{{{key}}}}", "write a placeholder"),
        ("fail_query", f"UPDATE {table} SET absent = 1 WHERE id = {mark}", "absent"),
        ("count_query", "SELECT count(*) FROM missing", "missing"),
    ]
    for setting, query, reason in cases:
        said = refusal(procx, *queue.flags(**{setting: query}))
        assert f"-{queue.prefix}-{setting.replace('_', '-')}" in said and reason in said, said
    assert "-query-key" in refusal(procx, *queue.flags(query_key=None))
    assert "takes no queries" in refusal(procx, *queue.flags(queue="jobs"))
    assert queue.sql(f"SELECT status FROM {table}") == [("pending",)]


@both
def test_a_user_who_may_only_read_can_count_but_not_work(procx: Procx, queue: Any) -> None:
    tenant = Tenant(queue)
    tenant.administer(
        f"CREATE TABLE {queue.key} (id int, work text, status text, failures int);"
        f"INSERT INTO {queue.key} VALUES (1, 'job', 'pending', 0);"
        f"GRANT SELECT ON {queue.key} TO {tenant.name}"
    )
    flags = tenant.flags(**queue.queries())
    assert json.loads(procx.run("stat", "-json", *flags).stdout)["waiting"] == 1
    said = refusal(procx, *flags)
    assert f"-{queue.prefix}-clear-query" in said and "denied" in said


@both
def test_a_count_query_stands_in_for_the_derived_count(procx: Procx, queue: Any) -> None:
    queue.put(*names(3))
    count = f"SELECT 10 * count(*) FROM {queue.key} WHERE status = {queue.mark}"
    counted = procx.run("stat", "-json", *queue.flags(count_query=count, count_params="pending"))
    assert json.loads(counted.stdout)["waiting"] == 30
    for query in [f"SELECT id FROM {queue.key}", f"DELETE FROM {queue.key}"]:
        refused = procx.run("stat", *queue.flags(count_query=query), check=False)
        assert refused.returncode != 0 and refused.stdout == b""
    assert queue.remaining() == 3


@both
def test_workers_with_one_scope_share_claims(procx: Procx, queue: Any, ledger: Ledger) -> None:
    queue.put("first", "second")
    other = {"clear_query": f"DELETE FROM {queue.key} WHERE id = {queue.mark}"}
    for started, changes in enumerate([{}, other], 1):
        procx.start(*queue.flags(claim_scope=queue.key, **changes), *ledger.gated_job())
        ledger.wait_for_starts(started)
    assert [entry.payload for entry in ledger.started] == ["first", "second"]


@on("postgres-keyed", "postgres-managed")
def test_a_killed_workers_row_stays_claimed_for_one_lease(queue: Any, client: Client, ledger: Ledger) -> None:
    queue.put("job")
    worker = client.daemon("-lease", "10s", *ledger.job("sleep 300"))
    ledger.wait_for_starts(1)
    worker.kill()
    claim = f"SELECT lease_until - now() FROM procx_jobs WHERE queue = '{queue.key}'"
    if queue.name == "postgres-keyed":
        claim = f"SELECT due_at - now() FROM procx_claims WHERE worker LIKE '%-{worker.pid}'"
    asked = time.monotonic()
    [(left,)] = queue.sql(claim)
    assert left.total_seconds() <= 10
    client.daemon(*ledger.job())
    ledger.wait_for_ends(1)
    assert time.monotonic() - asked >= left.total_seconds()
    assert ledger.attempts("job") == [1, 2]


@on("postgres-keyed")
def test_claims_are_renewed_during_a_long_run_of_clear_queries(procx: Procx, queue: Any) -> None:
    queue.put(*names(1000))
    # The first claim makes the table that the clear query reads.
    procx.run(*queue.flags(), "true")
    lease = f"SELECT due_at::text FROM procx_claims WHERE scope = '{queue.key}' AND name = id::text"
    clear = f"UPDATE {queue.key} SET status = 'done', work = convert_to(({lease}), 'UTF8') WHERE id = $1"
    procx.run(*queue.flags(clear_query=clear, claim_scope=queue.key), "-drain", *STREAM)
    cleared_under_one_lease = queue.sql(f"SELECT count(*) FROM {queue.key} GROUP BY work")
    assert max(cleared_under_one_lease) <= (64,)


def self_claiming(queue: Any, way: str) -> str:
    table = queue.key
    update = blocks("drivers/sql.md", "sql")[0].replace("mytable", table)
    if way == "update":
        return update
    if way == "batch":
        return f"WITH taken AS ({update.replace('= (', 'IN (').replace('LIMIT 1', 'LIMIT 7')}) TABLE taken"
    if way == "function":
        queue.sql(f"CREATE FUNCTION {table}() RETURNS TABLE (a bigint, b bytea) LANGUAGE sql AS $${update}$$")
        return f"SELECT * FROM {table}()"
    queue.sql(
        f"""CREATE PROCEDURE {table}() BEGIN
            DECLARE next bigint;
            START TRANSACTION;
            SELECT id INTO next FROM {table} WHERE status = 'pending' LIMIT 1 FOR UPDATE SKIP LOCKED;
            UPDATE {table} SET status = 'running' WHERE id = next;
            COMMIT;
            SELECT id, work FROM {table} WHERE id = next;
        END"""
    )
    return f"CALL {table}()"


def run_self_claiming(procx: Procx, queue: Any, ledger: Ledger, way: str) -> None:
    queue.put(*names(40))
    flags = queue.flags(retrieve_query=self_claiming(queue, way), retrieve_params=None)
    uncounted = procx.run("stat", *flags, check=False)
    assert uncounted.returncode == 2 and b"needs a count query" in uncounted.stderr
    assert queue.sql(f"SELECT DISTINCT status FROM {queue.key}") == [("pending",)]
    workers = [procx.start(*flags, "-daemon", "-concurrency", 2, *ledger.job()) for _ in range(3)]
    wait_until(lambda: queue.remaining() == 0, "every row to be cleared")
    assert [worker.stop() for worker in workers] == [0, 0, 0]
    assert ledger.done() == names(40)


@on("postgres-keyed")
@pytest.mark.parametrize("way", ["update", "batch", "function"])
def test_workers_share_a_query_that_claims_by_itself(
    procx: Procx, queue: Any, ledger: Ledger, way: str
) -> None:
    run_self_claiming(procx, queue, ledger, way)


@on("mysql-keyed")
def test_workers_share_a_procedure_that_claims(procx: Procx, queue: Any, ledger: Ledger) -> None:
    run_self_claiming(procx, queue, ledger, "procedure")


@on("postgres-keyed")
def test_rows_claimed_but_not_run_go_to_the_fail_query(procx: Procx, queue: Any) -> None:
    queue.put(*names(3))
    procx.run(*queue.flags(retrieve_query=self_claiming(queue, "batch"), retrieve_params=None), "true")
    assert queue.sql(f"SELECT status FROM {queue.key} ORDER BY 1") == [("done",), ("pending",), ("pending",)]


@on("postgres-keyed")
def test_a_thousand_rows_given_up_do_not_stall_a_query_that_claims(procx: Procx, queue: Any) -> None:
    queue.insert(f"{queue.key} (work)", [(None,)] * 1100 + [(b"last",)])
    query = self_claiming(queue, "batch").replace("LIMIT 7", "LIMIT 300")
    flags = queue.flags(retrieve_query=query, retrieve_params=None)
    worker = procx.start(*flags, "-daemon", "-keep-going", "-concurrency", 50, "printenv", "PROCX_PAYLOAD")
    wait_until(lambda: worker.stdout == "last\n", "the last row")


@on("mysql-keyless")
def test_without_a_key_one_row_runs_at_a_time(queue: Any, client: Client, tmp_path: Path) -> None:
    queue.put("twin", "twin", "other")
    alone = f"mkdir busy && {RECORD[-1]} && sleep 0.1 && rmdir busy"
    client.drain("-concurrency", 4, "-max-attempts", 1, *RECORD[:-1], alone)
    assert recorded(tmp_path) == [b"other", b"twin", b"twin"]
