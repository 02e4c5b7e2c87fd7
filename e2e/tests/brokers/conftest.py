from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.servers.nats import Nats
from harness.servers.rabbitmq import Rabbitmq
from tests.conformance.queues.nats import NatsQueue
from tests.conformance.queues.rabbitmq import Classic


@pytest.fixture
def rabbit(rabbitmq_server: Rabbitmq, tmp_path: Path) -> Iterator[Classic]:
    queue = Classic(rabbitmq_server, tmp_path)
    yield queue
    queue.close()


@pytest.fixture
def stream(nats_server: Nats, tmp_path: Path) -> Iterator[NatsQueue]:
    queue = NatsQueue(nats_server, tmp_path)
    yield queue
    queue.close()
