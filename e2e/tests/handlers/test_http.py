"""The http handler."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from harness import free_port, wait_until
from tests.handlers.jobs import Jobs


@dataclass
class Post:
    body: bytes
    headers: Message
    port: int
    time: float


class Application(ThreadingHTTPServer):
    """Answers as each payload says. It listens only after `listen`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", free_port()), Endpoint, bind_and_activate=False)
        self.flags = [
            "-handler",
            "http",
            "-http-url",
            f"http://127.0.0.1:{self.server_address[1]}/jobs?key=hunter2",
        ]
        self.posts: list[Post] = []
        self.go = threading.Event()

    def listen(self) -> None:
        self.server_bind()
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def runs(self) -> list[tuple[bytes, int]]:
        return [(post.body, int(post.headers["Procx-Attempt"])) for post in self.posts]


class Endpoint(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Application

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        is_first = all(post.body != body for post in self.server.posts)
        self.server.posts.append(Post(body, self.headers, self.client_address[1], time.time()))
        verb, *words = body.decode(errors="replace").split() or [""]
        status, headers = 200, {}
        if verb == "hang-up":
            self.close_connection = True
            return
        if verb == "await":
            self.server.go.wait(120)
        elif verb == "status":
            status, headers = int(words[0]), {"Location": "/elsewhere"}
        elif verb == "busy" and is_first:
            later = self.date_time_string(time.time() + 2) if words[1] == "date" else words[1]
            status, headers = int(words[0]), {"Retry-After": later}
        reply = b"x" * (17 << 20) if verb == "large" else b"got " + body
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(reply))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)


@pytest.fixture
def absent_application() -> Iterator[Application]:
    with Application() as application:
        yield application
        application.go.set()
        application.shutdown()


@pytest.fixture
def application(absent_application: Application) -> Application:
    absent_application.listen()
    return absent_application


def test_jobs_are_posted_on_one_connection_and_bodies_are_results(
    jobs: Jobs, application: Application
) -> None:
    note, trace = "grün 5%\r\nInjected: yes ", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    jobs.send("-attr", f"my_note={note}", "-attr", f"traceparent={trace}", '{"a": 1}')
    jobs.push(b"\xff\0", b"")
    assert jobs.drain(*application.flags, *jobs.to_results).returncode == 0
    first, second, _ = application.posts
    assert application.runs() == [(b'{"a": 1}', 1), (b"\xff\0", 1), (b"", 1)]
    assert unquote(first.headers["Procx-Attr-My-Note"]) == note and "Injected" not in first.headers
    assert first.headers["Traceparent"] == trace and first.headers["Procx-Job-Id"]
    assert first.headers["Content-Type"] == "application/json"
    assert second.headers["Content-Type"] == "application/octet-stream"
    assert len({post.port for post in application.posts}) == 1
    assert jobs.results() == [b'got {"a": 1}', b"got \xff\0", b"got "]


@pytest.mark.parametrize(
    ("payload", "error"),
    [
        (b"status 500", "HTTP 500"),
        (b"status 503", "HTTP 503"),
        (b"status 307", "HTTP 307"),
        (b"hang-up", "connection closed"),
        (b"await", "timeout after 2s"),
    ],
)
def test_a_failure_is_retried_and_then_kept(
    jobs: Jobs, application: Application, payload: bytes, error: str
) -> None:
    jobs.push(payload)
    result = jobs.drain(
        *application.flags, "-max-attempts", 2, "-timeout", "2s" if payload == b"await" else "1m"
    )
    assert application.runs() == [(payload, 1), (payload, 2)]
    [letter] = jobs.dead()
    assert error in letter["error"] and "hunter2" not in letter["error"] + result.stderr.decode()
    assert letter["stderr"] == (f"got {payload.decode()}" if error.startswith("HTTP") else "")


@pytest.mark.parametrize("payload", [b"busy 429 1", b"busy 503 date"])
def test_retry_after_is_honoured_without_a_charge(
    jobs: Jobs, application: Application, payload: bytes
) -> None:
    jobs.push(payload)
    assert jobs.drain(*application.flags, "-max-attempts", 1).returncode == 0
    assert application.runs() == [(payload, 1), (payload, 1)]
    assert application.posts[1].time - application.posts[0].time >= 0.99


def test_a_result_past_the_limit_fails_clearly(jobs: Jobs, application: Application) -> None:
    jobs.push("large")
    jobs.drain(*application.flags, *jobs.to_results)
    assert "limit of 16 MiB" in jobs.dead()[0]["error"]


def test_no_job_is_taken_until_the_application_listens(jobs: Jobs, absent_application: Application) -> None:
    jobs.push("a")
    worker = jobs.start(*absent_application.flags, "-max-attempts", 1)
    worker.wait_for_log("is not listening")
    time.sleep(0.5)
    assert jobs.client.lrange(jobs.key, 0, -1) == [b"a"]
    absent_application.listen()
    assert wait_until(absent_application.runs) == [(b"a", 1)]


def test_a_stop_waits_for_requests_and_a_second_signal_releases_them(
    jobs: Jobs, application: Application
) -> None:
    jobs.push("await 1", "await 2")
    for count, signals in [(2, 2), (4, 1)]:
        worker = jobs.start(*application.flags, "-concurrency", 2)
        wait_until(lambda: len(application.posts) == count)  # noqa: B023
        worker.signal(signal.SIGTERM)
        worker.wait_for_log("stopping")
        if signals == 2:
            worker.signal(signal.SIGTERM)
        else:
            application.go.set()
        assert worker.wait() == 0
    assert jobs.drain(*application.flags).returncode == 0
    assert [attempt for _, attempt in application.runs()] == [1, 1, 1, 1]


def test_a_server_that_fails_tls_stops_the_worker(jobs: Jobs, application: Application) -> None:
    jobs.push("a")
    result = jobs.drain(*(flag.replace("http://", "https://") for flag in application.flags))
    assert result.returncode == 1 and b"cannot connect to the application" in result.stderr
    jobs.drain(*application.flags)
    assert application.runs() == [(b"a", 1)]
