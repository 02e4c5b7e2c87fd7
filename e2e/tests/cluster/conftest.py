"""Every test here shares one operator, installed from the chart, and has a namespace of its own."""

import pytest

from harness.cluster.client import Cluster, Namespace
from tests.cluster.broker import Broker
from tests.cluster.installation import Operator


@pytest.fixture(scope="session")
def operator(cluster: Cluster) -> Operator:
    return Operator.shared(cluster)


@pytest.fixture
def broker(operator: Operator, namespace: Namespace) -> Broker:
    return Broker(namespace)
