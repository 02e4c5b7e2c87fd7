import pytest

from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue


@pytest.fixture
def client(procx: Procx, queue: Queue) -> Client:
    return Client(procx, queue)
