"""The alert rules and the dashboard, against a real Prometheus that scrapes the real programs."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import REPOSITORY, free_port, tools, wait_until
from harness.cluster import Cluster, Namespace
from harness.proxy import Proxy
from harness.servers.prometheus import Prometheus
from harness.servers.redis import Redis
from harness.worker import Procx
from tests.cluster.installation import Operator

ALERTS = REPOSITORY / "deploy/monitoring/alerts.yaml"
RULES = {
    rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
}


HEALTHY = {
    "procx_operator_leader": "1+0x40",
    "procx_broker_down": "0+0x40",
    "procx_slowed": "0+0x40",
    "procx_slots": "4+0x40",
    "procx_queue_up": "1+0x40",
    "procx_queue_oldest_seconds": "30+0x40",
    'procx_queue_jobs{state="waiting"}': "50+0x40",
    'procx_queue_jobs{state="dead"}': "3+0x40",
    'procx_jobs_total{outcome="succeeded"}': "0+100x40",
    'procx_jobs_total{outcome="retried"}': "0+10x40",
    'procx_jobs_total{outcome="dead"}': "3+0x40",
    'procx_jobs_total{outcome="lost"}': "1+0x40",
}
TROUBLE = [
    ("ProcxBrokerDown", {"procx_broker_down": "1+0x40"}),
    ("ProcxEveryJobFails", {"procx_slowed": "1+0x40"}),
    ("ProcxManyJobsFail", {'procx_jobs_total{outcome="retried"}': "0+50x40"}),
    ("ProcxNewDeadLetters", {'procx_jobs_total{outcome="dead"}': "0+1x40"}),
    ("ProcxNewDeadLetters", {'procx_queue_jobs{state="dead"}': "0+1x40"}),
    ("ProcxClaimsLost", {'procx_jobs_total{outcome="lost"}': "0+1x40"}),
    ("ProcxBacklogIsOld", {"procx_queue_oldest_seconds": "0+60x40"}),
    ("ProcxNobodyWorks", {"procx_slots": "4 stale"}),
    ("ProcxCountFails", {"procx_queue_up": "0+0x40"}),
    ("ProcxOperatorHasNoLeader", {"procx_operator_leader": "0+0x40"}),
]


def test_each_alert_fires_for_its_trouble_and_no_other(tmp_path: Path) -> None:
    assert {alert for alert, _ in TROUBLE} == set(RULES)

    def case(series: dict[str, str], *firing: str) -> object:
        expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in firing]
        check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "35m"}
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [check | {"exp_samples": expected}],
        }

    cases = [case(HEALTHY), *(case(HEALTHY | series, alert) for alert, series in TROUBLE)]
    (tmp_path / "cases.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    promtool = tools.conda("prometheus") / "promtool"
    subprocess.run([promtool, "check", "rules", ALERTS], check=True)
    subprocess.run([promtool, "test", "rules", tmp_path / "cases.yaml"], check=True)


def expect_data(prometheus: Prometheus, of_operator: bool) -> None:
    """Each of the dashboard's queries, and each series that an alert reads, must find something."""
    dashboard = json.loads((REPOSITORY / "deploy/monitoring/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    for rule in RULES.values():
        queries += re.findall(r"procx_(?!dev_)\w+(?:{[^}]*})?", rule["expr"])
    waiting = {
        query.replace("$__rate_interval", "1m").replace("$namespace", "shop").replace("$name", "orders")
        for query in queries
        if ("procx_operator_" in query) == of_operator
    }
    assert waiting

    def all_answered() -> bool:
        waiting.difference_update([query for query in waiting if prometheus.query(query)])
        return not waiting

    try:
        wait_until(all_answered)
    except AssertionError:
        pytest.fail(f"no data for {waiting}")


def test_queries_fit_the_metrics_of_workers_and_watchers(procx: Procx, redis_server: Redis) -> None:
    worker, watcher = free_port(), free_port()
    queue = ["-driver", "redis-list", "-redis-host", redis_server.host, "-redis-key", "monitored"]
    direct = [*queue, "-redis-port", redis_server.port]
    procx.start("watch", *direct, "-metrics-addr", f"127.0.0.1:{watcher}")
    # A job that failed and awaits its retry has a known age, which a plain list's entry has not.
    procx.run("send", *direct, "job")
    procx.run(*direct, "false", check=False)
    with Proxy(redis_server.port) as broken:
        broken.cut()
        procx.start(
            *queue, "-redis-port", broken.port, "-daemon", "-metrics-addr", f"127.0.0.1:{worker}", "true"
        )
        with Prometheus(worker, watcher, namespace="shop", procx_dev_name="orders") as prometheus:
            expect_data(prometheus, of_operator=False)


def test_queries_fit_the_metrics_of_the_operator(cluster: Cluster, namespace: Namespace) -> None:
    operator = Operator.shared(cluster)
    source = {"redisList": {"host": "redis", "key": "jobs"}}
    spec = {"image": cluster.image("busybox"), "command": ["true"], "source": source, "suspend": True}
    namespace.apply(
        {"apiVersion": "procx.dev/v1alpha1", "kind": "ProcX", "metadata": {"name": "a"}, "spec": spec}
    )
    leader = Namespace(cluster, operator.namespace.name)
    with leader.forwards, Prometheus(leader.forward(f"pod/{operator.leader()}", 8080)) as prometheus:
        expect_data(prometheus, of_operator=True)
