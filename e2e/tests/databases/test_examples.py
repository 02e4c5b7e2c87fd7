"""The driver examples of the Go procx, with only their addresses and accounts changed.

Those for databases and Centauri are read from the manual. Redis, RabbitMQ and `local` have theirs in
their own tests.
"""

import copy
from pathlib import Path
from typing import Any

from harness import free_port
from harness.servers.aws import Aws
from harness.servers.pubsub import Pubsub
from harness.standins.centauri import recipient
from harness.worker import Environment, Procx
from tests.databases.support import Tenant, on
from tests.pages import blocks, shell, start_shell

SQS = r"""
procx \
    -aws-sqs-queue-url https://sqs.us-east-1.amazonaws.com/123456789012/my-queue \
    -aws-role-arn arn:aws:iam::123456789012:role/my-role \
    -aws-region us-east-1 \
    -driver aws-sqs \
    bash -c 'echo the payload is: $PROCX_PAYLOAD'
"""
PUBSUB = r"""
export GOOGLE_APPLICATION_CREDENTIALS=/path/to/credentials.json
procx \
    -gcp-project-id my-project \
    -gcp-pubsub-subscription my-subscription \
    -driver gcp-pubsub \
    bash -c 'echo the payload is: $PROCX_PAYLOAD'
"""
ACCOUNT = "123456789012"


def fail(procx: Procx, example: str, env: Environment | None = None) -> None:
    assert start_shell(procx, example.replace("echo the payload is:", "false"), env).wait() == 1


def sql_example(queue: Any) -> tuple[Tenant, str]:
    tenant = Tenant(queue)
    tenant.grant_everything()
    tenant.administer(
        "CREATE TABLE mytable"
        " (id int PRIMARY KEY, work text, queue text, status text, failure_count int DEFAULT 0);"
        f"GRANT ALL ON mytable TO {tenant.name};"
        "INSERT INTO mytable (id, work, queue, status) VALUES"
        " (1, 'other', 'elsewhere', 'pending'), (2, 'hello', 'myqueue', 'pending')"
    )
    example = blocks("drivers/sql.md", "sh")[tenant.is_mysql]
    example = example.replace("3306" if tenant.is_mysql else "5432", str(queue.server.port))
    return tenant, example.replace("mydb", tenant.name).replace("myuser", tenant.name)


@on("postgres-keyed", "mysql-keyed")
def test_sql(procx: Procx, queue: Any) -> None:
    tenant, example = sql_example(queue)
    fail(procx, example)
    assert [shell(procx, example) for _ in range(2)] == ["the payload is: hello\n", ""]
    rows = tenant.administer("SELECT status, failure_count FROM mytable ORDER BY id")
    assert rows == [("pending", 0), ("cleared", 1)]


@on("postgres-keyed", "mysql-keyed")
def test_four_workers_run_each_of_100_rows_once(procx: Procx, queue: Any) -> None:
    tenant, example = sql_example(queue)
    rows = ", ".join(f"({number}, 'row-{number}', 'myqueue', 'pending')" for number in range(3, 102))
    tenant.administer(f"INSERT INTO mytable (id, work, queue, status) VALUES {rows}")
    # No job ends until four have begun, which takes all four workers.
    meet = "touch $PPID.pid; until [ $(ls *.pid | wc -l) = 4 ]; do sleep 0.05; done; echo"
    worker = example.replace("procx ", "procx -drain -hostenv ", 1).replace("echo the payload is:", meet)
    lines = shell(procx, f"work() {{\n{worker}}}\nwork & work & work & work; wait").splitlines()
    assert sorted(lines) == sorted(["hello", *(f"row-{number}" for number in range(3, 102))])
    assert tenant.administer("SELECT count(*) FROM mytable WHERE status = 'cleared'") == [(100,)]
    assert tenant.administer("SELECT count(*) FROM procx_claims") == [(0,)]


@on("postgres-keyed")
def test_a_placeholder_lost_in_double_quotes_is_explained(procx: Procx, queue: Any) -> None:
    _, example = sql_example(queue)
    lines = [line.replace("'", '"') if "-query '" in line else line for line in example.splitlines()]
    process = start_shell(procx, "\n".join(lines))
    assert process.wait() == 2
    assert "-psql-retrieve-query" in process.stderr and "use single quotes" in process.stderr


@on("mongodb")
def test_mongodb(procx: Procx, queue: Any) -> None:
    database = queue.mongo["my-database"]
    database.command("createUser", "my-user", pwd="my-password", roles=["readWrite"])
    id = database["my-collection"].insert_one({"status": "pending"}).inserted_id
    example = blocks("drivers/mongodb.md", "sh")[0].replace("27017", str(queue.server.port))
    fail(procx, example)
    assert shell(procx, example) == f'the payload is: {{"_id":"{id}","failed":true,"status":"pending"}}\n'
    assert database["my-collection"].count_documents({}) == 0


@on("aws-dynamo")
def test_dynamo(procx: Procx, queue: Any) -> None:
    queue.create("my-table")
    example, env = blocks("drivers/aws-dynamo.md", "sh")[0], {"AWS_ENDPOINT_URL": queue.server.url}
    example = example.replace(ACCOUNT, "000000000000")

    def add(id: str) -> None:
        queue.write("my-table", [{"id": {"S": id}, "job": {"S": "hello"}, "status": {"S": "pending"}}])

    add("a")
    fail(procx, example, env)
    add("b")
    assert [shell(procx, example, env) for _ in range(2)] == ["the payload is: hello\n", ""]
    items = queue.dynamo.scan(TableName="my-table")["Items"]
    assert {item["id"]["S"]: item["status"]["S"] for item in items} == {"a": "failed", "b": "complete"}

    bare = start_shell(procx, example.replace('\\"', ""), env)
    assert bare.wait() == 2
    assert "-aws-dynamo-retrieve-query" in bare.stderr and 'needs double quotes: "my-table"' in bare.stderr


@on("cassandra")
def test_cassandra(procx: Procx, queue: Any) -> None:
    queue.create("mykeyspace", "mytable", "id int PRIMARY KEY, work text, status text")
    queue.cql.execute("INSERT INTO mykeyspace.mytable (id, work) VALUES (?, ?)", [1, "hello"])
    server = queue.server
    hosts = f"{server.host}:{server.port},127.0.0.1:{free_port()}"
    example = blocks("drivers/cassandra.md", "sh")[0].replace("localhost:9042,another:9042", hosts)
    env = {"PROCX_CASSANDRA_USER": server.user, "PROCX_CASSANDRA_PASSWORD": server.password}
    fail(procx, example, env)
    assert queue.cql.execute("SELECT status FROM mykeyspace.mytable") == [[b"failed"]]
    assert [shell(procx, example, env) for _ in range(2)] == ["the payload is: hello\n", ""]


@on("centauri")
def test_centauri(procx: Procx, queue: Any, tmp_path: Path) -> None:
    (tmp_path / "private.key").write_text(recipient().pem())
    queue.server.send("my-channel", b"hello")
    example = blocks("drivers/centauri.md", "sh")[0].replace("/path/to/", "")
    example = example.replace("https://peer.example.com", queue.server.url)
    env = {"PROCX_CENTAURI_TOKEN": queue.server.token}
    fail(procx, example, env)
    assert [shell(procx, example, env) for _ in range(2)] == ["the payload is: hello\n", ""]


def test_sqs(procx: Procx, aws_server: Aws) -> None:
    sqs = aws_server.client("sqs")
    url = sqs.create_queue(QueueName="my-queue")["QueueUrl"]
    sqs.send_message(QueueUrl=url, MessageBody="hello")
    for example in [SQS, blocks("drivers/aws-sqs.md", "sh")[0]]:
        example = example.replace(ACCOUNT, "000000000000")
        assert shell(procx, example, {"AWS_ENDPOINT_URL": aws_server.url}) == "the payload is: hello\n"
        sqs.send_message(QueueUrl=url, MessageBody="hello")
    sqs.delete_queue(QueueUrl=url)


def test_pubsub(procx: Procx, pubsub_server: Pubsub) -> None:
    project = copy.copy(pubsub_server)
    project.project = "my-project"
    topic = project.request("PUT", "topics/my-topic", {})["name"]
    project.request("PUT", "subscriptions/my-subscription", {"topic": topic})
    project.request("POST", "topics/my-topic:publish", {"messages": [{"data": "aGVsbG8="}]})
    assert shell(procx, PUBSUB, {"PUBSUB_EMULATOR_HOST": project.address}) == "the payload is: hello\n"
