"""A release installed from its package, under load, through everything that replaces a pod."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.cluster.provider import Existing
from tests.cluster.broker import KILLABLE, Broker, job_variables
from tests.cluster.installation import CHART, Operator, image_values
from tests.cluster.resources import eventually
from tests.faults.ledger import Fault, Ledger, Run, missing, violations
from tests.faults.storm import CYCLES, SEED

pytestmark = pytest.mark.xdist_group("cluster-faults")

JOB = r"""
record() {
  printf 'AUTH %s\r\nRPUSH ledger "%s"\r\n' "$PASSWORD" "$(date +%s) $HOSTNAME $$ $PROCX_PAYLOAD $1" |
    nc "$REDIS" 6379 | grep -q '^:'
}
record began && sleep 1 && record ok
"""
REPLICAS = 2


class Workload:
    """A ProcX whose slots are all busy while `load` lasts, and the things that can be done to it."""

    def __init__(self, broker: Broker, operator: Operator, chart: Path, ledger: Ledger) -> None:
        self.accepted: list[str] = []
        self.faults: list[Fault] = []
        self._broker, self._operator, self._chart, self._ledger = broker, operator, chart, ledger
        self._copied = 0
        self._env = job_variables(REDIS=broker.namespace.get("pod", "redis")["status"]["podIP"])
        self._procx = broker.procx(
            command=["sh", "-c", JOB],
            env=self._env,
            replicas=REPLICAS,
            concurrency=4,
            lease="10s",
            podTemplate=KILLABLE,
        )

    def runs(self) -> list[Run]:
        lines = self._broker.redis.lrange("ledger", self._copied, -1)
        self._copied += len(lines)
        with self._ledger.path.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        return list(self._ledger.runs())

    @contextmanager
    def load(self) -> Iterator[None]:
        def top_up() -> None:
            while not over.wait(0.5):
                if self._broker.redis.llen("jobs") < 16:
                    jobs = [f"job{len(self.accepted) + number}" for number in range(16)]
                    self._broker.push(*jobs)
                    self.accepted += jobs

        over, producer = threading.Event(), threading.Thread(target=top_up)
        producer.start()
        try:
            yield
        finally:
            over.set()
            producer.join()

    def busy_pods(self, *gone: str) -> list[str]:
        """Waits until the pods in `gone` are replaced, and every replica has run a job."""

        def replaced() -> list[str]:
            pods = self._procx.pods().keys()
            assert len(pods) == REPLICAS and pods <= {run.worker for run in self.runs()} - set(gone), pods
            return sorted(pods)

        return eventually(replaced, "the pods to be replaced and at work")

    def roll_out(self, pods: list[str]) -> None:
        self._procx.change(env=[*self._env, {"name": "VERSION", "value": pods[0]}])
        self.busy_pods(*pods)

    def delete_a_pod(self, pods: list[str]) -> None:
        self._broker.namespace.kubectl("delete", "pod", pods[0], "--wait=false")
        self.busy_pods(pods[0])

    def kill_a_pod(self, pods: list[str]) -> None:
        began = time.time()
        self._broker.kill_worker(pods[0])
        self.faults.append(Fault("kill", pods[0], began, time.time()))
        self.busy_pods(pods[0])

    def lose_the_leader_and_roll_out(self, pods: list[str]) -> None:
        leader = self._operator.leader()
        self._operator.namespace.kubectl("delete", "pod", leader, "--force", "--grace-period=0")
        self.roll_out(pods)

    def upgrade(self, pods: list[str]) -> None:
        """Replaces the operator, and through a setting of the worker's image every worker."""
        cluster = self._broker.namespace.cluster
        other = "Always" if isinstance(cluster.provider, Existing) else "Never"
        present = self._procx.pods()[pods[0]]["spec"]["initContainers"][0]["imagePullPolicy"]
        values = image_values(cluster)
        values["workerImage"]["pullPolicy"] = other if present != other else "IfNotPresent"
        self._operator.install(values, chart=self._chart)
        self.busy_pods(*pods)


def test_no_job_is_lost_and_only_a_killed_pod_repeats_one(
    broker: Broker, alone: None, operator: Operator, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    operator.namespace.helm("package", CHART)
    [package] = tmp_path.glob("procx-*.tgz")
    operator.uninstall()
    operator.install(image_values(broker.namespace.cluster), chart=package)

    workload = Workload(broker, operator, package, Ledger(tmp_path / "ledger"))
    plan = CYCLES * [
        workload.delete_a_pod,
        workload.kill_a_pod,
        workload.lose_the_leader_and_roll_out,
        workload.upgrade,
    ]
    random.Random(SEED).shuffle(plan)
    with workload.load():
        for strike in plan:
            strike(workload.busy_pods())

    eventually(lambda: not missing(workload.accepted, workload.runs(), []), "every job to succeed")
    assert violations(workload.accepted, workload.runs(), [], workload.faults) == []
