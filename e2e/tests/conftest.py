"""Fixtures for tests of the worker."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.conformance.queue import Queue, kinds
from tests.ledger import Ledger


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Runs a test that takes `queue` on every kind of queue that has what `@needs` asks for."""
    if "queue" not in metafunc.fixturenames:
        return
    conditions = [mark.kwargs["condition"] for mark in metafunc.definition.iter_markers("needs")]
    able = [kind for kind in kinds() if all(condition(kind) for condition in conditions)]
    # Tests of a server that is slow to start stay in one process.
    slow = {"rabbitmq_server", "mysql_server", "mongodb_server", "pubsub_server"}
    parameters = [
        pytest.param(
            kind,
            id=kind.name,
            marks=[pytest.mark.xdist_group(kind.fixture.removesuffix("_server"))] * (kind.fixture in slow),
        )
        for kind in able
    ]
    metafunc.parametrize("queue", parameters, indirect=True)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "needs(condition): the kinds of queue that a test is for")


@pytest.fixture
def queue(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Queue]:
    kind: type[Queue] = request.param
    made = kind(request.getfixturevalue(kind.fixture) if kind.fixture else None, tmp_path)
    yield made
    made.close()


@pytest.fixture
def ledger(tmp_path: Path) -> Ledger:
    return Ledger(tmp_path)
