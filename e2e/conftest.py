"""Fixtures for every test. A server starts when a test first asks for it."""

import os
import shutil
import signal
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from harness.certificates import Certificates
from harness.cluster import Cluster, Namespace, lifecycle
from harness.servers.aws import Aws
from harness.servers.mongodb import Mongodb
from harness.servers.mysql import Mysql
from harness.servers.nats import Nats
from harness.servers.postgres import PgBouncer, Postgres
from harness.servers.pubsub import Pubsub
from harness.servers.rabbitmq import Rabbitmq
from harness.servers.redis import Redis
from harness.standins.cassandra import Cassandra, cassandra
from harness.standins.centauri import Centauri
from harness.worker import OFFLINE_CLOUD, Procx

SLOW_TO_START = ["cluster", "rabbitmq", "mysql", "mongodb", "pubsub"]


def pytest_configure() -> None:
    os.environ.update(OFFLINE_CLOUD)
    # Tear fixtures down on SIGTERM as on Ctrl-C, so that no server is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """Keeps the tests of a slow server in one process, so that it starts once."""
    for item in items:
        used = {name.removesuffix("_server") for name in item.fixturenames}
        slow = [name for name in SLOW_TO_START if name in used]
        if slow and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(slow[0]))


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


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server: Postgres) -> Iterator[PgBouncer]:
    with PgBouncer(postgres_server) as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server() -> Iterator[Mysql]:
    with Mysql() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb_server() -> Iterator[Mongodb]:
    with Mongodb() as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq_server(certificates: Certificates) -> Iterator[Rabbitmq]:
    with Rabbitmq(tls=certificates) as server:
        yield server


@pytest.fixture(scope="session")
def nats_server() -> Iterator[Nats]:
    with Nats() as server:
        yield server


@pytest.fixture(scope="session")
def aws_server() -> Iterator[Aws]:
    with Aws() as server:
        yield server


@pytest.fixture(scope="session")
def pubsub_server() -> Iterator[Pubsub]:
    with Pubsub() as server:
        yield server


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    with lifecycle.running() as running:
        yield running


@pytest.fixture
def namespace(cluster: Cluster) -> Iterator[Namespace]:
    with cluster.namespace() as own:
        yield own


@pytest.fixture(scope="session")
def cassandra_server() -> Iterator[Cassandra]:
    with cassandra() as server:
        yield server


@pytest.fixture(scope="session")
def centauri_server() -> Iterator[Centauri]:
    with Centauri(token="centauri-secret") as server:
        yield server
