"""The harness itself: a fault test proves nothing if its faults do not happen."""

import pytest
import redis

from harness.proxy import Proxy
from harness.servers.redis import Redis


def test_the_proxy_stalls_cuts_and_counts(redis_server: Redis) -> None:
    with Proxy(redis_server.port) as proxy:
        client = redis_server.client(port=proxy.port, retry=None)
        client.ping()
        before = proxy.requests
        client.ping()
        client.ping()
        assert proxy.requests == before + 2

        proxy.stall()
        with pytest.raises(redis.TimeoutError):
            redis_server.client(port=proxy.port, retry=None, socket_timeout=0.2).ping()
        proxy.cut()
        with pytest.raises(redis.ConnectionError):
            client.ping()
        proxy.resume()
        assert client.ping()
