"""The file behind -config."""

import json
from collections.abc import Callable
from pathlib import Path

import pytest
import yaml

from harness import REPOSITORY
from harness.servers.redis import Redis
from harness.worker import Procx
from tests.conformance.queues.redis import RedisList

EXAMPLE = (REPOSITORY / "docs/config.md").read_text().split("```yaml\n")[1].split("```")[0]
JOBSTREAM = "sqs_queue_name: Jobs\naws_region: us-east-1\n"


@pytest.fixture
def jobs(redis_server: Redis, tmp_path: Path) -> RedisList:
    return RedisList(redis_server, tmp_path)


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda text: text.encode(), id="yaml"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), id="bom-crlf"),
        pytest.param(lambda text: text.encode("utf-16"), id="utf-16"),
        pytest.param(lambda text: f"# jobs\n---\n{text}timeout:\n...\n".encode(), id="markers"),
        pytest.param(lambda text: text.replace("fatal-exit-codes", "FATAL_EXIT_CODES").encode(), id="snake"),
        pytest.param(lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(), id="json"),
    ],
)
def test_the_documented_file_as_people_save_it(
    procx: Procx, jobs: RedisList, tmp_path: Path, saved: Callable[[str], bytes]
) -> None:
    (tmp_path / "file").write_bytes(saved(EXAMPLE.replace("jobs", jobs.key)))
    flags = ["-config", "file", "-redis-port", jobs.server.port]
    procx.run("send", *flags, "job")
    assert procx.run(*flags, "sh", "-c", "exit 9", check=False).returncode == 1
    assert (jobs.remaining(), jobs.redis.llen(f"{jobs.key}-dead")) == (0, 1)


@pytest.mark.parametrize(
    "text", ["007", "1e3", "0x1F", "1.50", "1_000", "no", "1e999", "12345678901234567890123"]
)
def test_a_value_stays_as_written(procx: Procx, tmp_path: Path, text: str) -> None:
    (tmp_path / "file").write_text(f"driver: local\nworker-id: {text}\nlog-format: json\nhostenv: yes\n")
    result = procx.run("-config", "file", "printenv", "SEEN", env={"PROCX_PAYLOAD": "a", "SEEN": "yes"})
    assert json.loads(result.stderr)["worker"] == text and result.stdout == b"yes\n"


def test_a_flag_beats_its_variable_which_beats_the_file(procx: Procx, tmp_path: Path) -> None:
    (tmp_path / "file").write_text("{driver: local, worker_id: file}")

    def worker(*flags: str, **env: str) -> str:
        result = procx.run(*flags, "true", env={"PROCX_PAYLOAD": "a", "PROCX_CONFIG": "file", **env})
        return result.stderr.decode().split("worker=")[1].split()[0]

    assert worker() == "file"
    assert worker(PROCX_WORKER_ID="variable") == "variable"
    assert worker("-worker-id", "flag", PROCX_WORKER_ID="variable") == "flag"


def test_a_flag_that_repeats_takes_a_list(procx: Procx, jobs: RedisList, tmp_path: Path) -> None:
    (tmp_path / "file").write_text("attr:\n- a=1,2\n- b=3\n")
    procx.run("send", "-config", "file", *jobs.flags(), "job")
    result = procx.run("-config", "file", *jobs.flags(), "printenv", "PROCX_ATTR_A", "PROCX_ATTR_B")
    assert result.stdout == b"1,2\n3\n"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("concurency: 2", "did you mean -concurrency"),
        ("concurrency: many", "not a whole number"),
        ("redis-key: [a, b]", "takes one value"),
        ("redis-key: a\nredis: {key: b}", "-redis-key: is given twice"),
        ("redis-password: hunter2\nredis-password: hunter2", "line 2, column 1: a key is given twice"),
        ("lease: 1s\nredis-password: 'hunter2", "line 2"),
        ("redis-password: *hunter2", "needs quotes"),
        ("redis-password: !hunter2 ", "needs quotes"),
        ("{redis-password:hunter2}", "space after a colon"),
        ("redis-password=hunter2", "is not a YAML or JSON map"),
        ("lease: 1s\n---\nlease: 2s", "more than one document"),
        pytest.param("a: " + "[" * 100_000, "-config file", id="deep"),
        pytest.param("#" * (2**20 + 1), "limit of 1 MiB", id="large"),
        (JOBSTREAM, "aws_account_id is missing"),
        (JOBSTREAM + "aws_account_id: 12345678901", "12 digits"),
    ],
)
def test_mistakes_are_named_and_values_are_not(procx: Procx, tmp_path: Path, text: str, says: str) -> None:
    (tmp_path / "file").write_text(text)
    result = procx.run("-driver", "local", "-config", "file", "true", check=False)
    assert result.returncode == 2 and says in result.stderr.decode() and b"hunter2" not in result.stderr


def test_a_file_without_end_is_refused(procx: Procx) -> None:
    assert b"limit of 1 MiB" in procx.run("-config", "/dev/zero", "true", check=False).stderr
