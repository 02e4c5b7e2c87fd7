"""The command handler."""

import json
import time
from typing import Any

import pytest

from harness import REPOSITORY, wait_until
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs
from tests.handlers.jobs import Jobs

COMMAND = ["-handler", "command"]
HOLD = "echo held; until [ -e go ]; do sleep 0.05; done; touch over"


def message(command: str, **members: Any) -> str:
    return json.dumps({"command": command, **members})


def test_a_crontab_line_runs_with_its_variables(jobs: Jobs, procx: Procx) -> None:
    crontab = 'WHO = \'the "world"; $(exit)\'\n@every 1s echo "hello $WHO" && echo <&- done\n'
    template = ["-message-template", REPOSITORY / "examples/feed/message.json"]
    procx.start("feed", *jobs.flags, *template, "-crontab-text", crontab, "-catch-up", "0s", "-stats-port", 0)
    worker = jobs.start(*COMMAND)
    wait_until(lambda: worker.stdout.startswith('hello the "world"; $(exit)\ndone\n' * 2))


def test_a_failed_command_is_not_run_again_unless_asked(jobs: Jobs) -> None:
    for flags, output in [([], b"1\n"), (["-max-attempts", "2"], b"1\n2\n")]:
        jobs.push(json.dumps({"Command": "echo $PROCX_ATTEMPT; exit 1", "other": 1, "envs": None}))
        assert jobs.drain(*COMMAND, *flags).stdout == output


@needs(lambda kind: kind.name in ("aws-sqs", "aws-sqs-fifo", "nats"))
def test_a_released_command_still_runs_and_a_failed_one_holds_up_no_later_tick(
    procx: Procx, queue: Queue
) -> None:
    """These brokers count every delivery, and SQS has nowhere to keep a failed job."""
    client, group = Client(procx, queue), ["-group", "entry"] * queue.name.endswith("fifo")
    client.command("send", *group, message(f"{HOLD}; echo failing; exit 1"), message("echo next"))
    stopped = client.daemon(*COMMAND, "-lease", "15s", "-grace", "1ms")
    wait_until(lambda: "held" in stopped.stdout)
    assert stopped.stop() == 0
    (procx.folder / "go").touch()
    worker = client.daemon(*COMMAND, "-lease", "15s")
    client.expect_remaining(0)
    assert worker.stop() == 0
    assert sorted((stopped.stdout + worker.stdout).split()) == ["failing", "held", "held", "next"]
    if queue.promises().dead_letters:
        assert [letter["error"] for letter in client.dead()] == ["exit code 1"]
    else:
        assert "the job is deleted" in worker.stderr


@pytest.mark.parametrize(
    ("payload", "error"),
    [
        ("echo hunter2", "not a JSON object"),
        ('{"envs": {}}', "has no command"),
        (message("true", envs=["hunter2"]), "envs is not an object of strings"),
        (message("true", envs={"A=B": "hunter2"}), "holds ="),
        (message("true", envs={"A": "hunter2\0"}), "a value in envs has a NUL"),
        (message("true", life_time="hunter2"), "life_time"),
        (message("echo \0"), "NUL"),
    ],
)
def test_a_message_that_cannot_be_read_is_kept(jobs: Jobs, payload: str, error: str) -> None:
    jobs.push(payload)
    result = jobs.drain(*COMMAND, "-max-attempts", 3)
    [letter] = jobs.dead()
    assert error in letter["error"] and letter["attempts"] == 1
    assert b"hunter2" not in result.stdout + result.stderr


def test_a_job_past_its_life_time_is_dropped(jobs: Jobs) -> None:
    sent = int(time.time())
    lives: list[Any] = [1, "1s", 0, "1h", 3600]
    jobs.send(*(message(f"echo {life}", life_time=life, invoked_at=sent) for life in lives))
    time.sleep(1.2)
    result = jobs.drain(*COMMAND)
    assert (result.returncode, result.stdout) == (0, b"0\n1h\n3600\n")
    assert result.stderr.count(b"life_time is over") == 2


def test_a_lock_holds_across_workers_and_past_a_lease(jobs: Jobs) -> None:
    jobs.push(message(HOLD, lock_id="x"))
    holder = jobs.start(*COMMAND, "-lease", "4s")
    wait_until(lambda: holder.stdout)
    jobs.push(message("ls over", lock_id="x"), message("echo aborted", lock_id="x", abort_if_locked=True))
    jobs.push(message("echo free", lock_id="y"))
    other = jobs.start(*COMMAND, "-lease", "4s")
    wait_until(lambda: other.stdout)
    time.sleep(5)
    (jobs.procx.folder / "go").touch()
    wait_until(lambda: "over" in holder.stdout + other.stdout)
    assert sorted((holder.stdout + other.stdout).split()) == ["free", "held", "over"]
    assert jobs.dead() == []


def test_a_killed_workers_lock_runs_out(jobs: Jobs) -> None:
    jobs.push(message(HOLD, lock_id="x"))
    holder = jobs.start(*COMMAND, "-lease", "1s")
    wait_until(lambda: holder.stdout)
    holder.kill()
    jobs.push(message("echo next", lock_id="x"))
    assert jobs.drain(*COMMAND).stdout == b"next\n"


@needs(lambda kind: kind.name in ("nats", "sqlite"))
def test_a_lock_keeps_one_workers_commands_apart(procx: Procx, queue: Queue) -> None:
    """One of these sources holds locks and the other does not."""
    queue.put(*[message("echo in; sleep 0.3; echo out", lock_id="x")] * 3)
    assert Client(procx, queue).drain(*COMMAND, "-concurrency", 3).stdout == b"in\nout\n" * 3
