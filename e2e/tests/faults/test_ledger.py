"""The checker must catch what the storms look for."""

from pathlib import Path

import pytest

from harness.servers.redis import Redis
from harness.worker import Procx
from tests.faults.ledger import Fault, Ledger, Run, violations

TWICE = [Run("a", "w1", 100, 101, "ok"), Run("a", "w2", 110, 111, "ok")]


def test_a_planted_loss_and_a_planted_repeat_are_caught(
    procx: Procx, redis_server: Redis, tmp_path: Path
) -> None:
    ledger, key, redis = Ledger(tmp_path / "ledger"), "planted", redis_server.client()
    jobs = [f"plain_{number}_0" for number in range(5)]
    redis.rpush(key, *jobs, jobs[4])
    redis.lrem(key, 1, jobs[2])

    source = ["-driver", "redis-list", "-redis-host", redis_server.host, "-redis-port", redis_server.port]
    procx.run(*source, "-redis-key", key, "-drain", Path(__file__).with_name("job.sh"), "w1")

    lost, repeated = violations(jobs, ledger.runs(), [], [])
    assert lost == "plain_2_0 was lost"
    assert repeated.startswith("plain_4_0 ran again")


@pytest.mark.parametrize("outcome", ["failed", None])
def test_a_job_that_never_succeeded_must_be_a_dead_letter(outcome: str | None) -> None:
    runs = [Run("a", "w1", 100, 101, outcome)]
    assert violations(["a"], runs, [], []) == ["a was lost"]
    assert violations(["a"], runs, ["a"], []) == []


@pytest.mark.parametrize(
    ("fault", "explains"),
    [
        (Fault("kill", "w1", 101, 101), True),
        (Fault("broker-crash", None, 101, 103), True),
        (Fault("terminate", "w1", 101, 101), False),
        (Fault("kill", "w3", 101, 101), False),
        (Fault("freeze", "w1", 50, 60), False),
    ],
)
def test_a_repeat_needs_a_fault_at_its_place_and_time(fault: Fault, explains: bool) -> None:
    assert (violations(["a"], TWICE, [], [fault]) == []) is explains


@pytest.mark.parametrize(("time", "explains"), [(40, False), (60, True), (120, False)])
def test_without_fencing_a_repeat_needs_a_fault_in_the_life_of_its_job(time: int, explains: bool) -> None:
    assert (violations(["a"], TWICE, [], [Fault("kill", "w3", time, time)], {"a": 50}) == []) is explains


def test_a_retry_needs_no_fault_unless_it_overlaps() -> None:
    retry = Run("a", "w2", 102, 103, "ok")
    assert violations(["a"], [Run("a", "w1", 100, 101, "failed"), retry], [], []) == []
    assert violations(["a"], [Run("a", "w1", 100, 105, "failed"), retry], [], []) != []
