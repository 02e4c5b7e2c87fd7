"""An HTTP server in front of the AWS stand-in that records calls, and can answer them as AWS would."""

import json
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl

from harness.servers.aws import Aws


@dataclass
class Call:
    action: str
    body: Any
    headers: dict[str, str]

    @property
    def scope(self) -> list[str]:
        """The key id, day, region and service that the call is signed for."""
        return self.headers["authorization"].split("Credential=")[1].split("/")


Answer = tuple[int, Any]
Rule = Callable[[Call], Answer]


class Gateway:
    """`rules` answer the actions that they name, with the help of `forward` if they like."""

    def __init__(self, aws: Aws, tls: ssl.SSLContext | None = None) -> None:
        self.calls: list[Call] = []
        self.rules: dict[str, Rule] = {}
        self._aws = aws
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                raw = self.rfile.read(int(self.headers["content-length"]))
                headers = {name.lower(): value for name, value in self.headers.items()}
                if target := headers.get("x-amz-target"):
                    call = Call(target.split(".")[1], json.loads(raw), headers)
                else:
                    form = dict(parse_qsl(raw.decode()))
                    call = Call(form["Action"], form, headers)
                gateway.calls.append(call)
                status, body = gateway.rules.get(call.action, gateway.forward)(call)
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("content-length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer((aws.host, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{aws.host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def forward(self, call: Call) -> Answer:
        connection = HTTPConnection(self._aws.address, timeout=60)
        headers = {name: value for name, value in call.headers.items() if name != "content-length"}
        connection.request("POST", "/", json.dumps(call.body), headers)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    def fail_entries(self, action: str, failure: Callable[[Any], tuple[str, bool] | None]) -> None:
        """Fails each entry for which `failure` gives a code and whether the sender is at fault."""

        def rule(call: Call) -> Answer:
            passed, failed = [], []
            for entry in call.body["Entries"]:
                if why := failure(entry):
                    failed.append({"Id": entry["Id"], "Code": why[0], "SenderFault": why[1], "Message": "no"})
                else:
                    passed.append(entry)
            rest = Call(action, {**call.body, "Entries": passed}, call.headers)
            status, body = self.forward(rest) if passed else (200, {"Successful": []})
            return status, {**body, "Failed": body.get("Failed", []) + failed}

        self.rules[action] = rule

    def refuse(self, action: str, status: int, code: str, message: str = "no") -> None:
        self.rules[action] = lambda _: (status, {"__type": code, "message": message})

    def of(self, action: str) -> list[Call]:
        return [call for call in self.calls if call.action == action]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
