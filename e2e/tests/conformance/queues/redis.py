"""Redis lists and streams. Pub/Sub keeps no job for a worker to find, and has tests of its own."""

from pathlib import Path
from typing import Any

from tests.conformance.queue import Queue


class RedisQueue(Queue):
    fixture = "redis_server"

    def __init__(self, server: Any, folder: Path) -> None:
        super().__init__(server, folder)
        self.redis = server.client()

    def flags(self, port: int | None = None) -> list[object]:
        server = ["-redis-host", self.server.host, "-redis-port", port or self.server.port]
        return ["-driver", self.name, *server, "-redis-key", self.key]

    def wrong_credentials(self) -> list[object]:
        return ["-redis-user", "nobody", "-redis-password", "not-the-password"]

    def close(self) -> None:
        for key in self.redis.keys(f"*{self.key}*"):
            self.redis.delete(key)
        self.redis.close()


class RedisList(RedisQueue):
    name = "redis-list"

    def put(self, *payloads: bytes | str) -> None:
        self.redis.rpush(self.key, *payloads)

    def remaining(self) -> int:
        both = self.redis.pipeline().llen(self.key).hlen(f"{{{self.key}}}:procx:1:jobs")
        return int(sum(both.execute()))


class RedisStream(RedisQueue):
    name = "redis-stream"

    def put(self, *payloads: bytes | str) -> None:
        pipeline = self.redis.pipeline()
        for payload in payloads:
            pipeline.xadd(self.key, {"payload": payload, "procx": "{}"})
        pipeline.execute()

    def remaining(self) -> int:
        groups = self.redis.xinfo_groups(self.key) if self.redis.exists(self.key) else []
        if not groups:
            return int(self.redis.xlen(self.key))
        held = self.redis.hlen(f"{{{self.key}}}:procx:procx:1:jobs")
        return int(groups[0]["lag"] + max(held, groups[0]["pending"]))
