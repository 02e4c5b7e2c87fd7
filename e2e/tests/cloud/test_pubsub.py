"""What is particular to Pub/Sub. The conformance suite has the rest."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import pytest

from harness import wait_until
from harness.certificates import Certificates
from harness.proxy import Proxy
from harness.servers.pubsub import Pubsub
from harness.worker import Procx
from tests.cloud.pubsub_front import TOKEN, Front, fail_last_entry
from tests.cloud.queues import PubsubQueue, lines, script

RECORD = script('echo "$PROCX_PAYLOAD" >> ran')


@pytest.fixture
def front(pubsub_server: Pubsub, certificates: Certificates) -> Iterator[Front]:
    with Front(pubsub_server, certificates) as front:
        yield front


@pytest.fixture
def ran(tmp_path: Path) -> Path:
    return tmp_path / "ran"


def test_the_emulator_and_the_subscription_are_named_by_variables(
    procx: Procx, pubsub_server: Pubsub
) -> None:
    queue = PubsubQueue(pubsub_server)
    queue.put(b"a")
    env = {
        "PUBSUB_EMULATOR_HOST": pubsub_server.address,
        "PROCX_DRIVER": "gcp-pubsub",
        "PROCX_GCP_SUBSCRIPTION": f"projects/{pubsub_server.project}/subscriptions/{queue.name}",
    }
    assert procx.run("printenv", "PROCX_PAYLOAD", env=env).stdout == b"a\n"


def test_a_long_job_is_the_only_one_held_and_runs_once(
    procx: Procx, pubsub_server: Pubsub, ran: Path
) -> None:
    queue = PubsubQueue(pubsub_server, ackDeadlineSeconds=10)
    queue.put(*(str(number).encode() for number in range(5)))
    job = script("echo $PROCX_PAYLOAD >> ran; until [ -e finish ]; do sleep 0.2; done")
    worker = procx.start(*queue.flags, "-daemon", "-lease", "6s", *job)
    (held,) = wait_until(lambda: lines(ran))
    assert {message["data"].decode() for message in queue.take()} == set("01234") - {held}
    time.sleep(12)
    assert queue.take() == []
    (ran.parent / "finish").touch()
    assert worker.stop() == 0 and lines(ran) == [held]


def test_a_failing_job_holds_up_only_its_own_key(procx: Procx, pubsub_server: Pubsub, ran: Path) -> None:
    queue = PubsubQueue(pubsub_server, enableMessageOrdering=True)
    procx.run("send", *queue.flags, "-group", "A", "-lines", input="A1\nA2\n")
    procx.run("send", *queue.flags, "-group", "B", input="B1")
    job = script("""
        [ $PROCX_PAYLOAD = A1 ] && until grep -q B1 ran; do sleep 0.1; done
        echo $PROCX_PAYLOAD:$PROCX_ATTEMPT >> ran
        [ $PROCX_PAYLOAD != A1 ] || [ $PROCX_ATTEMPT = 3 ]""")
    procx.run(*queue.flags, "-drain", "-keep-going", "-concurrency", 4, "-backoff", "2s", *job)
    assert lines(ran) == ["B1:1", "A1:1", "A1:2", "A1:3", "A2:1"]


def test_each_key_runs_in_order(procx: Procx, pubsub_server: Pubsub, ran: Path) -> None:
    queue = PubsubQueue(pubsub_server, enableMessageOrdering=True)
    sent = {key: [f"{key}{number}" for number in range(20)] for key in "abc"}
    for key, payloads in sent.items():
        procx.run("send", *queue.flags, "-group", key, *payloads)
    job = script("key=${PROCX_PAYLOAD%%[0-9]*}; mkdir $key && echo $PROCX_PAYLOAD >> ran && rmdir $key")
    procx.run(*queue.flags, "-drain", "-concurrency", 6, *job)
    assert {key: [line for line in lines(ran) if line[0] == key] for key in sent} == sent


def test_a_dead_letter_policy_counts_attempts_and_takes_the_job(
    procx: Procx, pubsub_server: Pubsub, ran: Path
) -> None:
    dead = PubsubQueue(pubsub_server)
    queue = PubsubQueue(
        pubsub_server, deadLetterPolicy={"deadLetterTopic": dead.topic, "maxDeliveryAttempts": 5}
    )
    queue.put(b"poison")
    job = ["-max-attempts", 2, *script("echo $PROCX_ATTEMPT >> ran; false")]
    assert procx.run(*queue.flags, *job, check=False).returncode == 1
    procx.start(*queue.flags, "-daemon", "-keep-going", *job)
    assert [message["data"] for message in wait_until(dead.take)] == [b"poison"]
    assert lines(ran) == ["1", "2"]


def test_a_long_error_fits_in_attributes(procx: Procx, pubsub_server: Pubsub) -> None:
    queue, dead = PubsubQueue(pubsub_server), PubsubQueue(pubsub_server)
    queue.put(b"a", b"b")
    store = ["-dead-letter", f"gcp-pubsub-topic={dead.name},gcp-pubsub-subscription={dead.name}"]
    fail = [*queue.flags, *store, "-max-attempts", 1, *script("printf 'é%.0s' $(seq 900) >&2; false")]
    procx.run(*fail, check=False)
    (message,) = dead.take()
    assert len(message["attributes"]) > 1
    assert all(len(value.encode()) <= 1024 for value in message["attributes"].values())
    procx.run(*fail, check=False)
    assert json.loads(procx.run("dead", "list", "-json", *queue.flags, *store).stdout)["stderr"] == "é" * 900


def test_a_stalled_connection_is_not_an_empty_queue(procx: Procx, pubsub_server: Pubsub) -> None:
    with Proxy(pubsub_server.port) as proxy:
        queue = PubsubQueue(pubsub_server, endpoint=f"http://{proxy.address}")
        proxy.stall()
        result = procx.run(*queue.flags, "-wait", "0s", "true", check=False)
    assert result.returncode == 1 and b"did not answer" in result.stderr


@pytest.mark.parametrize(
    ("words", "code", "says"),
    [
        (["-gcp-pubsub-subscription", "a", "true"], 2, "-gcp-project-id"),
        (["-gcp-pubsub-topic", "projects/p/topics/a", "true"], 2, "-gcp-pubsub-subscription"),
        (["-gcp-pubsub-subscription", "projects/p/subscriptions/abc", "-lease", "11m", "true"], 2, "-lease"),
        (["-gcp-pubsub-subscription", "projects/p/subscriptions/abc", "-daemon", "true"], 1, "NOT_FOUND"),
    ],
)
def test_mistakes_are_named(
    procx: Procx, pubsub_server: Pubsub, words: list[str], code: int, says: str
) -> None:
    env = {"PUBSUB_EMULATOR_HOST": pubsub_server.address}
    result = procx.run("-driver", "gcp-pubsub", *words, env=env, check=False)
    assert result.returncode == code and says in result.stderr.decode()


def test_calls_over_tls_carry_a_token(procx: Procx, pubsub_server: Pubsub, front: Front, ran: Path) -> None:
    queue = PubsubQueue(pubsub_server, endpoint=front.url)
    # The subscriber and publisher roles do not include looking things up.
    denied = lambda _, context: context.abort(grpc.StatusCode.PERMISSION_DENIED, "no")  # noqa: E731
    front.rules = {"GetTopic": denied, "GetSubscription": denied}
    sent = procx.run("send", *queue.flags, "-log-level", "trace", input="a", env=front.env)
    worked = procx.run(*queue.flags, "-drain", "-log-level", "trace", *RECORD, env=front.env)
    assert lines(ran) == ["a"] and TOKEN.encode() not in sent.stderr + worked.stderr
    assert {"Publish", "Pull", "Acknowledge"} <= {method for method, _ in front.calls}
    assert {authorization for _, authorization in front.calls} == {f"Bearer {TOKEN}"}


def test_an_image_without_certificates_trusts_the_public_ones(
    procx: Procx, pubsub_server: Pubsub, front: Front, tmp_path: Path
) -> None:
    queue = PubsubQueue(pubsub_server, endpoint=front.url)
    env = {**front.env, "SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": tmp_path}
    result = procx.run(*queue.flags, "true", env=env, check=False)
    assert result.returncode == 1 and b"UnknownIssuer" in result.stderr


def test_a_refused_token_stops_a_daemon(procx: Procx, pubsub_server: Pubsub, front: Front) -> None:
    queue = PubsubQueue(pubsub_server, endpoint=front.url)
    front.rules["Pull"] = lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "no")
    result = procx.run(*queue.flags, "-daemon", "true", env=front.env, check=False)
    assert result.returncode == 1 and b"UNAUTHENTICATED" in result.stderr


def test_an_acknowledgement_that_failed_is_repeated(
    procx: Procx, pubsub_server: Pubsub, front: Front
) -> None:
    def once(request: bytes, context: Any) -> None:
        front.rules.clear()
        fail_last_entry(request, context, "TRANSIENT_FAILURE_UNORDERED_ACK_ID")

    queue = PubsubQueue(pubsub_server, endpoint=front.url)
    queue.put(b"a")
    front.rules["Acknowledge"] = once
    procx.run(*queue.flags, "true", env=front.env)
    assert [method for method, _ in front.calls].count("Acknowledge") == 2


def test_a_lost_claim_stops_the_job(procx: Procx, pubsub_server: Pubsub, front: Front, ran: Path) -> None:
    queue = PubsubQueue(pubsub_server, endpoint=front.url)
    queue.put(b"a")
    front.rules["ModifyAckDeadline"] = partial(fail_last_entry, why="PERMANENT_FAILURE_INVALID_ACK_ID")
    job = script("trap 'echo stopped >> ran; exit 0' TERM; sleep 600 & wait")
    procx.run(*queue.flags, "-lease", "6s", *job, env=front.env, check=False)
    assert lines(ran) == ["stopped"] and "Acknowledge" not in dict(front.calls)
