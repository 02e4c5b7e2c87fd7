"""What is particular to Cassandra."""

import uuid
from pathlib import Path
from typing import Any

from harness.proxy import Proxy
from harness.worker import Procx
from tests.conformance.client import Client
from tests.databases.support import AWKWARD_KEYS, RECORD, on, recorded, refusal
from tests.ledger import Ledger

pytestmark = on("cassandra")


def test_keys_are_values_of_their_own_type(queue: Any, client: Client, tmp_path: Path) -> None:
    keys: dict[str, list[Any]] = {
        "text": AWKWARD_KEYS,
        "int": [-7],
        "uuid": [uuid.uuid4()],
        "blob": [b"\0\xff"],
    }
    for kind, ids in keys.items():
        table = f"{queue.key}_{kind}"
        queue.create("procx", table, f"id {kind} PRIMARY KEY, work {kind}, stage int")
        for id in ids:
            queue.cql.execute(f"INSERT INTO procx.{table} (id, work, stage) VALUES (?, ?, ?)", [id, id, 1])
        client.drain(
            f"-cassandra-retrieve-query=SELECT id, work FROM {table} WHERE stage = ? ALLOW FILTERING",
            "-cassandra-retrieve-params=1",
            f"-cassandra-clear-query=UPDATE {table} SET stage = ? WHERE id = ?",
            "-cassandra-clear-params=2,{{key}}",
            *RECORD,
        )
    payloads = [id if isinstance(id, bytes) else str(id).encode() for ids in keys.values() for id in ids]
    assert recorded(tmp_path) == sorted(payloads)


def test_a_failing_row_does_not_use_up_a_limit(queue: Any, client: Client, ledger: Ledger) -> None:
    queue.put("bad", "bad", "good", "bad")
    query = f"-cassandra-retrieve-query=SELECT id, work FROM {queue.key} LIMIT 1"
    client.daemon(query, "-backoff", "9m", *ledger.job("[ $PROCX_PAYLOAD = good ]"))
    ledger.wait_for_ends(1)
    assert max(ledger.attempts("bad"), default=0) <= 2


def test_a_row_without_a_payload_stays_and_blocks_nothing(queue: Any, client: Client, ledger: Ledger) -> None:
    queue.put(None, "behind")
    client.drain(*ledger.job())
    assert (ledger.done(), queue.remaining()) == (["behind"], 1)


def test_a_huge_result_is_not_read_whole(procx: Procx, queue: Any, client: Client) -> None:
    queue.put(*["x" * 500] * 1100)
    with Proxy(queue.server.port) as proxy:
        assert procx.run(*queue.flags(proxy.port), "echo", "ran").stdout == b"ran\n"
        assert 0 < proxy.bytes_received < 100_000
    assert client.stat()["waiting"] == 1000
    assert client.stat(f"-cassandra-count-query=SELECT count(*) FROM {queue.key}")["waiting"] == 1099


def test_a_bad_setting_stops_the_worker_at_start(procx: Procx, queue: Any) -> None:
    queue.put("job")
    for flag, value, reason in [
        ("retrieve-query", "SELECT id, work FROM missing", "missing"),
        ("retrieve-query", f"SELECT work FROM {queue.key}", "returns 1 columns"),
        ("clear-query", f"DELETE FROM {queue.key} WHERE absent = ?", "absent"),
        ("keyspace", "missing", "does not exist"),
        ("consistency", "MOST", "QUORUM"),
    ]:
        said = refusal(procx, *queue.flags(), f"-cassandra-{flag}", value)
        assert f"-cassandra-{flag}" in said and reason in said, said
    assert "-cassandra-clear-query" in refusal(procx, *queue.flags(), "-cassandra-clear-params=seven")
    assert queue.remaining() == 1
