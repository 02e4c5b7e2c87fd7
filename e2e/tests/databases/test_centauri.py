"""What is particular to Centauri."""

from base64 import encodebytes
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.serialization import PrivateFormat

from harness import wait_until
from harness.standins import centauri as standin
from harness.standins.centauri import Recipient, recipient
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queues.centauri import Centauri
from tests.databases.support import on, refusal
from tests.ledger import Ledger

PRINT = ["printenv", "PROCX_PAYLOAD"]


@on("centauri")
def test_what_cannot_be_decrypted_stays_and_blocks_nothing(
    queue: Any, client: Client, ledger: Ledger
) -> None:
    good = recipient().seal(b"tampered")
    damaged = [Recipient().seal(b"for another key"), good[:-4] + b"0000", good[:300], b"\xff.\xfe", b"a.b.c"]
    for envelope in damaged:
        queue.server.store(queue.key, envelope)
    queue.put("first", "second")
    assert b"cannot be decrypted" in client.run(*ledger.job()).stderr
    graves = ["-dead-letter", "driver=sqlite,sqlite-path=dead.db"]
    client.drain(*graves, *ledger.job())
    assert (ledger.done(), queue.remaining()) == (["first", "second"], len(damaged))


@on("centauri")
def test_a_key_is_read_in_every_usual_form(procx: Procx, queue: Any) -> None:
    pem = recipient().pem()
    forms: list[dict[str, object]] = [
        {"PROCX_CENTAURI_KEY": recipient().pem(PrivateFormat.PKCS8)},
        {"PROCX_CENTAURI_KEY": "\ufeff" + pem.replace("\n", "\r\n").strip()},
        {"PROCX_CENTAURI_KEY": None, "PROCX_CENTAURI_KEY_BASE64": encodebytes(pem.encode()).decode()},
    ]
    for form in forms:
        queue.put("file:a.txt|text")
        assert procx.run(*queue.flags(), *PRINT, env=queue.env() | form).stdout == b"file:a.txt|text\n"
    for wrong in ["/path/to/private.key", pem[:400], None]:
        said = refusal(procx, *queue.flags(), env=queue.env() | {"PROCX_CENTAURI_KEY": wrong})
        assert "-centauri-key" in said and pem[40:70] not in said


@on("centauri")
def test_a_channel_is_named_as_the_peer_stores_it(queue: Any, client: Client) -> None:
    channel = f"{queue.key}_a/../b c&ü"
    queue.server.send(channel, b"job")
    assert [client.run("-centauri-channel", channel, *PRINT).stdout for _ in range(2)] == [b"job\n", b""]


def test_a_peers_error_is_neither_an_empty_channel_nor_a_deletion(
    procx: Procx, ledger: Ledger, tmp_path: Path
) -> None:
    with standin.Centauri() as peer:
        queue = Centauri(peer, tmp_path)
        client = Client(procx, queue)
        queue.put("job")
        for status in [400, 404, 500]:
            peer.failing = {"GET": status}
            assert client.run(*ledger.job(), check=False).returncode == 1
        peer.failing = {"DELETE": 503}
        worker = client.daemon(*ledger.job())
        worker.wait_for_log("503")
        peer.failing = {}
        wait_until(lambda: queue.remaining() == 0, "the deletion to be tried again")
        assert (worker.stop(), ledger.done()) == (0, ["job"])
