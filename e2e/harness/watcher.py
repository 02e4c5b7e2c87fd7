"""A running `procx watch`, and KEDA's part in talking to it."""

import json
import threading
import time
from typing import Any, Self
from urllib.request import urlopen

import grpc

from harness import free_port, wait_until
from harness.network import HOST
from harness.worker import Environment, Procx

messages, services = grpc.protos_and_services("harness/external_scaler.proto")


class Pushes:
    """An open StreamIsActive call: what it pushed and when, and how it `ended`."""

    def __init__(self, call: Any) -> None:
        self.values: list[bool] = []
        self.times: list[float] = []
        self.ended: grpc.StatusCode | None = None
        self._call = call
        call.initial_metadata()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        try:
            for answer in self._call:
                self.times.append(time.monotonic())
                self.values.append(answer.result)
            self.ended = grpc.StatusCode.OK
        except grpc.RpcError as error:
            self.ended = error.code()


class Scaler:
    """Calls the watcher at `address` as KEDA does."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._stub = services.ExternalScalerStub(self.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def _object(self, **metadata: str) -> Any:
        metadata["scalerAddress"] = self.address
        return messages.ScaledObjectRef(name="jobs", namespace="default", scalerMetadata=metadata)

    def target(self, **metadata: str) -> int:
        (spec,) = self._stub.GetMetricSpec(self._object(**metadata), timeout=60).metricSpecs
        assert spec.metricName == "demand" and spec.targetSize == spec.targetSizeFloat
        return int(spec.targetSize)

    def demand(self) -> int:
        request = messages.GetMetricsRequest(scaledObjectRef=self._object(), metricName="demand")
        (value,) = self._stub.GetMetrics(request, timeout=60).metricValues
        assert value.metricName == "demand" and value.metricValue == value.metricValueFloat
        return int(value.metricValue)

    def is_active(self) -> bool:
        return bool(self._stub.IsActive(self._object(), timeout=60).result)

    def pushes(self) -> Pushes:
        return Pushes(self._stub.StreamIsActive(self._object()))

    def wait_for_demand(self, jobs: int) -> None:
        wait_until(lambda: self.demand() == jobs, f"a demand of {jobs}", ignoring=grpc.RpcError)


class Watcher(Scaler):
    def __init__(self, procx: Procx, *flags: object, env: Environment | None = None) -> None:
        super().__init__(f"{HOST}:{free_port()}")
        self.metrics_address = f"{HOST}:{free_port()}"
        ports = ["-watch-addr", self.address, "-metrics-addr", self.metrics_address]
        self.process = procx.start("watch", *ports, *flags, env=env)
        wait_until(lambda: self.get("readyz"), "the watcher to be ready", ignoring=OSError)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.process.kill()

    def get(self, path: str) -> str:
        with urlopen(f"http://{self.metrics_address}/{path}", timeout=60) as response:
            return str(response.read().decode())

    def status(self) -> Any:
        return json.loads(self.get("status"))

    def metrics(self) -> dict[str, float]:
        samples = (line.rsplit(" ", 1) for line in self.get("metrics").splitlines() if line[0] != "#")
        return {name.removesuffix("{}"): float(value) for name, value in samples}
