"""No credential shows in a log, an error, a probe, the help, or a job's environment."""

import base64
import re
import socket
from collections.abc import Iterator

import pytest

from harness import free_port, wait_until
from harness.proxy import Proxy
from harness.standins.centauri import recipient
from harness.worker import Procx
from tests.canary import CANARY, assert_absent, urls
from tests.conformance.queue import Queue, kinds, needs
from tests.probes import get

AWS = {"AWS_SECRET_ACCESS_KEY": CANARY, "AWS_SESSION_TOKEN": CANARY}
# Each setting that is a credential, with the rest of its driver's flags.
PASSWORDS = {
    "cassandra-password": "cassandra -cassandra-hosts={address} -cassandra-user=u {cassandra}",
    "centauri-key": "centauri -centauri-peer-url=http://{address}",
    "centauri-key-base64": "centauri -centauri-peer-url=http://{address}",
    "centauri-token": "centauri -centauri-peer-url=http://{address} -centauri-key-base64={key}",
    "mongo-password": "mongodb -mongo-host=127.0.0.1 -mongo-port={port} -mongo-user=u {mongo}",
    "mysql-password": "mysql -mysql-host=127.0.0.1 -mysql-port={port} -mysql-user=u -mysql-queue=q",
    "nats-password": "nats -nats-url={address} -nats-username=u -nats-subject=q",
    "nats-token": "nats -nats-url={address} -nats-subject=q",
    "psql-password": "postgres -psql-host=127.0.0.1 -psql-port={port} -psql-user=u -psql-queue=q",
    "redis-password": "redis-list {redis}",
    "redis-sentinel-password": "redis-list {redis} -redis-sentinel-master=m",
}
# Each setting that is a URL and may hold one, with its scheme and a command that takes it.
URLS = {
    "mongo-url": ("mongodb", "stat -driver mongodb {mongo}"),
    "mysql-url": ("mysql", "stat -driver mysql -mysql-queue=q"),
    "nats-url": ("nats", "stat -driver nats -nats-subject=q"),
    "psql-url": ("postgres", "stat -driver postgres -psql-queue=q"),
    "rabbitmq-url": ("amqp", "stat -driver rabbitmq -rabbitmq-queue=q"),
    "crontab-secret-url": ("http", "feed -dry-run"),
}
ONE_OF_EACH = {(kind.__module__, kind.fixture): kind for kind in reversed(kinds()) if kind.fixture}.values()


class Nowhere:
    """A port that refuses every connection, and what procx says when pointed at it."""

    def __init__(self, procx: Procx, port: int) -> None:
        self._procx, self.address = procx, f"127.0.0.1:{port}"
        self._words = {
            "address": self.address,
            "port": port,
            "redis": f"-redis-host=127.0.0.1 -redis-port={port} -redis-key=q",
            "key": base64.b64encode(recipient().pem().encode()).decode(),
            "cassandra": "-cassandra-retrieve-query=SELECT",
            "mongo": "-mongo-database=d -mongo-collection=c -mongo-retrieve-query={}",
        }

    def fail(self, *attempts: tuple[str, dict[str, str]]) -> str:
        """Runs each command with its variables, all at once, and expects each to end in an error."""
        started = [
            self._procx.start(*command.format(**self._words).split(), env=env | {"PROCX_LOG_LEVEL": "trace"})
            for command, env in attempts
        ]
        for process in started:
            assert process.wait(120) in (1, 2) and process.stderr, process.command
        return "\n".join(process.stdout + process.stderr for process in started)


@pytest.fixture
def nowhere(procx: Procx) -> Iterator[Nowhere]:
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield Nowhere(procx, reserved.getsockname()[1])


def variable(flag: str) -> str:
    return "PROCX_" + flag.upper().replace("-", "_")


def test_the_help_shows_no_credential_and_these_tests_know_them_all(procx: Procx) -> None:
    env = {variable(flag): CANARY for flag in [*PASSWORDS, *URLS]}
    reference = procx.run("-reference", env=env).stdout.decode()
    assert set(re.findall(r"`-([\w-]+) SECRET`", reference)) == {*PASSWORDS, *URLS}
    topics = re.findall(r"^## (?:Command|Driver): (\S+)", reference, re.MULTILINE)
    pages = [procx.run("-help", *topic, env=env).stdout.decode() for topic in [(), *zip(topics)]]
    assert len(pages) > 20
    assert_absent("\n".join([reference, *pages]))


def test_a_password_stays_out_of_a_failure_to_connect(nowhere: Nowhere) -> None:
    attempts = [(f"stat -driver {rest}", {variable(flag): CANARY}) for flag, rest in PASSWORDS.items()]
    assert_absent(nowhere.fail(*attempts))


@pytest.mark.parametrize("flag", URLS)
def test_a_url_stays_out_of_errors_however_it_is_malformed(nowhere: Nowhere, flag: str) -> None:
    scheme, command = URLS[flag]
    assert_absent(nowhere.fail(*((command, {variable(flag): url}) for url in urls(scheme, nowhere.address))))


def test_a_password_stays_out_of_errors_about_settings(nowhere: Nowhere, procx: Procx) -> None:
    url = f"amqp://user:{CANARY}@{nowhere.address}"
    files = {
        "unclosed": f'redis-password: "{CANARY}\n',
        "misspelt": f"redis-pasword: {CANARY}\n",
        "listed": f"redis-password: [{CANARY}]\n",
        "repeated": f"redis-password: {CANARY}\nredis-password: {CANARY}\n",
        "tagged": f"redis-password: !{CANARY} a: b\n",
        "alias": f"redis-password: *{CANARY}\n",
        "indented": f"redis-password: {CANARY}\n  redis-user: u\n",
        "bare": f"{CANARY}\n",
        "second": f"dead-letter: driver=rabbitmq,rabbitmq-uri={url}\n",
    }
    topologies = {
        "up-unclosed": f'mqurl: "{url}\n',
        "up-listed": f"mqurl: [{url}]\n",
        "up-bare": f"{url}\n",
        "up-port": f"mqurl: {url}x\nqueues: {{q: {{}}}}\n",
    }
    for name, text in (files | topologies).items():
        (procx.folder / name).write_text(text)
    mistakes = [
        f"-redis-pasword={CANARY}",
        f"-redis-pasword {CANARY}",
        f"-dead-letter redis-key=d,redis-pasword={CANARY}",
        f"-dead-letter redis-key=d,redis-password=a,{CANARY}",
        f'-dead-letter redis-key=d,redis-password="{CANARY}',
        f"-dead-letter {url}",
        f"-dead-letter driver=rabbitmq,rabbitmq-url={url}",
        *(f"-config {name}" for name in files),
    ]
    worker = "-driver redis-list {redis} "
    attempts: list[tuple[str, dict[str, str]]] = [(f"{worker}{mistake} true", {}) for mistake in mistakes]
    attempts += [(f"{worker}true", {"PROCX_REDIS_PASWORD": CANARY})]
    attempts += [(f"up {name}", {}) for name in topologies]
    assert_absent(nowhere.fail(*attempts))


@needs(lambda kind: kind in ONE_OF_EACH)
def test_credentials_stay_out_of_work_an_outage_and_a_refusal(procx: Procx, queue: Queue) -> None:
    secrets = [getattr(queue.server, name, None) for name in ("password", "token")]
    secrets += str(queue.env().get("PROCX_CENTAURI_KEY", "")).splitlines()[1:-1]
    worker_port, watcher_port = free_port(), free_port()
    queue.put("job")
    with Proxy(queue.server.port) as proxy:
        flags, env = [*queue.flags(proxy.port), "-log-level=trace"], queue.env(proxy.port) | AWS
        # A job is meant to see the variables of AWS.
        job = ["-hostenv", "sh", "-c", "env | grep -v ^AWS_; touch ran"]
        worker = procx.start(*flags, "-daemon", f"-metrics-addr=127.0.0.1:{worker_port}", *job, env=env)
        wait_until((procx.folder / "ran").exists, "the job")
        proxy.cut()
        processes, ports = [worker], [worker_port]
        wait_until(lambda: '"brokerDown":true' in get(worker_port, "/status")[1], "the worker to notice", 120)
        if queue.promises().counts:
            processes.append(procx.start("watch", *flags, f"-metrics-addr=127.0.0.1:{watcher_port}", env=env))
            ports.append(watcher_port)
            failed = re.compile(r"procx_queue_count_failures_total [1-9]")
            wait_until(lambda: failed.search(get(watcher_port, "/metrics")[1]), "a count to fail", 120)
        shown = [get(port, path)[1] for port in ports for path in ("/status", "/readyz", "/metrics")]
    if wrong := queue.wrong_credentials():
        processes.append(procx.start("stat", *queue.flags(), *wrong, "-log-level=trace", env=queue.env()))
        assert processes[-1].wait() == 1
        secrets += ["not-the-password", "not-the-token"]
    shown += [process.stdout + process.stderr for process in processes]
    assert_absent("\n".join(shown), *filter(None, secrets))
