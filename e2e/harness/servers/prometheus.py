"""Prometheus."""

import json
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen

from harness import tools
from harness.servers.base import Server


class Prometheus(Server):
    """Scrapes these loopback ports every second, and adds `labels` to what it finds."""

    def __init__(self, *ports: int, **labels: str) -> None:
        super().__init__()
        targets = {"targets": [f"{self.host}:{port}" for port in ports], "labels": labels}
        scrape = {"job_name": "procx", "scrape_interval": "1s", "static_configs": [targets]}
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))

    def command(self) -> list[object]:
        return [tools.conda("prometheus") / "prometheus", f"--web.listen-address={self.address}"]

    def is_ready(self) -> bool:
        return bool(self.query("1"))

    def query(self, expression: str) -> list[Any]:
        with urlopen(f"http://{self.address}/api/v1/query?{urlencode({'query': expression})}") as response:
            return list(json.load(response)["data"]["result"])
