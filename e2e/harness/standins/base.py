"""A stand-in runs in threads of the test's own process."""

import socketserver
import ssl
import sys
import threading
from typing import Any, Self

from harness.certificates import Certificates
from harness.network import HOST


class StandIn(socketserver.ThreadingTCPServer):
    """With `tls`, it demands a client certificate too."""

    host = HOST
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, handler: type[socketserver.BaseRequestHandler], tls: Certificates | None) -> None:
        super().__init__((HOST, 0), handler)
        self.port = self.server_address[1]
        self.address = f"{HOST}:{self.port}"
        self.lock = threading.Lock()
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.ca)
            context.load_cert_chain(tls.server_cert, tls.server_key)
            context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Workers are killed in mid-request all the time."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
