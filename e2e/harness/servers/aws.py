"""ministack, a stand-in for SQS, S3, STS and DynamoDB."""

import sys
from pathlib import Path
from typing import Any

import boto3

from harness.servers.base import Server
from harness.worker import OFFLINE_CLOUD


class Aws(Server):
    """Holds its data in memory, so a restart empties it. `settings` are its variables."""

    region = OFFLINE_CLOUD["AWS_REGION"]

    def __init__(self, **settings: str) -> None:
        super().__init__()
        self.url = f"http://{self.address}"
        self._settings = settings

    def environment(self) -> dict[str, str]:
        return {
            **OFFLINE_CLOUD,
            "AWS_ENDPOINT_URL": self.url,
            "BIND_HOST": self.host,
            "GATEWAY_PORT": str(self.port),
            "SFTP_ENABLED": "0",
            "DOCKER_HOST": "unix:///nonexistent",
            "LOG_LEVEL": "WARNING",
            "TMPDIR": str(self.folder),
            **self._settings,
        }

    def command(self) -> list[object]:
        return [Path(sys.executable).with_name("ministack")]

    def client(self, service: str) -> Any:
        """A boto3 client, such as "sqs"."""
        return boto3.client(
            service,
            endpoint_url=self.url,
            region_name=self.region,
            aws_access_key_id=OFFLINE_CLOUD["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=OFFLINE_CLOUD["AWS_SECRET_ACCESS_KEY"],
        )
