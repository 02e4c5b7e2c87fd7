"""JetStream's streams, consumers, headers, credentials and TLS."""

import base64
import binascii
import json
import socket
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import wait_until
from harness.certificates import Certificates
from harness.servers.nats import Nats
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queues.nats import NatsQueue
from tests.conformance.takeover import expect_takeover
from tests.ledger import Ledger, names
from tests.pages import blocks, shell


def flags(server: Nats, subject: str = "jobs") -> list[object]:
    return ["-driver", "nats", "-nats-url", server.url, "-nats-subject", subject]


def test_a_missing_stream_is_made_as_a_work_queue(procx: Procx, stream: NatsQueue, ledger: Ledger) -> None:
    subject = f"new-{stream.key}.jobs"
    procx.run("send", *flags(stream.server, subject), *names(2))
    name = stream.nats.find_stream_name_by_subject(subject)
    config = stream.nats.stream_info(name).config
    assert (config.retention, config.storage) == ("workqueue", "file")
    procx.run(*flags(stream.server, subject), "-drain", *ledger.job())
    assert ledger.done() == names(2)
    assert stream.nats.stream_info(name).state.messages == 0


def test_the_page_on_nats(procx: Procx, nats_server: Nats) -> None:
    (commands,) = blocks("drivers/nats.md", "sh")
    commands = commands.replace("localhost:4222", nats_server.address)
    assert shell(procx, commands, {}) == "the payload is: cat.png\n"


def test_each_queue_group_gets_every_job(procx: Procx, stream: NatsQueue, ledger: Ledger) -> None:
    stream.nats.delete_stream(stream.key)
    stream.nats.add_stream(name=stream.key, subjects=[stream.subject])
    stream.put("job")
    for group in ["billing", "billing", "shipping"]:
        Client(procx, stream).drain("-nats-queue-group", group, *ledger.job())
    assert ledger.done() == ["job", "job"]


def test_a_consumer_of_the_users_is_used_as_it_is(procx: Procx, stream: NatsQueue, ledger: Ledger) -> None:
    stream.nats.add_consumer(stream.key, durable_name="mine", ack_wait=10, max_ack_pending=2)
    stream.put(*names(5))
    client, mine = Client(procx, stream), ["-nats-queue-group", "mine"]
    refused = client.drain(*mine, "-lease", "11s", "true", check=False)
    assert refused.returncode == 2
    assert b"-lease: must be at most 10s" in refused.stderr
    client.drain(*mine, *ledger.job())
    assert ledger.done() == names(5)
    assert stream.nats.consumer_info(stream.key, "mine").config.ack_wait == 10


def test_a_wildcard_names_the_subject_and_replays_to_it(procx: Procx, stream: NatsQueue) -> None:
    stream.nats.publish(f"{stream.key}.eu", b"job", headers={"Colour": "red", "Nats-Msg-Id": "m1"})
    client, wildcard = Client(procx, stream), ["-nats-subject", f"{stream.key}.*"]
    job = "echo $PROCX_JOB_ID $PROCX_ATTR_COLOUR $PROCX_ATTR_NATS_SUBJECT; exit $0"
    first = client.drain(*wildcard, "-max-attempts", 1, "sh", "-c", job, 1, check=False)
    client.command("dead", "replay", *wildcard)
    second = client.drain(*wildcard, "sh", "-c", job, 0)
    assert first.stdout == second.stdout == f"m1 red {stream.key}.eu\n".encode()
    assert procx.run("send", *stream.flags(), *wildcard, "job", check=False).returncode == 2


def test_attributes_never_become_orders_to_the_server(procx: Procx, stream: NatsQueue) -> None:
    client = Client(procx, stream)
    client.command("send", "-attr", "Nats-Expected-Stream=other", "-attr", "note= a\r\nb: c", "job")
    job = 'printf "%s|%s" "$PROCX_ATTR_NATS_EXPECTED_STREAM" "$PROCX_ATTR_NOTE"'
    assert client.run("sh", "-c", job).stdout == b"other| a\r\nb: c"


def test_a_payload_of_the_largest_size_can_die_and_be_replayed(procx: Procx, stream: NatsQueue) -> None:
    client, payload = Client(procx, stream), b"x" * stream.largest_payload
    too_large = procx.run("send", *stream.flags(), input=payload + b"x", check=False)
    assert too_large.returncode == 1
    assert b"max_payload" in too_large.stderr
    client.command("send", input=payload)
    client.drain("-max-attempts", 1, "-pass-work-as-stdin", "false", check=False)
    assert client.stat()["dead"] == 1
    assert [letter["payload"] for letter in client.dead()] == [payload.decode()]
    client.command("dead", "replay")
    assert client.run("-pass-work-as-stdin", "cat").stdout == payload
    assert stream.nats.stream_info(f"{stream.key}_procx_dead").state.messages == 0


def test_a_frozen_worker_loses_its_job_to_another(procx: Procx, stream: NatsQueue, ledger: Ledger) -> None:
    stream.put("job")
    expect_takeover(Client(procx, stream), ledger, "4s", "4s")
    assert stream.remaining() == 1


def test_a_delay_holds_after_its_first_delivery_was_lost(
    procx: Procx, stream: NatsQueue, ledger: Ledger
) -> None:
    client = Client(procx, stream)
    client.drain("true")
    client.command("send", "-delay", "1h", "later")
    [consumer] = stream.nats.consumers_info(stream.key)
    with socket.create_connection((stream.server.host, stream.server.port)) as doomed:
        pull = f"$JS.API.CONSUMER.MSG.NEXT.{stream.key}.{consumer.name}"
        doomed.sendall(f'CONNECT {{"headers":true}}\r\nSUB in 1\r\nPUB {pull} in 1\r\n1\r\n'.encode())
        assert b"later\r\n" in doomed.makefile("rb")
    client.daemon(*ledger.job())
    wait_until(lambda: stream.nats.consumer_info(stream.key, consumer.name).delivered.consumer_seq == 2)
    stream.put("now")
    ledger.wait_for_ends(1)
    assert [entry.payload for entry in ledger.started] == ["now"]


def test_a_job_runs_once_over_a_restart_longer_than_its_lease(procx: Procx, ledger: Ledger) -> None:
    with Nats() as server:
        procx.run("send", *flags(server), "during")
        worker = procx.start(
            *flags(server), "-daemon", "-concurrency", 2, "-lease", "2s", *ledger.gated_job()
        )
        ledger.wait_for_starts(1)
        server.stop()
        worker.wait_for_log("failures=4")
        server.start()
        procx.run("send", *flags(server), "after")
        ledger.wait_for_starts(2)
        ledger.open_gate()
        ledger.wait_for_ends(2)
        assert worker.stop() == 0
        assert json.loads(procx.run("stat", "-json", *flags(server)).stdout)["running"] == 0
    assert ledger.done() == ["after", "during"]


def test_passwords_work_as_flags_and_in_the_url(procx: Procx, ledger: Ledger) -> None:
    with Nats(password="p@ss/w0rd") as server:
        procx.run("send", *flags(server), "-nats-username", "procx", "-nats-password", "p@ss/w0rd", "job")
        wrong = ["-nats-url", f"nats://procx:hunter2@{server.address}"]
        refused = procx.run(*flags(server), *wrong, "-daemon", *ledger.job(), check=False)
        assert refused.returncode == 1
        assert b"authorization violation" in refused.stderr
        assert b"hunter2" not in refused.stderr
        procx.run(*flags(server), "-nats-url", f"nats://procx:p%40ss%2Fw0rd@{server.address}", *ledger.job())
    assert ledger.attempts("job") == [1]


def test_a_token_signs_in(procx: Procx) -> None:
    with Nats("--auth=s3cret") as server:
        procx.run("send", *flags(server), "-nats-token", "s3cret", "job")
        assert procx.run("send", *flags(server), "job", check=False).returncode == 1


class Nkey:
    """A NATS key pair. `role` is O for an operator, A for an account and U for a user."""

    def __init__(self, role: str) -> None:
        self._key = Ed25519PrivateKey.generate()
        prefix = (ord(role) - ord("A")) << 3
        self.public = self._encode(bytes([prefix]) + self._key.public_key().public_bytes_raw())
        self.seed = self._encode(
            bytes([144 | prefix >> 5, (prefix & 31) << 3]) + self._key.private_bytes_raw()
        )

    def issue(self, subject: "Nkey", kind: str, **claims: object) -> str:
        def part(data: bytes) -> str:
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        body = {"iss": self.public, "sub": subject.public, "nats": {"type": kind, "version": 2, **claims}}
        head = {"typ": "JWT", "alg": "ed25519-nkey"}
        signed = ".".join(part(json.dumps(each).encode()) for each in (head, body))
        return f"{signed}.{part(self._key.sign(signed.encode()))}"

    @staticmethod
    def _encode(data: bytes) -> str:
        return base64.b32encode(data + binascii.crc_hqx(data, 0).to_bytes(2, "little")).decode().rstrip("=")


def test_an_nkey_signs_in_and_a_missing_permission_stops_a_daemon(procx: Procx, tmp_path: Path) -> None:
    user = Nkey("U")
    (tmp_path / "user.nk").write_text(user.seed + "\n")
    users = [{"nkey": user.public, "permissions": {"publish": {"deny": "$JS.API.CONSUMER.>"}}}]
    (tmp_path / "nats.conf").write_text(f"authorization {json.dumps({'users': users}, indent=1)}")
    with Nats(f"--config={tmp_path}/nats.conf") as server:
        procx.run("send", *flags(server), "-nats-nkey-file", "user.nk", "job")
        refused = procx.run(*flags(server), "-nats-nkey-file", "user.nk", "-daemon", "true", check=False)
    assert refused.returncode == 1
    assert b"Permissions Violation" in refused.stderr


def test_a_jwt_signs_in_from_one_file_or_two(procx: Procx, ledger: Ledger, tmp_path: Path) -> None:
    operator, system, account, user = Nkey("O"), Nkey("A"), Nkey("A"), Nkey("U")
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = {**unlimited, **dict.fromkeys(["conn", "disk_storage", "streams", "consumer"], -1)}
    accounts = {
        system.public: operator.issue(system, "account"),
        account.public: operator.issue(account, "account", limits=limits),
    }
    (tmp_path / "nats.conf").write_text(
        f'operator: "{operator.issue(operator, "operator")}"\nsystem_account: {system.public}\n'
        f"resolver: MEMORY\nresolver_preload {json.dumps(accounts, indent=1)}\n"
    )
    jwt = account.issue(user, "user", **unlimited)
    (tmp_path / "user.jwt").write_text(jwt)
    (tmp_path / "user.nk").write_text(user.seed)
    blocks = {"NATS USER JWT": jwt, "USER NKEY SEED": user.seed}
    (tmp_path / "user.creds").write_text(
        "".join(
            f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n" for name, text in blocks.items()
        )
    )
    with Nats(f"--config={tmp_path}/nats.conf") as server:
        procx.run("send", *flags(server), "-nats-creds-file", "user.creds", "job")
        procx.run(*flags(server), "-nats-jwt-file", "user.jwt", "-nats-nkey-file", "user.nk", *ledger.job())
    assert ledger.done() == ["job"]


def test_tls_with_a_private_authority_and_a_client_certificate(
    procx: Procx, certificates: Certificates, ledger: Ledger
) -> None:
    authority = ["-nats-tls-ca-file", certificates.ca]
    identity = [
        "-nats-tls-cert-file",
        certificates.client_cert,
        "-nats-tls-key-file",
        certificates.client_key,
    ]
    with Nats(tls=certificates, require_client_cert=True) as server:
        procx.run("send", *flags(server), *authority, *identity, "job")
        assert procx.run(*flags(server), *authority, *ledger.job(), check=False).returncode == 1
        untrusted = procx.run(*flags(server), *identity, "-daemon", *ledger.job(), check=False)
        assert untrusted.returncode == 1
        assert b"certificate" in untrusted.stderr
        procx.run(*flags(server), *authority, *identity, *ledger.job())
    assert ledger.done() == ["job"]


def test_tls_is_never_dropped_silently(procx: Procx, stream: NatsQueue) -> None:
    assert procx.run("send", *stream.flags(), "-nats-enable-tls", "job", check=False).returncode == 1
    assert stream.remaining() == 0


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (["-nats-url", "hunter2://127.0.0.1:1"], "-nats-url: is not of the form"),
        (["-nats-subject", "a b"], "-nats-subject: must be words"),
        (["-nats-queue-group", "a.b"], "-nats-queue-group: may hold no"),
        (["-nats-password", "hunter2"], "-nats-password: needs -nats-username"),
        (["-nats-creds-file", "missing"], "-nats-creds-file: cannot read missing"),
    ],
)
def test_bad_settings_are_named(procx: Procx, given: list[str], says: str) -> None:
    good = ["-driver", "nats", "-nats-url", "nats://127.0.0.1:1", "-nats-subject", "jobs"]
    refused = procx.run(*good, *given, "true", check=False)
    assert refused.returncode == 2
    assert says in refused.stderr.decode()
    assert b"hunter2" not in refused.stderr
