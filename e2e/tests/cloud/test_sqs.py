"""What is particular to SQS. The conformance suite has the rest."""

import json
import signal
import ssl
import sys
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytest

from harness import wait_until
from harness.certificates import Certificates
from harness.servers.aws import Aws
from harness.worker import Procx
from tests.cloud.gateway import Answer, Call, Gateway
from tests.cloud.queues import SqsQueue, lines, script

RECORD = script('echo "$PROCX_PAYLOAD" >> ran')


@pytest.fixture
def gateway(aws_server: Aws) -> Iterator[Gateway]:
    with Gateway(aws_server) as gateway:
        yield gateway


@pytest.fixture
def sqs(aws_server: Aws, gateway: Gateway) -> SqsQueue:
    return SqsQueue(aws_server, endpoint=gateway.url)


@pytest.fixture
def fifo(aws_server: Aws, gateway: Gateway) -> SqsQueue:
    return SqsQueue(aws_server, fifo=True, endpoint=gateway.url)


@pytest.fixture
def ran(tmp_path: Path) -> Path:
    return tmp_path / "ran"


def test_a_job_that_outlasts_the_visibility_timeout_runs_once(
    procx: Procx, aws_server: Aws, ran: Path
) -> None:
    sqs = SqsQueue(aws_server, VisibilityTimeout="1")
    sqs.put("long")
    job = script("echo start >> ran; sleep 10; echo end >> ran")
    for _ in range(2):
        procx.start(*sqs.flags, "-daemon", "-lease", "4s", *job)
    wait_until(lambda: "end" in lines(ran) and sqs.size() == 0)
    assert lines(ran) == ["start", "end"]


def test_a_timeout_past_twelve_hours_is_refused(procx: Procx, sqs: SqsQueue) -> None:
    sqs.put("a")
    result = procx.run(*sqs.flags, "-timeout", "13h", "true", check=False)
    assert result.returncode == 2 and b"-timeout" in result.stderr and b"12h" in result.stderr
    assert sqs.take()[0]["Attributes"]["ApproximateReceiveCount"] == "1"


def test_extensions_fit_the_limit_and_the_job_is_stopped_at_it(
    procx: Procx, sqs: SqsQueue, gateway: Gateway, ran: Path
) -> None:
    sqs.put("endless")
    limit = ["-aws-sqs-visibility-limit", "10s", "-lease", "6s"]
    job = script("trap 'echo stopped >> ran; exit 1' TERM; sleep 600 & wait")
    result = procx.run(*sqs.flags, *limit, *job, check=False)
    assert result.returncode == 1 and b"SQS holds a job for at most 10s" in result.stderr
    assert lines(ran) == ["stopped"]
    asked = [
        call.body["Entries"][0]["VisibilityTimeout"] for call in gateway.of("ChangeMessageVisibilityBatch")
    ]
    # Renewals come no sooner than every two seconds, so at most this much is left at each.
    assert all(seconds <= 10 - 2 * number for number, seconds in enumerate(asked[:-1], 1)), asked
    assert any(0 < seconds < 6 for seconds in asked), asked
    assert sqs.size() == 1


def test_a_job_is_stopped_when_sqs_refuses_to_extend_it(
    procx: Procx, sqs: SqsQueue, gateway: Gateway, ran: Path
) -> None:
    gateway.fail_entries("ChangeMessageVisibilityBatch", lambda _: ("InvalidParameterValue", True))
    sqs.put("endless")
    job = script("trap 'echo stopped >> ran; exit 0' TERM; sleep 600 & wait")
    procx.run(*sqs.flags, "-lease", "6s", *job, check=False)
    assert lines(ran) == ["stopped"]
    assert not gateway.of("DeleteMessageBatch") and sqs.size() == 1


def test_a_failing_job_holds_up_only_its_own_group(procx: Procx, fifo: SqsQueue, ran: Path) -> None:
    for payload in ["A1", "A2", "B1"]:
        fifo.put(payload, MessageGroupId=payload[0])
    job = script("""
        [ $PROCX_PAYLOAD = A1 ] && until grep -q B1 ran; do sleep 0.1; done
        echo $PROCX_PAYLOAD:$PROCX_ATTEMPT >> ran
        [ $PROCX_PAYLOAD != A1 ] || [ $PROCX_ATTEMPT = 3 ]""")
    procx.run(*fifo.flags, "-drain", "-keep-going", "-concurrency", 4, "-backoff", "10ms", *job)
    assert lines(ran) == ["B1:1", "A1:1", "A1:2", "A1:3", "A2:1"]


def test_groups_keep_their_order_across_workers_and_retries(procx: Procx, fifo: SqsQueue, ran: Path) -> None:
    for number in range(8):
        for group in "abc":
            fifo.put(f"{group}{number}", MessageGroupId=group)
    job = script("case $PROCX_PAYLOAD:$PROCX_ATTEMPT in ?[25]:1) exit 1;; esac; echo $PROCX_PAYLOAD >> ran")
    for _ in range(2):
        procx.start(*fifo.flags, "-daemon", "-keep-going", "-concurrency", 4, *job)
    wait_until(lambda: fifo.size() == 0)
    for group in "abc":
        assert [line for line in lines(ran) if line[0] == group] == [f"{group}{n}" for n in range(8)]


def test_a_busy_worker_holds_no_more_than_its_slots(procx: Procx, sqs: SqsQueue, ran: Path) -> None:
    sqs.put(*"abcdefgh")
    worker = procx.start(*sqs.flags, "-daemon", "-concurrency", 2, *script("echo >> ran; sleep 600"))
    wait_until(lambda: len(lines(ran)) == 2)
    time.sleep(1)
    assert sqs.counts() == (6, 2)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("stopping")
    assert worker.stop() == 0
    assert sqs.counts() == (8, 0)


def test_only_the_entries_that_failed_are_deleted_again(
    procx: Procx, sqs: SqsQueue, gateway: Gateway, ran: Path
) -> None:
    tries: Counter[str] = Counter()

    def every_third_once(entry: Any) -> tuple[str, bool] | None:
        tries[entry["ReceiptHandle"]] += 1
        return (
            ("InternalError", False) if tries[entry["ReceiptHandle"]] == 1 and len(tries) % 3 == 0 else None
        )

    gateway.fail_entries("DeleteMessageBatch", every_third_once)
    sqs.put(*map(str, range(30)))
    procx.run(*sqs.flags, "-drain", "-concurrency", 10, *RECORD)
    assert sorted(map(int, lines(ran))) == list(range(30))
    assert sqs.size() == 0 and Counter(tries.values()) == {1: 20, 2: 10}


def test_only_the_entries_that_failed_are_sent_again(procx: Procx, sqs: SqsQueue, gateway: Gateway) -> None:
    failing = {"3", "17"}

    def once(entry: Any) -> tuple[str, bool] | None:
        if entry["MessageBody"] not in failing:
            return None
        failing.remove(entry["MessageBody"])
        return "InternalError", False

    gateway.fail_entries("SendMessageBatch", once)
    procx.run("send", *sqs.flags, "-lines", input="".join(f"{n}\n" for n in range(25)))
    assert not failing and sorted(int(message["Body"]) for message in sqs.take()) == list(range(25))


def test_an_entry_that_is_refused_fails_the_send(procx: Procx, sqs: SqsQueue, gateway: Gateway) -> None:
    gateway.fail_entries("SendMessageBatch", lambda _: ("InvalidMessageContents", True))
    result = procx.run("send", *sqs.flags, input="a", check=False)
    assert result.returncode == 1 and b"InvalidMessageContents" in result.stderr


@pytest.mark.parametrize("concurrency", [1, 4])
def test_short_jobs_cost_a_quarter_of_a_request(
    procx: Procx, sqs: SqsQueue, gateway: Gateway, concurrency: int
) -> None:
    jobs = 1000
    sqs.put(*map(str, range(jobs)))
    # On a busy machine, jobs that each start a process are not short.
    handler = (
        "import json, sys, time\n"
        "for line in sys.stdin:\n"
        "    time.sleep(0.005)\n"
        "    print(json.dumps({'id': json.loads(line)['id'], 'ok': True}), flush=True)"
    )
    flags = ["-drain", "-concurrency", concurrency, "-handler", "stream"]
    procx.run(*sqs.flags, *flags, sys.executable, "-Sc", handler)
    calls = Counter(call.action for call in gateway.calls)
    assert sqs.size() == 0 and calls.total() <= jobs / 4, calls


def test_a_daemon_polls_long(procx: Procx, sqs: SqsQueue, gateway: Gateway) -> None:
    worker = procx.start(*sqs.flags, "-daemon", "true")
    wait_until(lambda: len(gateway.of("ReceiveMessage")) == 2)
    assert gateway.calls[-1].body["WaitTimeSeconds"] == 20
    assert worker.stop() == 0 and len(gateway.calls) == 2


@pytest.mark.parametrize(
    ("payload", "says"),
    [(b"", "empty"), (b"a\0b", "-codec base64"), (b"\xff", "-codec base64"), (b"a" * (2**20 + 1), "1 MiB")],
    ids=["empty", "nul", "binary", "large"],
)
def test_what_sqs_cannot_carry_is_refused(procx: Procx, sqs: SqsQueue, payload: bytes, says: str) -> None:
    result = procx.run("send", *sqs.flags, input=payload, check=False)
    assert result.returncode == 1 and says in result.stderr.decode() and sqs.size() == 0


def test_a_batch_stays_within_a_mebibyte(procx: Procx, sqs: SqsQueue, gateway: Gateway) -> None:
    procx.run("send", *sqs.flags, "-lines", input=("a" * 400_000 + "\n") * 5)
    assert sqs.size() == 5
    assert max(len(call.body["Entries"]) for call in gateway.of("SendMessageBatch")) <= 2


def test_attributes_of_each_type_reach_the_job(procx: Procx, sqs: SqsQueue) -> None:
    attributes = {
        "colour": {"DataType": "String", "StringValue": "grün"},
        "count": {"DataType": "Number", "StringValue": "007"},
        "blob": {"DataType": "Binary", "BinaryValue": b"\xff\0"},
    }
    sqs.put("a", MessageAttributes=attributes)
    result = procx.run(*sqs.flags, *script("echo $PROCX_ATTR_COLOUR $PROCX_ATTR_COUNT $PROCX_ATTR_BLOB"))
    assert result.stdout.decode() == "grün 007 /wA=\n"


def test_a_dead_letter_keeps_all_ten_attributes(procx: Procx, aws_server: Aws, sqs: SqsQueue) -> None:
    dead = SqsQueue(aws_server)
    sqs.put(
        "a", MessageAttributes={f"k{n}": {"DataType": "String", "StringValue": str(n)} for n in range(10)}
    )
    store = ["-dead-letter", f"aws-sqs-queue-url={dead.url}"]
    procx.run(*sqs.flags, *store, "-max-attempts", 1, "false", check=False)
    assert (sqs.size(), dead.size()) == (0, 1)
    procx.run("dead", "replay", *sqs.flags, *store)
    result = procx.run(*sqs.flags, *script("env | grep PROCX_ATTR_ | sort"))
    assert result.stdout.decode().split() == [f"PROCX_ATTR_K{n}={n}" for n in range(10)]


@pytest.mark.parametrize(("receives", "attempts"), [(2, 5), (5, 2)])
def test_a_redrive_policy_takes_what_keeps_failing(
    procx: Procx, aws_server: Aws, ran: Path, receives: int, attempts: int
) -> None:
    dead = SqsQueue(aws_server)
    policy = json.dumps({"deadLetterTargetArn": dead.arn, "maxReceiveCount": receives})
    sqs = SqsQueue(aws_server, RedrivePolicy=policy)
    sqs.put("poison")
    flags = ["-daemon", "-keep-going", "-max-attempts", attempts, "-backoff", "10ms"]
    procx.start(*sqs.flags, *flags, *script("echo >> ran; false"))
    wait_until(lambda: dead.size() == 1)
    assert len(lines(ran)) == 2 and sqs.size() == 0
    assert json.loads(procx.run("stat", "-json", *sqs.flags).stdout)["dead"] == 1


def test_with_no_store_a_job_is_hidden_for_the_longest(procx: Procx, sqs: SqsQueue, gateway: Gateway) -> None:
    sqs.put("poison")
    assert procx.run(*sqs.flags, "-drain", "-max-attempts", 1, "false", check=False).returncode == 1
    (entry,) = gateway.of("ChangeMessageVisibilityBatch")[-1].body["Entries"]
    assert 43_000 < entry["VisibilityTimeout"] < 43_200 and sqs.counts() == (0, 1)


def test_an_identity_that_may_not_describe_the_queue_works(
    procx: Procx, sqs: SqsQueue, gateway: Gateway, ran: Path
) -> None:
    gateway.refuse("GetQueueAttributes", 403, "AccessDenied")
    procx.run("send", *sqs.flags, input="a")
    procx.run(*sqs.flags, "-drain", *RECORD)
    assert lines(ran) == ["a"]
    assert b"sqs:GetQueueAttributes" in procx.run("stat", *sqs.flags, check=False).stderr


@pytest.mark.parametrize("code", ["InvalidClientTokenId", "SignatureDoesNotMatch", "QueueDoesNotExist"])
def test_a_refusal_stops_a_daemon(procx: Procx, sqs: SqsQueue, gateway: Gateway, code: str) -> None:
    gateway.refuse("ReceiveMessage", 400, code, "Refused.\nx-amz-security-token:quoted-token")
    result = procx.run(*sqs.flags, "-daemon", "true", check=False)
    assert result.returncode == 1 and code.encode() in result.stderr and b"quoted-token" not in result.stderr


def test_throttling_is_waited_out(procx: Procx, sqs: SqsQueue, gateway: Gateway, ran: Path) -> None:
    gateway.refuse("ReceiveMessage", 400, "RequestThrottled")
    sqs.put("a")
    procx.start(*sqs.flags, "-daemon", *RECORD, env={"AWS_MAX_ATTEMPTS": 1}).wait_for_log("RequestThrottled")
    gateway.rules.clear()
    wait_until(lambda: lines(ran) == ["a"])


def test_missing_credentials_stop_a_daemon(procx: Procx, sqs: SqsQueue, gateway: Gateway) -> None:
    none = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    result = procx.run(*sqs.flags, "-daemon", "true", env=none, check=False)
    assert result.returncode == 1 and b"no usable AWS credentials" in result.stderr and not gateway.calls


@pytest.mark.parametrize(
    ("host", "flags", "variable", "region"),
    [
        ("sqs.ap-south-1.amazonaws.com", ["-aws-region", "eu-west-1"], "us-west-2", "ap-south-1"),
        ("localhost", ["-aws-region", "eu-west-1"], "us-west-2", "eu-west-1"),
        ("localhost", ["-aws-load-config"], "us-west-2", "us-west-2"),
        ("localhost", ["-aws-load-config"], None, "sa-east-1"),
        ("localhost", [], None, "us-east-1"),
    ],
)
def test_the_region_and_the_shared_files(
    procx: Procx,
    gateway: Gateway,
    tmp_path: Path,
    host: str,
    flags: list[str],
    variable: str | None,
    region: str,
) -> None:
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[default]\nregion = sa-east-1\n")
    (tmp_path / ".aws/credentials").write_text(
        "[default]\naws_access_key_id=filed\naws_secret_access_key=x\n"
    )
    gateway.rules["ReceiveMessage"] = lambda _: (200, {})
    sqs = ["-driver", "aws-sqs", "-aws-sqs-queue-url", f"https://{host}/1/q", "-aws-endpoint", gateway.url]
    env = {"AWS_REGION": variable, "AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    procx.run(*sqs, *flags, "true", env=env)
    key, _, signed_region, *_ = gateway.calls[0].scope
    assert (key, signed_region) == ("filed", region)


def test_a_queue_elsewhere_than_at_aws_needs_no_endpoint(
    procx: Procx, sqs: SqsQueue, gateway: Gateway
) -> None:
    url = f"{gateway.url}/000000000000/{sqs.name}"
    # Were the URL ignored, the proxy would keep the call from leaving this machine.
    env = {"AWS_ENDPOINT_URL": None, "HTTPS_PROXY": "http://127.0.0.1:1"}
    procx.run("send", "-driver", "aws-sqs", "-aws-sqs-queue-url", url, input="a", env=env)
    assert sqs.size() == 1


def test_a_role_is_assumed_again_before_it_expires(
    procx: Procx, sqs: SqsQueue, gateway: Gateway, ran: Path
) -> None:
    def assume(_: Call) -> Answer:
        expiry = (datetime.now(UTC) + timedelta(seconds=5)).strftime("%FT%TZ")
        return 200, (
            f"<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE{len(gateway.of('AssumeRole'))}"
            "</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>"
            f"<Expiration>{expiry}</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
        )

    def as_the_owner(call: Call) -> Answer:
        authorization = call.headers["authorization"].replace(call.scope[0], "test")
        return gateway.forward(
            Call(call.action, call.body, {"authorization": authorization, **sqs_headers(call)})
        )

    def sqs_headers(call: Call) -> dict[str, str]:
        return {name: call.headers[name] for name in ["x-amz-target", "content-type"]}

    gateway.rules = dict.fromkeys(["ReceiveMessage", "DeleteMessageBatch"], as_the_owner) | {
        "AssumeRole": assume
    }
    role = "arn:aws:iam::000000000000:role/worker"
    procx.start(*sqs.flags, "-aws-role-arn", role, "-daemon", *RECORD)
    for payload, pause in [("first", 6), ("second", 0)]:
        sqs.put(payload)
        wait_until(lambda: sqs.size() == 0)
        time.sleep(pause)
    first, *_, last = (call.scope[0] for call in gateway.of("DeleteMessageBatch"))
    assert lines(ran) == ["first", "second"] and first != last and {first[:4], last[:4]} == {"ROLE"}
    for call in gateway.of("AssumeRole"):
        assert call.scope[0] == "test" and call.body["RoleArn"] == role
        assert call.body["RoleSessionName"].startswith("procx-")


def test_a_role_that_is_denied_stops_a_daemon(procx: Procx, sqs: SqsQueue, gateway: Gateway) -> None:
    denied = "<Error><Code>AccessDenied</Code><Message>not allowed</Message></Error>"
    gateway.rules["AssumeRole"] = lambda _: (403, f"<ErrorResponse>{denied}</ErrorResponse>")
    role = f"arn:aws:iam::000000000000:role/{uuid4()}"
    result = procx.run(*sqs.flags, "-aws-role-arn", role, "-daemon", "true", check=False)
    assert result.returncode == 1 and b"not allowed" in result.stderr


def test_tls_trusts_only_the_authorities_given(
    procx: Procx, aws_server: Aws, certificates: Certificates, tmp_path: Path
) -> None:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificates.server_pem)
    with Gateway(aws_server, tls=context) as gateway:
        sqs = SqsQueue(aws_server, endpoint=gateway.url)
        sqs.put("a")
        bare_image = {"SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": tmp_path, "AWS_MAX_ATTEMPTS": 1}
        result = procx.run(*sqs.flags, "true", env=bare_image, check=False)
        assert result.returncode == 1 and b"UnknownIssuer" in result.stderr
        procx.run(*sqs.flags, "true", env={"SSL_CERT_FILE": certificates.ca})
        assert sqs.size() == 0
