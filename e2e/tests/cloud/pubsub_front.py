"""What the Pub/Sub emulator lacks: TLS, a source of tokens, and errors on demand."""

import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import grpc

from harness.certificates import Certificates
from harness.servers.pubsub import Pubsub

TOKEN = "ya29.token-of-the-test"


class Tokens(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        token = {"access_token": TOKEN, "expires_in": 3600, "token_type": "Bearer"}
        body = (json.dumps(token) if "/token" in self.path else "googleapis.com").encode()
        self.send_response(200)
        self.send_header("metadata-flavor", "Google")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class Front:
    """Forwards gRPC calls to the emulator, unless one of the `rules`, by method, aborts them."""

    def __init__(self, emulator: Pubsub, certificates: Certificates) -> None:
        self.calls: list[tuple[str, str]] = []
        self.rules: dict[str, Callable[[bytes, Any], None]] = {}
        self._channel = grpc.insecure_channel(emulator.address, [("grpc.enable_http_proxy", 0)])
        self._server = grpc.server(ThreadPoolExecutor(8), [self])
        identity = [(certificates.server_key.read_bytes(), certificates.server_cert.read_bytes())]
        port = self._server.add_secure_port(f"{emulator.host}:0", grpc.ssl_server_credentials(identity))
        self.url = f"https://{emulator.host}:{port}"
        self._server.start()
        self._tokens = ThreadingHTTPServer((emulator.host, 0), Tokens)
        threading.Thread(target=self._tokens.serve_forever, args=(0.05,), daemon=True).start()
        self.env = {
            "GCE_METADATA_HOST": f"{emulator.host}:{self._tokens.server_port}",
            "SSL_CERT_FILE": certificates.ca,
        }

    def service(self, details: Any) -> Any:
        method = details.method.rsplit("/", 1)[1]

        def forward(request: bytes, context: Any) -> Any:
            self.calls.append((method, dict(details.invocation_metadata).get("authorization", "")))
            if rule := self.rules.get(method):
                rule(request, context)
            try:
                return self._channel.unary_unary(details.method)(request, min(context.time_remaining(), 60))
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.unary_unary_rpc_method_handler(forward)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop(None)
        self._channel.close()
        self._tokens.shutdown()
        self._tokens.server_close()


def fail_last_entry(request: bytes, context: Any, why: str) -> None:
    """Answers as a subscription with exactly-once delivery does. An ack id ends each request."""

    def field(number: int, value: bytes) -> bytes:
        length = bytes([len(value) & 0x7F | 0x80, len(value) >> 7])
        return bytes([number << 3 | 2]) + length + value

    ack_id = request[request.rindex(b"projects/") :]
    info = field(3, field(1, ack_id) + field(2, why.encode()))
    detail = field(1, b"type.googleapis.com/google.rpc.ErrorInfo") + field(2, info)
    context.set_trailing_metadata([("grpc-status-details-bin", b"\x08\x03" + field(3, detail))])
    context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Some acknowledgement ids in the request were invalid.")
