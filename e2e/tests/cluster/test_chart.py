"""What the chart renders, and the health check for Argo CD."""

import json
import re
import subprocess
from typing import Any

import pytest
import yaml

from harness import REPOSITORY, tools
from harness.cluster.client import Namespace
from harness.servers.redis import Redis
from tests.cluster.installation import CHART, Operator
from tests.cluster.resources import NO_NODE, eventually, idle


def template(values: dict[str, Any], namespace: str = "procx-system") -> subprocess.CompletedProcess[str]:
    command = [str(tools.conda("kubernetes-clients") / "helm"), "template", "procx", str(CHART), "--values=-"]
    flags = [f"--namespace={namespace}", "--kube-version=1.34.0"]
    text = json.dumps({"crds": {"install": False}} | values)
    return subprocess.run([*command, *flags], input=text, capture_output=True, text=True)


def rendered(kind: str, values: dict[str, Any], namespace: str = "procx-system") -> list[Any]:
    result = template(values, namespace)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if each and each["kind"] == kind]


@pytest.mark.parametrize(
    ("values", "says"),
    [
        ({"replica": 3}, "replica"),
        ({"workerImage": {"repo": "procx"}}, "repo"),
        ({"networkPolicy": {"enable": True}}, "enable"),
        ({"pollInterval": 5}, "pollInterval"),
        ({"log": {"level": "verbose"}}, "level"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values: dict[str, Any], says: str) -> None:
    result = template(values)
    assert result.returncode != 0 and says in result.stderr


def test_every_value_is_documented_and_the_documented_values_render() -> None:
    page = (REPOSITORY / "docs/operator.md").read_text()
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert [name for name in values if f"`{name}" not in page] == []
    examples = re.findall(r"```yaml\n(# values.yaml\n.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        assert rendered("Deployment", yaml.safe_load(example))


def test_names_that_look_like_numbers_stay_text() -> None:
    policies = {"enabled": True, "kedaNamespace": "2", "monitoringNamespace": "3"}
    result = template(
        {"watchNamespace": "4", "networkPolicy": policies, "podMonitor": {"enabled": True}}, "1"
    )
    assert result.returncode == 0, result.stderr
    assert not re.findall(r"(?:namespace|name|matchNames): \[?\d\b", result.stdout)


def selects(selector: Any, labels: dict[str, str]) -> bool:
    rules = selector.get("matchExpressions", [])
    assert {rule["operator"] for rule in rules} <= {"Exists", "In"}
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        rule["key"] in labels and labels[rule["key"]] in rule.get("values", labels.values()) for rule in rules
    )


class Peer:
    """A pod, as a network policy sees it."""

    def __init__(self, namespace: str, deployment: Any = None) -> None:
        pod = deployment["spec"]["template"] if deployment else {"metadata": {"labels": {}}, "spec": {}}
        self.namespace, self.labels = namespace, pod["metadata"]["labels"]
        self.ports = [port["name"] for each in pod["spec"].get("containers", []) for port in each["ports"]]

    def is_named_by(self, peer: Any, home: str) -> bool:
        here = {"matchLabels": {"kubernetes.io/metadata.name": home}}
        in_namespace = selects(
            peer.get("namespaceSelector", here), {"kubernetes.io/metadata.name": self.namespace}
        )
        return in_namespace and selects(peer.get("podSelector", {}), self.labels)

    def admits(self, policies: list[Any], direction: str, other: "Peer", port: str) -> bool:
        return any(
            {"port": port, "protocol": "TCP"} in rule["ports"]
            and any(other.is_named_by(peer, self.namespace) for peer in rule.get("from") or rule["to"])
            for policy in policies
            if self.is_named_by(policy["spec"], policy["metadata"]["namespace"])
            for rule in policy["spec"].get(direction, [])
        )


def test_policies_and_monitors_fit_the_real_pods(operator: Operator, namespace: Namespace) -> None:
    """The policies are read here as under default-deny. No network plugin enforces them in this test."""
    procx = idle(namespace, watcher={"enabled": True, "podTemplate": NO_NODE})
    eventually(lambda: procx.children("deployments", "watcher"), "the watcher")
    peers = {
        role: Peer(namespace.name, procx.children("deployments", role)[0]) for role in ("worker", "watcher")
    }
    peers["operator"] = Peer(operator.namespace.name, operator.namespace.get("deployment", operator.name))
    ours = dict(peers)
    peers |= {"keda": Peer("keda"), "prometheus": Peer("monitoring"), "neighbour": Peer(namespace.name)}

    values = {"enabled": True, "namespaces": [namespace.name], "monitoringNamespace": "monitoring"}
    text = yaml.safe_dump_all(rendered("NetworkPolicy", {"networkPolicy": values}))
    accepted = namespace.cluster.kubectl("apply", "--dry-run=server", "--output=json", "-f-", input=text)
    policies = json.loads(accepted)["items"]
    assert {
        f"{caller} > {name}:{port}"
        for caller, source in peers.items()
        for name, target in ours.items()
        for port in target.ports
        if source is not target
        and target.admits(policies, "ingress", source, port)
        and (caller not in ours or source.admits(policies, "egress", target, port))
    } == {
        "keda > watcher:scaler",
        "operator > watcher:procx",
        "operator > worker:procx",
        "watcher > worker:procx",
        "prometheus > operator:metrics",
        "prometheus > watcher:procx",
        "prometheus > worker:procx",
    }

    monitors = [monitor["spec"] for monitor in rendered("PodMonitor", {"podMonitor": {"enabled": True}})]
    for peer in ours.values():
        [monitor] = [each for each in monitors if selects(each["selector"], peer.labels)]
        assert monitor["podMetricsEndpoints"][0]["port"] in peer.ports


@pytest.mark.parametrize(
    ("reason", "status", "generation", "health"),
    [
        ("ScaledToZero", "True", 2, "Healthy"),
        ("Running", "True", 1, "Progressing"),
        ("Progressing", "False", 2, "Progressing"),
        ("Suspended", "True", 2, "Suspended"),
        ("SecretMissing", "False", 2, "Degraded"),
        (None, None, None, "Progressing"),
    ],
)
def test_the_health_check(
    redis_server: Redis, reason: str, status: str, generation: int, health: str
) -> None:
    """Redis lends its Lua, which is version 5.1 like Argo CD's."""
    [check] = set(yaml.safe_load((REPOSITORY / "deploy/argocd-health.yaml").read_text())["data"].values())
    ready = {"type": "Ready", "reason": reason, "status": status, "observedGeneration": generation}
    resource = {"metadata": {"generation": 2}} | ({"status": {"conditions": [ready]}} if reason else {})
    script = f"local obj = cjson.decode(ARGV[1]) return (function() {check} end)().status"
    assert redis_server.client().eval(script, 0, json.dumps(resource)).decode() == health
