"""A process for each job, in both of the ways that the worker starts one."""

import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import skip_or_fail, wait_until
from harness.servers.redis import Redis
from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queues.redis import RedisList
from tests.ledger import Ledger, is_alive


@pytest.fixture(autouse=True, params=["this-linux", "old-linux"])
def kernel(request: pytest.FixtureRequest, procx: Procx) -> None:
    """A worker that is told of an old kernel starts processes as it does on macOS."""
    if request.param == "old-linux":
        procx.wrapper = ["setarch", "--uname-2.6"]


@pytest.fixture
def jobs(redis_server: Redis, tmp_path: Path) -> Iterator[RedisList]:
    queue = RedisList(redis_server, tmp_path)
    yield queue
    queue.close()


@pytest.fixture
def client(procx: Procx, jobs: RedisList) -> Client:
    return Client(procx, jobs)


def test_a_job_sees_only_its_own_variables_unless_asked(jobs: RedisList, procx: Procx) -> None:
    host = {
        "MINE": "1",
        "PROCX_RABBITMQ_URL": "amqp://a:secret@b",
        "PROCX_ATTR_STALE": "x",
        "PROCX_LEASE": "9s",
    }

    def seen(*flags: str) -> set[str]:
        jobs.put("job")
        return {
            line.split("=")[0]
            for line in procx.run(*jobs.flags(), *flags, "env", env=host).stdout.decode().split()
        }

    assert seen() == {"PROCX_PAYLOAD", "PROCX_JOB_ID", "PROCX_ATTEMPT"}
    assert seen("-hostenv") & set(host) == {"MINE", "PROCX_LEASE"}
    assert "PROCX_PAYLOAD" not in seen("-pass-work-as-stdin")


def test_the_payload_is_the_last_argument_and_never_code(jobs: RedisList, client: Client) -> None:
    jobs.put("$(echo a); b", "-n")
    assert client.drain("-pass-work-as-arg", "printf", "[%s]").stdout == b"[$(echo a); b][-n]"


def test_a_payload_that_fits_no_variable_is_kept_whole(jobs: RedisList, client: Client) -> None:
    misfits = [b"x" * 131_058, b"x" * (1 << 20), b"a\0b"]
    jobs.put(b"x" * 131_057, *misfits)
    assert client.drain("sh", "-c", "echo ${#PROCX_PAYLOAD}", check=False).stdout == b"131057\n"
    letters = client.dead()
    assert [letter["payload"].encode() for letter in letters] == misfits
    assert all(letter["attempts"] == 1 and "-pass-work-as-stdin" in letter["error"] for letter in letters)
    client.command("dead", "replay")
    assert client.drain("-pass-work-as-stdin", "cat").stdout == b"".join(misfits)


def test_jobs_that_run_at_once_get_a_file_each(
    jobs: RedisList, client: Client, ledger: Ledger, tmp_path: Path
) -> None:
    jobs.put("a", "b", "c")
    job = ledger.job('until [ -e gate ]; do sleep 0.1; done; cat "$PROCX_JOB_FILE" >>seen')
    for slots in [1, 2]:
        client.daemon("-concurrency", slots, "-pass-work-as-arg", "-payload-file", "in.json", *job)
    ledger.wait_for_starts(3)
    assert len(list(tmp_path.glob("in*.json"))) == 3
    assert (tmp_path / "in.json").exists()
    ledger.open_gate()
    wait_until(lambda: not list(tmp_path.glob("in*.json")), "the files to go")
    assert sorted((tmp_path / "seen").read_text()) == ["a", "b", "c"]


def test_a_timeout_kills_the_whole_group(jobs: RedisList, client: Client, tmp_path: Path) -> None:
    jobs.put("job")
    stubborn = "(trap '' TERM; exec sleep 300) & echo $! >grandchild; trap 'exit 0' TERM; wait"
    assert (
        client.drain("-timeout", "1s", "-max-attempts", 1, "sh", "-c", stubborn, check=False).returncode == 1
    )
    assert client.dead()[0]["error"] == "timeout after 1s"
    wait_until(lambda: not is_alive(int((tmp_path / "grandchild").read_text())), "the grandchild to end")


def test_what_a_job_leaves_behind_neither_delays_nor_outlives_it(
    jobs: RedisList, client: Client, tmp_path: Path
) -> None:
    jobs.put("job")
    leave = "sleep 300 & echo $! >>left; setsid sh -c 'echo $$ >>left; exec sleep 300' & sleep 0.5"
    worker = client.daemon("sh", "-c", leave)
    client.expect_remaining(0)
    wait_until(lambda: len((tmp_path / "left").read_text().split()) == 2, "two")
    left = (tmp_path / "left").read_text().split()
    wait_until(lambda: not any(Path("/proc", pid).exists() for pid in left), "both to be killed and reaped")
    assert worker.running


def test_as_pid_1_every_exit_code_goes_to_its_own_job(jobs: RedisList, client: Client, procx: Procx) -> None:
    if os.geteuid() != 0:
        skip_or_fail("a process namespace needs root")
    codes = [number % 4 * 10 for number in range(1000)]
    jobs.put(*map(str, codes))
    alone = [
        "unshare",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        *procx.wrapper,
        procx.path,
        *jobs.flags(),
    ]
    job = "(exit 99) & (sleep 0.01; exit 98) & exit $PROCX_PAYLOAD"
    worker = procx.spawn(
        *alone, "-daemon", "-keep-going", "-concurrency=4", "-max-attempts=1", "sh", "-c", job
    )
    wait_until(lambda: jobs.remaining() == 0, "the queue to empty", 200)
    letters = client.dead()
    assert len(letters) == 750
    assert all(letter["error"] == f"exit code {letter['payload']}" for letter in letters)
    [init] = Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text().split()
    wait_until(
        lambda: not any(path.read_text() for path in Path(f"/proc/{init}/task").glob("*/children")),
        "no zombie",
    )


def test_the_stop_signal_lets_a_job_checkpoint(jobs: RedisList, client: Client, tmp_path: Path) -> None:
    jobs.put("job")
    worker = client.daemon(
        "-stop-signal", "USR1", "sh", "-c", "trap ': >saved; exit 1' USR1; : >up; sleep 300 & wait"
    )
    wait_until((tmp_path / "up").exists, "the job to start")
    assert worker.stop() == 0
    assert (tmp_path / "saved").exists()
    assert jobs.redis.lrange(jobs.key, 0, -1) == [b"job"]


def test_a_program_that_cannot_start_costs_no_attempt(
    jobs: RedisList, client: Client, tmp_path: Path
) -> None:
    jobs.put("job")
    (tmp_path / "script").write_text("#!/no/such/interpreter\n")
    (tmp_path / "script").chmod(0o755)
    worker = client.daemon("./script")
    assert worker.wait() == 1
    assert "cannot run the program" in worker.stderr
    assert jobs.redis.lrange(jobs.key, 0, -1) == [b"job"]


def test_a_job_inherits_no_descriptor_and_no_signal_setting(jobs: RedisList, client: Client) -> None:
    jobs.put(*["job"] * 40)
    listed = client.drain("-concurrency", 4, "ls", "/proc/self/fd").stdout.split()
    # The fourth is the folder that ls reads.
    assert sorted(listed) == sorted([b"0", b"1", b"2", b"3"] * 40)
    jobs.put("job")
    status = client.drain("cat", "/proc/self/status").stdout.decode()
    masks = {name: int(mask, 16) for name, mask in re.findall(r"Sig(Blk|Ign):\s+(\w+)", status)}
    assert masks["Blk"] == 0
    assert not masks["Ign"] >> (signal.SIGPIPE - 1) & 1


def test_exit_codes_reach_a_worker_whose_parent_ignores_them(jobs: RedisList, procx: Procx) -> None:
    jobs.put("a", "b")
    procx.wrapper += ["env", "--ignore-signal=CHLD"]
    procx.run(*jobs.flags(), "-drain", "true")
    assert jobs.remaining() == 0


def test_input_on_either_side_of_a_pipes_sure_room_arrives_whole(jobs: RedisList, client: Client) -> None:
    payloads = [b"x" * size for size in (0, 1, 4096, 4097, 65537)]
    jobs.put(*payloads)
    counts = client.drain("-pass-work-as-stdin", "wc", "-c").stdout.split()
    assert [int(count) for count in counts] == [len(payload) for payload in payloads]


def test_inherited_children_are_reaped_but_never_killed(
    jobs: RedisList, client: Client, procx: Procx
) -> None:
    short = "sleep 0.5 & echo $! >short; sh -c 'sleep 0.5; kill -s RTMIN $$' & echo $! >>short"
    procx.wrapper += ["sh", "-c", f'{short}; sleep 300 & echo $! >long; exec "$@"', "sh"]
    jobs.put("job")
    client.daemon("true")
    client.expect_remaining(0)
    ended = (procx.folder / "short").read_text().split()
    wait_until(lambda: not any(Path("/proc", pid).exists() for pid in ended), "both to be reaped")
    assert is_alive(int((procx.folder / "long").read_text()))
