"""The harness itself: a fault test proves nothing if its server forgets its data."""

from harness.certificates import Certificates
from harness.servers.redis import Redis


def test_redis_keeps_its_data_through_a_kill(certificates: Certificates) -> None:
    with Redis(password='p "w', tls=certificates, require_client_cert=True) as server:
        server.client().set("key", "value")
        server.kill()
        server.start()
        assert server.client().get("key") == b"value"
