"""Google's Pub/Sub emulator."""

import json
import shutil
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from harness import skip_or_fail
from harness.servers.base import Server

JAR = "platform/pubsub-emulator/lib/*-all.jar"


def _emulator() -> Path:
    if not shutil.which("java"):
        skip_or_fail("the Pub/Sub emulator needs java on PATH")
    if gcloud := shutil.which("gcloud"):
        for jar in Path(gcloud).resolve().parents[1].glob(JAR):
            return jar
    skip_or_fail("the Pub/Sub emulator is missing: run `gcloud components install pubsub-emulator`")


class Pubsub(Server):
    """Holds its data in memory, so a restart empties it. PUBSUB_EMULATOR_HOST is its `address`."""

    project = "procx-test"

    def command(self) -> list[object]:
        quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        return ["java", *quick_start, "-jar", _emulator(), f"--host={self.host}", f"--port={self.port}"]

    def is_ready(self) -> bool:
        self.request("GET", "topics")
        return True

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Calls the REST interface under the project, as in `request("PUT", "topics/a")`."""
        request = Request(
            f"http://{self.address}/v1/projects/{self.project}/{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
            method=method,
        )
        with urlopen(request, timeout=60) as response:
            return json.load(response)
