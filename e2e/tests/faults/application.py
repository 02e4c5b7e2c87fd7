"""What job.sh does, for the warm handlers: `application.py stream WORKER` or `application.py http PORT`."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LEDGER = os.open("ledger", os.O_WRONLY | os.O_APPEND)


def work(worker: str, job: str, attempt: int) -> bool:
    run = os.urandom(4).hex()
    kind, _, seconds = job.split("_")
    os.write(LEDGER, f"{time.time()} {worker} {run} {job} began\n".encode())
    time.sleep(float(seconds))
    succeeds = kind == "plain" or (kind == "flaky" and attempt > 1)
    os.write(LEDGER, f"{time.time()} {worker} {run} {job} {'ok' if succeeds else 'failed'}\n".encode())
    return succeeds


class Requests(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        job = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if job:
            succeeded = work(self.path.lstrip("/"), job, int(self.headers["Procx-Attempt"]))
            self.send_response_only(200 if succeeded else 500)
            self.send_header("Content-Length", "0")
            self.end_headers()


if __name__ == "__main__":
    if sys.argv[1] == "http":
        ThreadingHTTPServer.request_queue_size = 64
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Requests).serve_forever()
    for message in map(json.loads, sys.stdin):
        ok = work(sys.argv[2], message["payload"], message["attempt"])
        fatal = message["payload"].startswith("poison")
        print(json.dumps({"id": message["id"], "ok": ok, "fatal": fatal}), flush=True)
