"""Every test here shares one operator, installed from the chart, and has a namespace of its own."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pytest

from harness import tools
from harness.cluster.client import Cluster, Namespace
from harness.cluster.provider import NAME
from tests.cluster.broker import Broker
from tests.cluster.installation import Operator, define_scaled_objects


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """Pods start slowly on a busy machine, so each wait is bounded and a whole test only loosely."""
    for item in items:
        if "operator" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(900))


@contextmanager
def sharing_the_installation() -> Iterator[IO[str]]:
    tools.CACHE.mkdir(parents=True, exist_ok=True)
    with open(tools.CACHE / f"installation-{NAME}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lock


def install(cluster: Cluster) -> Operator:
    with tools.locked(f"keda-definition-{NAME}"):
        define_scaled_objects(cluster)
    return Operator.shared(cluster)


@pytest.fixture(scope="session")
def operator(cluster: Cluster) -> Operator:
    with sharing_the_installation():
        return install(cluster)


@pytest.fixture
def turn() -> Iterator[IO[str]]:
    with sharing_the_installation() as lock:
        yield lock


@pytest.fixture(autouse=True)
def take_a_turn(request: pytest.FixtureRequest) -> None:
    if "cluster" in request.fixturenames:
        request.getfixturevalue("turn")


@pytest.fixture
def alone(turn: IO[str], cluster: Cluster, operator: Operator) -> Iterator[None]:
    """No other test uses the cluster meanwhile, so this one may remove the operator or KEDA's definition."""
    fcntl.flock(turn, fcntl.LOCK_EX)
    yield
    install(cluster)


@pytest.fixture
def broker(operator: Operator, namespace: Namespace) -> Broker:
    return Broker(namespace)


@pytest.fixture
def without_keda(cluster: Cluster) -> None:
    if cluster.has_keda:
        pytest.skip("KEDA runs here, so the tests cannot play its part; test_keda.py covers this")
