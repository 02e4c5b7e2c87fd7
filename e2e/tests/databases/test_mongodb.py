"""What is particular to MongoDB."""

import json
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

from bson import Binary, Decimal128, Int64, ObjectId, Regex, Timestamp

from harness.proxy import Proxy
from harness.worker import Procx
from tests.conformance.client import Client
from tests.databases.support import AWKWARD_KEYS, RECORD, on, recorded, refusal
from tests.ledger import Ledger

pytestmark = on("mongodb")


def test_an_id_of_any_type_is_a_value(queue: Any, client: Client, tmp_path: Path) -> None:
    ids: list[object] = [*AWKWARD_KEYS, "", "k" * 300, 1, "1", Int64(1 << 60), 2.5, Decimal128("3.10"), True]
    ids += [ObjectId(), datetime(2026, 1, 2), {"b": 1, "a": "x"}, {"a": "x", "b": 1}, None]
    ids += [Binary(b"\x00\xff"), Binary.from_uuid(uuid.uuid4()), Timestamp(1, 2)]
    queue.collection.insert_many(
        [{"_id": id, "status": "pending", "work": str(n)} for n, id in enumerate(ids)]
    )
    queue.collection.insert_one({"_id": "bystander", "status": "held"})
    # In a pipeline, a string that begins with $ would name a field.
    change = [{"$set": {"status": "done", "copy": "{{key}}", "note": "$work is {{key}}"}}]
    clear = {"update": queue.key, "updates": [{"q": {"_id": "{{key}}"}, "u": change}]}
    client.drain("-mongo-clear-query", json.dumps(clear), *RECORD)
    assert recorded(tmp_path) == sorted(str(number).encode() for number in range(len(ids)))
    for document in queue.collection.find({"_id": {"$ne": "bystander"}}):
        id = document["_id"]
        assert (document["status"], document["copy"]) == ("done", str(id) if isinstance(id, ObjectId) else id)
        assert document["note"].startswith("$work is ")
    assert queue.collection.find_one("bystander") == {"_id": "bystander", "status": "held"}


def test_a_document_is_plain_json_as_go_writes_it(procx: Procx, queue: Any) -> None:
    id, time = ObjectId(), datetime(2026, 1, 2, 3, 4, 5, 600000)
    queue.collection.insert_one(
        {"z": "a<b&ü", "_id": id, "at": time, "n": [2.0, 2.5, Int64(1 << 60), Decimal128("1.50"), None]}
        | {"bin": Binary(b"hi"), "ts": Timestamp(1, 2), "re": Regex("^a", "i")}
    )
    extended = json.dumps({"at": {"$lt": {"$date": "2027-01-01T00:00:00Z"}}, "_id": {"$oid": str(id)}})
    done = procx.run(*queue.connection(), "-mongo-retrieve-query", extended, "-pass-work-as-stdin", "cat")
    assert done.stdout.decode() == (
        f'{{"_id":"{id}","at":"2026-01-02T03:04:05.6Z","bin":{{"Subtype":0,"Data":"aGk="}},'
        '"n":[2,2.5,1152921504606846976,"1.50",null],"re":{"Pattern":"^a","Options":"i"},'
        '"ts":{"T":1,"I":2},"z":"a\\u003cb\\u0026ü"}'
    )


def test_a_document_without_its_payload_stays_and_blocks_nothing(
    queue: Any, client: Client, ledger: Ledger
) -> None:
    queue.collection.insert_one({"status": "pending"})
    queue.put("behind")
    assert b"has no field work" in client.drain(*ledger.job(), check=False).stderr
    assert (ledger.done(), queue.remaining(), client.stat()["dead"]) == (["behind"], 1, 1)


def test_a_huge_result_is_not_read_whole(procx: Procx, queue: Any, client: Client) -> None:
    queue.put(*["x" * 200] * 12_000)
    with Proxy(queue.server.port) as proxy:
        assert procx.run(*queue.flags(proxy.port), "echo", "ran").stdout == b"ran\n"
        assert proxy.bytes_received < 50_000
    assert client.stat()["waiting"] == 10_000
    assert client.stat("-mongo-count-query", "{}")["waiting"] == 11_999


def test_a_bad_query_stops_the_worker_at_start(procx: Procx, queue: Any) -> None:
    queue.put("job")

    def deleting(filter: object) -> str:
        return json.dumps({"delete": queue.key, "deletes": [{"q": filter, "limit": 1}]})

    for flag, query, reason in [
        ("retrieve", "{status: pending}", "is not JSON"),
        ("retrieve", '{"status": {"$nope": 1}}', "$nope"),
        ("clear", deleting({"_id": {"$nope": 1}}), "$nope"),
        ("clear", '{"_id": {{key}}}', "needs its quotes"),
        ("clear", '{"_id": "{{key}}"}', "must be a command"),
        ("clear", deleting({"$where": "this._id == '{{key}}'"}), "JavaScript"),
        ("fail", json.dumps({"update": queue.key}), "updates"),
    ]:
        said = refusal(procx, *queue.flags(), f"-mongo-{flag}-query", query)
        assert f"-mongo-{flag}-query" in said and reason in said, said
    assert queue.remaining() == 1


def test_a_write_that_fails_is_no_success(queue: Any, client: Client) -> None:
    queue.put("job")
    clear = {"update": queue.key, "updates": [{"q": {"_id": "{{key}}"}, "u": {"$inc": {"work": 1}}}]}
    failed = client.drain("-mongo-clear-query", json.dumps(clear), "true", check=False)
    assert failed.returncode != 0 and b"-mongo-clear-query" in failed.stderr and b"$inc" in failed.stderr
