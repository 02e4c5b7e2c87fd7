import pytest

from harness.servers.redis import Redis
from harness.worker import Procx
from tests.handlers.jobs import Jobs


@pytest.fixture
def jobs(procx: Procx, redis_server: Redis) -> Jobs:
    return Jobs(procx, redis_server)
