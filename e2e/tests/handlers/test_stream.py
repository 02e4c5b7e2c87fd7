"""The stream handler."""

import base64
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from harness import REPOSITORY, wait_until
from harness.worker import Process
from tests.handlers.jobs import Jobs

STREAM = ["-handler", "stream"]
PROGRAM = [sys.executable, "-S", Path(__file__).with_name("stream_program.py")]


def log(output: str | bytes) -> list[Any]:
    text = output if isinstance(output, str) else output.decode()
    return [json.loads(line) for line in text.split("\n")[:-1] if line.startswith('{"began"')]


def runs(output: str | bytes) -> list[tuple[str, int]]:
    return [(line["began"]["payload"], line["began"]["attempt"]) for line in log(output)]


def wait_for_runs(worker: Process, count: int) -> None:
    wait_until(lambda: len(log(worker.stdout)) >= count, f"{count} jobs to begin")


@pytest.mark.parametrize("example", ["handler.py", "handler.js", "handler.sh"])
def test_the_examples_give_results_and_report_failures(jobs: Jobs, example: str) -> None:
    jobs.push("one", 'two "2"\n\\n', b"\xff")
    program = REPOSITORY / "examples/stream" / example
    jobs.drain(*STREAM, *jobs.to_results, "-pipeline", 8, "-max-attempts", 1, "-hostenv", program)
    assert sorted(jobs.results()) == [b"ONE", b'TWO "2"\n\\N']
    [letter] = jobs.dead()
    assert letter["payload_base64"] == "/w=="
    assert "payload" in letter["error"] or "toUpperCase" in letter["error"]


def test_payloads_and_attributes_arrive_intact(jobs: Jobs) -> None:
    large = "é\n\0" * 300_000
    jobs.send("-attr", "colour=grün", "first")
    jobs.push(b"\xff\0", large)
    result = jobs.drain(*STREAM, "-pipeline", 4, *PROGRAM)
    first, binary, last = [line["began"] for line in log(result.stdout)]
    assert (first["payload"], first["attempt"], first["attributes"]) == ("first", 1, {"colour": "grün"})
    assert "payload" not in binary and base64.b64decode(binary["payload_base64"]) == b"\xff\0"
    assert last["payload"] == large and result.returncode == 0


def test_a_deep_pipeline_runs_each_job_once_on_all_processes(jobs: Jobs) -> None:
    jobs.push(*map(str, range(5000)))
    result = jobs.drain(*STREAM, "-concurrency", 2, "-pipeline", 500, "-log-level", "warn", *PROGRAM)
    assert sorted(runs(result.stdout)) == sorted((str(n), 1) for n in range(5000))
    assert len({line["pid"] for line in log(result.stdout)}) == 2


def test_a_stray_print_acknowledges_nothing(jobs: Jobs) -> None:
    jobs.push("stray")
    result = jobs.drain(*STREAM, "-max-attempts", 1, *PROGRAM)
    assert [letter["error"] for letter in jobs.dead()] == ["the real answer"]
    assert b'{"id": "another", "ok": true}\n' in result.stdout


def test_an_answer_says_what_becomes_of_a_job(jobs: Jobs) -> None:
    answers = [
        {"ok": True, "result": {"a": 1}},
        {"ok": True, "result_base64": "/wA="},
        {"ok": False, "error": "once"},
        {"ok": False, "error": {"code": 7}, "fatal": True},
    ]
    jobs.push(*(f"answer {json.dumps(answer)}" for answer in answers), "busy")
    result = jobs.drain(*STREAM, *jobs.to_results, *PROGRAM)
    attempts = {
        payload: [n for other, n in runs(result.stdout) if other == payload]
        for payload, _ in runs(result.stdout)
    }
    assert list(attempts.values()) == [[1], [1], [1, 2], [1], [1, 1]]
    assert jobs.results()[:2] == [b'{"a": 1}', b"\xff\0"]
    [letter] = jobs.dead()
    assert letter["error"] == '{"code": 7}' and letter["stderr"].endswith("some detail\n")
    assert result.stderr.count(b"some detail\n") == 5


@pytest.mark.parametrize(
    ("guilty", "error"),
    [
        ("crash 3", "exit code 3"),
        ("crash 0", "without answering"),
        ("await never", "timeout"),
        ("flood", "32 MiB"),
    ],
)
def test_only_the_guilty_job_is_charged(jobs: Jobs, guilty: str, error: str) -> None:
    jobs.push("a", guilty, "b", "c")
    timeout = ["-timeout", "2s"] if error == "timeout" else []
    result = jobs.drain(*STREAM, "-pipeline", 4, "-max-attempts", 2, *timeout, *PROGRAM)
    assert sorted(runs(result.stdout)) == sorted([("a", 1), ("b", 1), ("c", 1), (guilty, 1), (guilty, 2)])
    [letter] = jobs.dead()
    assert letter["payload"] == guilty and error in letter["error"]
    assert letter["stderr"] == ("last words\n" if guilty.startswith("crash") else "")


def test_a_crash_behind_a_slow_job_is_traced_to_its_cause(jobs: Jobs) -> None:
    script = """require("readline").createInterface({input: process.stdin}).on("line", (line) => {
        const {id, payload} = JSON.parse(line);
        if (payload === "poison") process.exit(1);
        setTimeout(() => console.log(JSON.stringify({id, ok: true})), 200);
    })"""
    jobs.push("slow", "slow", "poison", "slow")
    jobs.drain(*STREAM, "-pipeline", 4, "-max-attempts", 3, "node", "-e", script)
    assert [letter["payload"] for letter in jobs.dead()] == ["poison"]


def test_an_exit_code_can_be_fatal(jobs: Jobs) -> None:
    jobs.push("crash 9")
    assert runs(jobs.drain(*STREAM, "-fatal-exit-codes", 9, *PROGRAM).stdout) == [("crash 9", 1)]


def test_a_slow_start_is_no_timeout(jobs: Jobs) -> None:
    jobs.push("a")
    result = jobs.drain(*STREAM, "-timeout", "2s", "sh", "-c", '/bin/sleep 3; exec "$@"', "sh", *PROGRAM)
    assert (result.returncode, runs(result.stdout)) == (0, [("a", 1)])


def test_a_program_that_never_starts_charges_no_job(jobs: Jobs) -> None:
    jobs.push("a")
    result = jobs.drain(*STREAM, "sh", "-c", "echo started; exit 4")
    assert result.returncode == 1 and b"without reading a job: exit code 4" in result.stderr
    assert result.stdout.count(b"started") in (8, 9)
    assert runs(jobs.drain(*STREAM, *PROGRAM).stdout) == [("a", 1)]


def test_a_process_is_recycled(jobs: Jobs) -> None:
    jobs.push(*"abcdefg")
    result = jobs.drain(*STREAM, "-recycle-after", 3, "-pipeline", 5, *PROGRAM)
    assert runs(result.stdout) == [(payload, 1) for payload in "abcdefg"]
    assert list(Counter(line["pid"] for line in log(result.stdout)).values()) == [3, 3, 1]


def test_a_process_that_dies_while_idle_is_replaced(jobs: Jobs) -> None:
    jobs.push("a")
    worker = jobs.start(*STREAM, *PROGRAM)
    worker.wait_for_log("outcome=")
    wait_for_runs(worker, 1)
    os.kill(log(worker.stdout)[0]["pid"], signal.SIGKILL)
    worker.wait_for_log("killed by SIGKILL")
    jobs.push("b")
    wait_for_runs(worker, 2)
    assert runs(worker.stdout) == [("a", 1), ("b", 1)]


def test_a_job_outlasts_its_lease_and_a_stop(jobs: Jobs) -> None:
    jobs.push("await go", "next")
    worker = jobs.start(*STREAM, "-lease", "4s", *PROGRAM)
    wait_for_runs(worker, 1)
    worker.signal(signal.SIGTERM)
    other = jobs.start(*STREAM, "-lease", "4s", *PROGRAM)
    wait_until(lambda: any(claim["seconds"] >= 5 for claim in jobs.stat()["jobs"]))
    (jobs.procx.folder / "go").touch()
    assert worker.wait() == 0
    wait_for_runs(other, 1)
    assert (runs(worker.stdout), runs(other.stdout)) == ([("await go", 1)], [("next", 1)])


@pytest.mark.parametrize("flags", [["-grace", "200ms"], ["-stop-signal", "USR1"]])
def test_jobs_that_a_stop_interrupts_are_not_charged(jobs: Jobs, flags: list[str]) -> None:
    jobs.push("await go", "behind")
    worker = jobs.start(*STREAM, "-pipeline", 2, *flags, *PROGRAM)
    wait_for_runs(worker, 1)
    assert worker.stop() == 0
    (jobs.procx.folder / "go").touch()
    assert sorted(runs(jobs.drain(*STREAM, *PROGRAM).stdout)) == [("await go", 1), ("behind", 1)]
