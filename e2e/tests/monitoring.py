"""The alert rules and the dashboard in deploy/monitoring."""

import json
import re
from contextlib import suppress

import yaml

from harness import REPOSITORY, wait_until
from harness.servers.prometheus import Prometheus

ALERTS = REPOSITORY / "deploy/monitoring/alerts.yaml"
RULES = {
    rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
}


def unanswered(prometheus: Prometheus, of_operator: bool, patience: float) -> set[str]:
    """Those of the dashboard's queries, and of the series that alerts read, that find nothing."""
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

    with suppress(AssertionError):
        wait_until(all_answered, timeout=patience)
    return waiting
