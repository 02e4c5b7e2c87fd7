"""A running `procx feed`, with schedules of a second or two."""

import json
import signal
import threading
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

from harness import free_port, wait_until
from harness.servers.aws import Aws
from harness.servers.redis import Redis
from harness.worker import Process, Procx
from tests.cloud.queues import SqsQueue


class Feed:
    """Feeders of one Redis list, and a worker that notes what arrives."""

    def __init__(self, procx: Procx, redis: Redis) -> None:
        self.procx = procx
        self.flags = ["-driver", "redis-list", "-redis-host", redis.host, "-redis-port", redis.port]
        self.flags += ["-redis-key", uuid.uuid4().hex]
        self._worker = procx.start(*self.flags, "-daemon", "sh", "-c", 'printf "%s\\n" "$PROCX_PAYLOAD"')

    def write(self, crontab: str) -> None:
        (self.procx.folder / "new").write_text(crontab)
        (self.procx.folder / "new").rename(self.procx.folder / "crontab")

    def start(self, *flags: object, crontab: str = "crontab") -> Process:
        return self.procx.start("feed", *self.flags, "-stats-port", 0, *flags, crontab)

    def messages(self) -> list[Any]:
        return [json.loads(line) for line in self._worker.stdout.split("\n")[:-1]]

    def ticks(self, command: str) -> list[int]:
        return [message["invoked_at"] for message in self.messages() if message["command"] == command]

    def wait_for(self, command: str, seconds: float = 0) -> list[int]:
        """Waits for a tick that many seconds from now, and checks that each second came once."""
        until = int(time.time() + seconds)
        wait_until(lambda: max(self.ticks(command), default=0) >= until, f"a tick of {command}")
        ticks = sorted(self.ticks(command))
        assert ticks == list(range(ticks[0], ticks[-1] + 1))
        return ticks


@pytest.fixture
def feed(procx: Procx, redis_server: Redis) -> Feed:
    return Feed(procx, redis_server)


def get(port: int, path: str) -> Any:
    def fetch() -> Any:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return json.load(response)

    return wait_until(fetch, path, ignoring=urllib.error.URLError)


def test_feeders_that_come_and_go_give_one_message_a_tick(feed: Feed) -> None:
    feed.write("@every 1s a\n")
    first, second = feed.start(), feed.start()
    feed.wait_for("a", 2)
    second.wait_for_log("msg=sent")
    first.kill()
    second.signal(signal.SIGHUP)
    assert second.wait() == 0
    time.sleep(2.5)
    feed.start()
    feed.wait_for("a", 1)


def test_ticks_of_a_broker_outage_are_sent_late(procx: Procx) -> None:
    with Redis() as redis:
        feed, port = Feed(procx, redis), free_port()
        feed.write("@every 1s a\n")
        feeder = feed.start("-stats-port", port)
        feed.wait_for("a")
        redis.kill()
        wait_until(lambda: get(port, "/status")["sendProblem"])
        time.sleep(2)
        redis.start()
        until = time.time()
        wait_until(lambda: max(feed.ticks("a")) > until)
        # The job that the worker held when the broker died may run twice, or only after its lease.
        ticks = set(range(min(feed.ticks("a")), int(until)))
        wait_until(lambda: ticks <= set(feed.ticks("a")), "every tick of the outage", 90)
        stats = get(port, "/stats/metrics")
        assert stats["entries"] == {"registered": 1}
        assert stats["invocations"]["failed"] > 0 and stats["invocations"]["succeeded"] >= len(ticks) - 1
        assert feeder.stop() == 0


def test_a_state_file_covers_a_long_outage(feed: Feed) -> None:
    hour = int(time.time() - 7200) // 3600 * 3600
    feed.write(f"* * * * * often\n0 {time.gmtime(hour).tm_hour} * * * daily\n")
    stopped = time.strftime("%FT%TZ", time.gmtime(time.time() - 4 * 3600))
    state = feed.procx.folder / "state"
    state.write_text(json.dumps({"version": 1, "sent_through": stopped}))
    port = free_port()
    feeder = feed.start("-state-file", state, "-stats-port", port, "-time-zone", "UTC")
    wait_until(lambda: len(feed.ticks("often")) >= 4)
    assert feed.ticks("daily") == [hour]
    assert min(feed.ticks("often")) > time.time() - 400
    assert 235 <= get(port, "/status")["skipped"] <= 238
    assert "skipped=23" in feeder.stderr
    assert feeder.stop() == 0
    assert json.loads(state.read_text())["sent_through"] > time.strftime("%FT%T", time.gmtime(hour + 7000))


def test_a_reload_skips_no_tick_and_a_bad_one_changes_nothing(feed: Feed) -> None:
    port = free_port()
    feed.write("@every 1s kept\n@every 1s removed\n")
    feed.start("-check-interval", "200ms", "-stats-port", port)
    feed.wait_for("removed")
    feed.write("@every 1s added\n@every 1s kept\n")
    added = feed.wait_for("added")
    assert feed.ticks("removed")[-1] + 1 == added[0]
    feed.write("@every 1s kept\n61 * * * * bad\n")
    assert "line 2" in wait_until(lambda: get(port, "/status")["reloadProblem"])
    feed.wait_for("added", 1)
    feed.wait_for("kept")


def test_an_empty_crontab_counts_only_if_it_stays_empty(feed: Feed) -> None:
    feed.write("@every 1s a\n")
    feeder = feed.start("-check-interval", "200ms")
    feed.wait_for("a")
    feed.write("")
    feeder.wait_for_log("has no entries")
    assert feeder.stderr.index("the old crontab stays") < feeder.stderr.index("has no entries")


class Site(ThreadingHTTPServer):
    answer = (200, b"@every 1s a\n")


class Page(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        status, body = self.server.answer
        self.send_response(status)
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site() -> Iterator[Site]:
    with Site(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_an_http_error_is_no_empty_crontab(feed: Feed, site: Site) -> None:
    url = f"http://me:hunter2@127.0.0.1:{site.server_port}/crontab?token=hunter2"
    feeder = feed.start("-check-interval", "200ms", crontab=url)
    feed.wait_for("a")
    site.answer = (500, b"")
    feeder.wait_for_log("500")
    feed.wait_for("a", 1)
    site.answer = (200, b"@every 1s b\n")
    feed.wait_for("b")
    assert "hunter2" not in feeder.stderr


def test_a_crontab_on_s3_is_reloaded(feed: Feed, aws_server: Aws) -> None:
    s3, bucket = aws_server.client("s3"), uuid.uuid4().hex
    s3.create_bucket(Bucket=bucket)
    flags, url = ["-aws-endpoint", aws_server.url, "-check-interval", "500ms"], f"s3://{bucket}/a b/crontab"
    missing = feed.start(*flags, crontab=url)
    assert missing.wait() == 1 and "NoSuchKey" in missing.stderr
    s3.put_object(Bucket=bucket, Key="a b/crontab", Body=b"@every 1s a\n")
    feed.start(*flags, crontab=url)
    feed.wait_for("a")
    s3.put_object(Bucket=bucket, Key="a b/crontab", Body=b"@every 1s b\n")
    feed.wait_for("b")


def test_sqsjfrs_variables_feed_its_queue_and_a_flag_beats_them(procx: Procx, aws_server: Aws) -> None:
    queue, port, minute = SqsQueue(aws_server, fifo=True), free_port(), int(time.time()) // 60 * 60
    variables = {"SQSJFR_QUEUE_URL": queue.url, "SQSJFR_STATS_PORT": "0", "AWS_ENDPOINT_URL": aws_server.url}
    (procx.folder / "crontab").write_text("* * * * * a && b\n")
    procx.start("feed", "-sqsjfr-compat", "-stats-port", port, "crontab", env=variables)
    message = wait_until(queue.take)[0]
    tick = json.loads(message["Body"])["invoked_at"]
    body = rf'{{"command":"a \u0026\u0026 b","invoked_at":{tick},"entry_id":0,"envs":{{}}}}'
    assert message["Body"] == body and tick in (minute, minute + 60)
    assert message["Attributes"]["MessageGroupId"] == "sqsjfr"
    assert message["Attributes"]["MessageDeduplicationId"] == sha256(f"{body}{tick}".encode()).hexdigest()
    assert get(port, "/stats/metrics")["entries"] == {"registered": 1}
    # The kernel's table of sockets writes 127.0.0.1 backwards.
    assert f"0100007F:{port:04X} 00000000:0000" in Path("/proc/net/tcp").read_text()


def test_ten_thousand_entries_go_out_in_batches(procx: Procx, redis_server: Redis) -> None:
    key = uuid.uuid4().hex
    (procx.folder / "crontab").write_text("".join(f"@yearly job {n}\n" for n in range(10_000)))
    flags = ["-driver", "redis-list", "-redis-port", redis_server.port, "-redis-key", key]
    log = procx.run(
        "feed", *flags, "-redis-host", redis_server.host, "-kubernetes-job", "now", "crontab"
    ).stderr
    assert (redis_server.client().llen(key), log.count(b"messages=1000")) == (10_000, 10)


def test_a_stats_port_that_is_taken_is_an_error(feed: Feed, site: Site) -> None:
    feed.write("@daily a\n")
    feeder = feed.start("-stats-port", site.server_port)
    assert feeder.wait() == 2 and "-stats-port" in feeder.stderr


def test_a_cron_jobs_pod_and_a_feeder_agree_on_a_tick(feed: Feed) -> None:
    def run_job(name: str, uid: str) -> None:
        variables = {"PROCX_KUBERNETES_JOB": name, "PROCX_KUBERNETES_JOB_UID": uid}
        variables |= {"PROCX_CRONTAB_TEXT": "* * * * * a", "PROCX_FEED_NAME": "team/reports"}
        feed.procx.run("feed", *feed.flags, env=variables)

    minute = int(time.time()) // 60 - 1
    for uid in "xy":
        run_job(f"reports-{minute}", uid)
    assert wait_until(lambda: feed.ticks("a")) == [minute * 60]

    start = time.strftime("%FT%TZ", time.gmtime(minute * 60))
    whole = ["-crontab-text", "@yearly b\n*/1 * * * * a", "-feed-name", "team/reports", "-not-before", start]
    feeder = feed.procx.start("feed", *feed.flags, "-stats-port", 0, *whole)
    wait_until(lambda: minute * 60 + 60 in feed.ticks("a"))
    assert feeder.stop() == 0
    assert feed.ticks("a")[:2] == [minute * 60, minute * 60 + 60]
    assert len({message["entry_id"] for message in feed.messages()}) == 1


def test_a_job_for_a_tick_before_a_resumption_sends_nothing(feed: Feed) -> None:
    minute = int(time.time()) // 60
    resumed = ["-not-before", time.strftime("%FT%TZ", time.gmtime(minute * 60))]
    for job in [f"a-{minute - 1}", f"a-{minute}"]:
        feed.procx.run("feed", *feed.flags, *resumed, "-kubernetes-job", job, "-crontab-text", "* * * * * a")
    assert wait_until(lambda: feed.ticks("a")) == [minute * 60]


def test_a_job_made_by_hand_sends_now_and_its_retry_does_not(feed: Feed) -> None:
    started = int(time.time())
    for uid, command in [("x", "a"), ("x", "a"), ("y", "a"), ("z", "last")]:
        job = ["-kubernetes-job", "manual-1", "-kubernetes-job-uid", uid, "-feed-name", "reports"]
        feed.procx.run("feed", *feed.flags, *job, "-crontab-text", f"@yearly {command}")
    wait_until(lambda: feed.ticks("last"))
    assert len(feed.ticks("a")) == 2 and min(feed.ticks("a")) >= started
