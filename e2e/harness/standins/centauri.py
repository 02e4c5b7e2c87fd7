"""A Centauri peer, and a sender for it."""

import hashlib
import json
import os
import re
import time
import uuid
from base64 import b64decode
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness.certificates import Certificates
from harness.standins.base import StandIn


class Recipient:
    def __init__(self) -> None:
        self._key = rsa.generate_private_key(65537, 2048)
        spki = serialization.PublicFormat.SubjectPublicKeyInfo
        self.id = hashlib.sha256(
            self._key.public_key().public_bytes(serialization.Encoding.PEM, spki)
        ).hexdigest()

    def pem(self, form: serialization.PrivateFormat = serialization.PrivateFormat.TraditionalOpenSSL) -> str:
        return self._key.private_bytes(
            serialization.Encoding.PEM, form, serialization.NoEncryption()
        ).decode()

    def seal(self, plain: bytes) -> bytes:
        key, nonce = os.urandom(32), os.urandom(12)
        header = json.dumps({"k": key.hex(), "n": nonce.hex()}, separators=(",", ":")).encode()
        oaep = padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None)
        sealed = self._key.public_key().encrypt(header, oaep), AESGCM(key).encrypt(nonce, plain, None)
        return ".".join(part.hex() for part in sealed).encode()


@cache
def recipient() -> Recipient:
    """One key for all tests, since making one is slow."""
    return Recipient()


class Centauri(StandIn):
    def __init__(self, token: str | None = None, tls: Certificates | None = None) -> None:
        super().__init__(_Handler, tls)
        self.token = token
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        #: The time and envelope of each message, by key id, channel and id.
        self.messages: dict[tuple[str, ...], tuple[str, bytes]] = {}
        #: The status with which it answers every request of a method.
        self.failing: dict[str, int] = {}

    def store(self, channel: str, envelope: bytes) -> None:
        address = (recipient().id, _stored(channel), str(uuid.uuid4()))
        with self.lock:
            self.messages[address] = (datetime.now(UTC).isoformat(), envelope)

    def send(self, channel: str, plain: bytes) -> None:
        self.store(channel, recipient().seal(plain))

    def listed(self, key_id: str, channel: str) -> list[dict[str, object]]:
        with self.lock:
            return [
                {
                    "id": id,
                    "channel": channel,
                    "pubKeyID": key_id,
                    "size": len(envelope),
                    "createdAt": created,
                }
                for (*where, id), (created, envelope) in sorted(self.messages.items())
                if where == [key_id, _stored(channel)]
            ]


def _stored(channel: str) -> str:
    return re.sub("[^A-Za-z0-9-]", "-", channel) or "default"


def _signer(header: str) -> str:
    """The id of the key that signed."""
    parts = {name: b64decode(value, validate=True) for name, value in json.loads(b64decode(header)).items()}
    key: Any = serialization.load_pem_public_key(parts["public_key"])
    key.verify(parts["signature"], parts["data"], padding.PKCS1v15(), hashes.SHA256())
    if json.loads(parts["data"])["timestamp"] < time.time() - 300:
        raise ValueError("the signature is too old")
    return hashlib.sha256(parts["public_key"].removesuffix(b"\n") + b"\n").hexdigest()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Centauri

    def do_GET(self) -> None:
        try:
            status, body = self._answer()
        except (InvalidSignature, KeyError, ValueError):
            status, body = 400, b"bad request"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_DELETE = do_GET

    def _answer(self) -> tuple[int, bytes]:
        peer, url = self.server, urlsplit(self.path)
        if peer.token and self.headers["X-Token"] != peer.token:
            return 401, b"unauthorized"
        if status := peer.failing.get(self.command):
            return status, b"failing on purpose"
        signer = _signer(self.headers.get("X-Signature", ""))
        if url.path == "/messages":
            return 200, json.dumps(peer.listed(signer, parse_qs(url.query)["channel"][0]) or None).encode()
        _, route, *address = url.path.split("/")
        if route != "message" or address[0] != signer:
            raise KeyError(url.path)
        with peer.lock:
            if self.command == "GET":
                return 200, peer.messages[tuple(address)][1]
            del peer.messages[tuple(address)]
            return 200, b""

    def log_message(self, *_: Any) -> None:
        pass
