"""Tests that take away what the others share: the operator, or KEDA's definition."""

import shutil
from pathlib import Path

import pytest

from harness.cluster.client import Cluster, Namespace
from tests.cluster.broker import Broker
from tests.cluster.installation import (
    CHART,
    KEDA_DEFINITION,
    Operator,
    define_scaled_objects,
    documented,
    image_values,
)
from tests.cluster.keda import CRON, report_ready, scaled_object
from tests.cluster.resources import NO_NODE, idle

pytestmark = pytest.mark.xdist_group("cluster-installation")


def test_an_upgrade_an_uninstall_and_a_release_for_one_namespace(
    broker: Broker,
    alone: None,
    operator: Operator,
    cluster: Cluster,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    namespace, procx = broker.namespace, broker.procx()
    upgrade, uninstall = documented("operator.md", "helm")
    monkeypatch.chdir(tmp_path)
    newer = shutil.copytree(CHART, tmp_path / "charts/procx")
    Path("values.yaml").write_text(
        operator.namespace.helm("get", "values", operator.release, "--output=yaml")
    )
    definition = newer / "files/procx.yaml"
    definition.write_text(definition.read_text().replace("Where jobs come from.", "As of the next release."))
    cluster.helm(*upgrade)
    assert "As of the next release." in cluster.kubectl("get", "crd/procxes.procx.dev", "--output=json")
    procx.wait_for("Running")
    before = procx.identities()

    cluster.helm(*uninstall)
    operator.wait_until_gone()
    broker.push("job")
    broker.wait_for("finished", "job")
    assert namespace.get("procx", "jobs") is not None

    narrow = Operator(namespace, "procx-narrow")
    values = {"watchNamespace": namespace.name, "replicas": 1, "crds": {"install": False}}
    with cluster.namespace() as elsewhere:
        unwatched = idle(elsewhere)
        narrow.install(image_values(cluster) | values | {"rbac": {"aggregate": False}})
        idle(namespace, "new").wait_for("ScaledToZero")
        assert procx.identities() == before
        assert (unwatched.status, unwatched.children("deployments")) == ({}, [])
        assert not cluster.items("clusterroles,clusterrolebindings", "app.kubernetes.io/name=procx-operator")
        assert "forbidden" not in narrow.report()
        narrow.uninstall()

        Operator.shared(cluster)
        unwatched.wait_for("ScaledToZero")
    assert "As of the next release." not in cluster.kubectl("get", "crd/procxes.procx.dev", "--output=json")


def test_without_keda_it_runs_at_its_minimum_until_keda_comes(
    without_keda: None, alone: None, namespace: Namespace
) -> None:
    cluster = namespace.cluster
    cluster.kubectl("delete", f"--filename={KEDA_DEFINITION}")
    made = {}
    for least in (0, 2):
        scaling = {"minReplicas": least, "maxReplicas": 5, "triggers": [CRON]}
        made[max(least, 1)] = idle(
            namespace, f"min{least}", replicas=None, scaling=scaling, podTemplate=NO_NODE
        )
    for replicas, procx in made.items():
        assert procx.wait_for("KedaNotInstalled", "Autoscaling", f"stay at {replicas}")["status"] == "False"
        assert procx.replicas == replicas

    define_scaled_objects(cluster)
    for replicas, procx in made.items():
        assert scaled_object(procx)["spec"]["triggers"] == [CRON]
        report_ready(procx, status="True")
        procx.wait_for("Scaling", "Autoscaling")
        assert procx.replicas == replicas
