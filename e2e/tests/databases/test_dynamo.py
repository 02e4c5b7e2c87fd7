"""What is particular to DynamoDB."""

import json
from pathlib import Path
from typing import Any

from harness.worker import Procx
from tests.cloud.gateway import Answer, Call, Gateway
from tests.conformance.client import Client
from tests.databases.support import AWKWARD_KEYS, RECORD, on, recorded, refusal

pytestmark = on("aws-dynamo-claims")


def item(id: dict[str, object], job: str, status: str = "pending") -> dict[str, object]:
    return {"id": id, "job": {"S": job}, "status": {"S": status}}


def test_a_key_is_a_value_and_never_code(queue: Any, client: Client, tmp_path: Path) -> None:
    queue.write(
        queue.key, [*(item({"S": key}, key) for key in AWKWARD_KEYS), item({"S": "idle"}, "", "held")]
    )
    clear = f"UPDATE {queue.key} SET status = 'it''s {{{{key}}}}' WHERE id = '{{{{key}}}}'"
    client.drain("-aws-dynamo-clear-query", clear, *RECORD)
    assert recorded(tmp_path) == sorted(key.encode() for key in AWKWARD_KEYS)
    states = {one["id"]["S"]: one["status"]["S"] for one in queue.dynamo.scan(TableName=queue.key)["Items"]}
    assert states == {"idle": "held", **{key: f"it's {key}" for key in AWKWARD_KEYS}}


def test_a_key_keeps_its_type(queue: Any, client: Client) -> None:
    for kind, value in [("N", "12345678901234567890"), ("B", b"\x00\xff'")]:
        table = f"{queue.key}{kind}"
        queue.create(table, kind)
        queue.write(table, [item({kind: value}, "job")])
        flags = [f"-aws-dynamo-retrieve-query=SELECT * FROM {table}", f"-aws-dynamo-key-path=id.{kind}"]
        flags.append(f"-aws-dynamo-clear-query=DELETE FROM {table} WHERE id = {{{{key}}}}")
        assert client.run(*flags, "printenv", "PROCX_PAYLOAD").stdout == b"job\n"
        assert queue.dynamo.scan(TableName=table)["Items"] == []


def test_without_a_data_path_the_payload_is_the_typed_item(queue: Any, client: Client) -> None:
    queue.put("a<b")
    done = client.run("-aws-dynamo-data-path=absent.S", "-pass-work-as-stdin", "cat").stdout.decode()
    unused = (
        '{"B":null,"BOOL":null,"BS":null,"L":null,"M":null,"N":null,"NS":null,"NULL":null,"S":%s,"SS":null}'
    )
    assert done == '{"id":' + unused % '"item-00000"' + ',"job":' + unused % '"a\\u003cb"' + "}"


def test_pages_are_read_until_a_match_and_no_further(queue: Any, client: Client) -> None:
    queue.put("job")
    with Gateway(queue.server) as gateway:

        def paged(call: Call) -> Answer:
            """As on AWS, pages whose items were all filtered out come back empty."""
            page = int(call.body.pop("NextToken", 0))
            if "Parameters" in call.body:
                return gateway.forward(call)
            assert page <= 3 and call.body["ConsistentRead"]
            items = gateway.forward(call)[1]["Items"] if page == 3 else []
            return 200, {"Items": items, "NextToken": str(page + 1)}

        gateway.rules["ExecuteStatement"] = paged
        assert client.run("-aws-endpoint", gateway.url, "printenv", "PROCX_PAYLOAD").stdout == b"job\n"
    assert queue.remaining() == 0


def test_an_item_that_only_a_lagging_index_shows_is_not_run(queue: Any, client: Client) -> None:
    queue.write(queue.key, [item({"S": "a"}, "cleared", "done"), item({"S": "b"}, "fresh")])
    with Gateway(queue.server) as gateway:

        def lagging(call: Call) -> Answer:
            if '"pending"' not in call.body["Statement"]:
                return gateway.forward(call)
            assert not call.body["ConsistentRead"]
            return 200, {"Items": [item({"S": "a"}, "cleared"), item({"S": "b"}, "fresh")]}

        gateway.rules["ExecuteStatement"] = lagging
        query = f"""SELECT * FROM "{queue.key}"."pending" WHERE status = 'pending'"""
        flags = ["-aws-endpoint", gateway.url, "-aws-dynamo-retrieve-query", query]
        assert client.run(*flags, "printenv", "PROCX_PAYLOAD").stdout == b"fresh\n"


def test_counting_makes_no_claims_table_and_a_claim_has_its_format(queue: Any, client: Client) -> None:
    queue.put("job")
    assert client.stat()["waiting"] == 1
    assert f"{queue.key}-claims" not in json.dumps(queue.dynamo.list_tables()["TableNames"])
    client.run("-aws-dynamo-claim-scope=mine", "-worker-id=w1", "false", check=False)
    [claim] = queue.dynamo.scan(TableName=f"{queue.key}-claims")["Items"]
    assert int(claim.pop("dueAt")["N"]) >= int(claim.pop("claimedAt")["N"])
    assert claim == {
        "scope": {"S": "mine"},
        "name": {"S": "item-00000"},
        "worker": {"S": "w1"},
        "attempts": {"N": "1"},
        "formatVersion": {"N": "1"},
    }


def test_a_bad_setting_stops_the_worker_at_start(procx: Procx, queue: Any) -> None:
    queue.put("job")
    for flag, value, reason in [
        ("retrieve-query", "SELECT * FROM nowhere", "ResourceNotFound"),
        ("retrieve-query", f"DELETE FROM {queue.key} WHERE id = 'a'", "must be a SELECT"),
        ("clear-query", f"DELETE FROM {queue.key} WHERE id = ?", "the key is '{{key}}'"),
        ("clear-query", "DELETE FROM my-table WHERE id = '{{key}}'", "needs double quotes"),
        ("key-path", "id.N", "finds no key"),
        ("key-path", "id", "finds no key"),
        ("claims-table", queue.key, "needs the string keys"),
    ]:
        said = refusal(procx, *queue.flags(), f"-aws-dynamo-{flag}", value)
        assert f"-aws-dynamo-{flag}" in said and reason in said, said
    assert queue.remaining() == 1
