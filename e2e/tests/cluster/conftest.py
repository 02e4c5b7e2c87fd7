"""Every test here shares one operator, installed from the chart, and has a namespace of its own."""

import pytest

from harness.cluster.client import Cluster, Namespace
from tests.cluster.installation import Operator
from tests.cluster.broker import Broker


@pytest.fixture(scope="session")
def operator(cluster: Cluster) -> Operator:
    return Operator.shared(cluster)


@pytest.fixture
def broker(operator: Operator, namespace: Namespace) -> Broker:
    return Broker(namespace)
