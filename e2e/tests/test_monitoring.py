"""The alert rules and the dashboard, against a real Prometheus that scrapes the real programs."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from harness import REPOSITORY, free_port, tools
from harness.proxy import Proxy
from harness.servers.prometheus import Prometheus
from harness.servers.redis import Redis
from harness.worker import Procx
from tests.monitoring import ALERTS, RULES, unanswered
from tests.probes import get

PAGE = (REPOSITORY / "docs/monitoring.md").read_text()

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
    assert {alert for alert, _ in TROUBLE} == set(RULES) == set(re.findall(r"`(Procx\w+)`", PAGE))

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
    promtool = tools.system_program("promtool", "prometheus")
    (tmp_path / "documented.yaml").write_text(PAGE.split("```yaml")[1].split("```")[0])
    shutil.copy(ALERTS, tmp_path)
    subprocess.run([*promtool, "check", "config", tmp_path / "documented.yaml"], check=True)
    subprocess.run([*promtool, "test", "rules", tmp_path / "cases.yaml"], check=True)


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
            assert unanswered(prometheus, of_operator=False, patience=120) == set()
    served = re.findall(r"^# TYPE (\w+)", get(worker, "/metrics")[1], re.MULTILINE)
    assert served and [name for name in served if f"`{name}" not in PAGE] == []
