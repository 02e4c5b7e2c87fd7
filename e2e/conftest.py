"""Fixtures for every test. A server starts when a test first asks for it."""

import os
import shutil
import signal
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from harness.certificates import Certificates
from harness.servers.redis import Redis
from harness.worker import OFFLINE_CLOUD, Procx


def pytest_configure() -> None:
    os.environ.update(OFFLINE_CLOUD)
    # Tear fixtures down on SIGTERM as on Ctrl-C, so that no server is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Adds to a failure what each of the test's fixtures has to `report`."""
    report = yield
    if report.failed and report.when == "call":
        for name, fixture in getattr(item, "funcargs", {}).items():
            if hasattr(type(fixture), "report"):
                report.sections.append((name, fixture.report()))
    return report


@pytest.fixture
def procx(tmp_path: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Procx]:
    """The built worker, run in the test's `tmp_path`."""
    logs = tmp_path_factory.mktemp("logs")
    runner = Procx(tmp_path, logs)
    yield runner
    runner.close()
    shutil.rmtree(logs)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory: pytest.TempPathFactory) -> Certificates:
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def redis_server() -> Iterator[Redis]:
    with Redis() as server:
        yield server
