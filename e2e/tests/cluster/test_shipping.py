"""What `make cluster-demo` shows, and the dashboard's queries about the operator."""

import pytest

import cluster_demo
from harness.cluster.client import Namespace
from harness.servers.prometheus import Prometheus
from tests.cluster.installation import Operator
from tests.cluster.resources import eventually, idle
from tests.monitoring import unanswered

pytestmark = pytest.mark.xdist_group("cluster-shipping")


def test_the_demo_runs_jobs(
    operator: Operator, namespace: Namespace, capsys: pytest.CaptureFixture[str]
) -> None:
    cluster_demo.show(namespace)
    assert "the payload is: three" in capsys.readouterr().out


def test_queries_fit_the_metrics_of_the_operator(operator: Operator, namespace: Namespace) -> None:
    procx = idle(namespace)

    def answered() -> bool:
        """Starts afresh each time, since another test may replace the leader."""
        leader = Namespace(namespace.cluster, operator.namespace.name)
        with leader.forwards, Prometheus(leader.forward(f"pod/{operator.leader()}", 8080)) as prometheus:
            procx.change(concurrency=procx.spec.get("concurrency", 1) + 1)
            assert unanswered(prometheus, of_operator=True, patience=30) == set()
        return True

    eventually(answered, "every query to find data")
