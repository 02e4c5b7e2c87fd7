"""Workers, each behind a proxy of its own, and the things that can be done to them."""

import itertools
import math
import os
import re
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Timer
from typing import Any

from harness import wait_until
from harness.proxy import Proxy
from harness.worker import Process
from tests.faults.ledger import Fault

#: Starts the worker of this name, with its broker on this port.
Starter = Callable[[str, int | None], Process]


@dataclass
class Usage:
    memory_kib: int
    descriptors: int


@dataclass
class Worker:
    name: str
    process: Process
    proxy: Proxy | None
    recovery: Timer | None = None

    def recover(self) -> None:
        if self.recovery:
            self.recovery.join()

    def handles_signals(self) -> bool:
        return bool(int(self._status("SigCgt"), 16) >> (signal.SIGTERM - 1) & 1)

    def usage(self) -> Usage:
        """Only its own memory counts: pages of the binary come and go with the code that runs."""
        return Usage(int(self._status("RssAnon")), len(os.listdir(f"/proc/{self.process.pid}/fd")))

    def _status(self, field: str) -> str:
        return str(re.findall(rf"{field}:\s+(\w+)", Path(f"/proc/{self.process.pid}/status").read_text())[0])


class Fleet:
    def __init__(self, start: Starter, size: int, server: Any, proxied: bool) -> None:
        self.faults: list[Fault] = []
        self._start = start
        self._server = server
        self._names = (f"w{number}" for number in itertools.count())
        self.workers = [self._hire(Proxy(server.port) if proxied else None) for _ in range(size)]

    def kill(self, worker: Worker) -> None:
        fault = self._begin("kill", worker)
        worker.process.kill()
        self._replace(worker, fault)

    def terminate(self, worker: Worker) -> None:
        fault = self._begin("terminate", worker)
        wait_until(worker.handles_signals, f"{worker.name} to start")
        code = worker.process.stop(120)
        # It exits 1 if the broker did not take its last settlements, which only another fault can cause.
        recent = [other for other in self.faults[:-1] if other.ended > fault.began - 10]
        hindered = any(other.worker in (None, worker.name) for other in recent)
        assert code == 0 or (code == 1 and hindered), f"{worker.name} exited {code} on SIGTERM"
        self._replace(worker, fault)

    def freeze(self, worker: Worker, seconds: float) -> None:
        # Without a server the workers share a file, and a frozen one may hold its lock.
        fault = self._begin("freeze", worker if self._server else None)
        worker.process.signal(signal.SIGSTOP)
        self._end_later(worker, fault, seconds, lambda: worker.process.signal(signal.SIGCONT))

    def disconnect(self, kind: str, worker: Worker, seconds: float) -> None:
        """`kind` is "stall" or "cut"."""
        assert worker.proxy
        fault = self._begin(kind, worker)
        getattr(worker.proxy, kind)()
        self._end_later(worker, fault, seconds, worker.proxy.resume)

    def restart_broker(self, crash: bool) -> None:
        fault = self._begin("broker-crash" if crash else "broker-restart", None)
        if crash:
            self._server.kill()
        self._server.restart()
        fault.ended = time.time()

    def check_alive(self) -> None:
        for worker in self.workers:
            assert worker.process.running, f"{worker.name} ended by itself: {worker.process.stderr[-1000:]}"

    def close(self) -> None:
        for worker in self.workers:
            worker.recover()
            if worker.proxy:
                worker.proxy.close()

    def _hire(self, proxy: Proxy | None) -> Worker:
        name = next(self._names)
        return Worker(name, self._start(name, proxy.port if proxy else None), proxy)

    def _replace(self, worker: Worker, fault: Fault) -> None:
        fault.ended = time.time()
        self.workers[self.workers.index(worker)] = self._hire(worker.proxy)

    def _begin(self, kind: str, worker: Worker | None) -> Fault:
        self.faults.append(Fault(kind, worker.name if worker else None, time.time(), math.inf))
        return self.faults[-1]

    def _end_later(self, worker: Worker, fault: Fault, seconds: float, undo: Callable[[], None]) -> None:
        def end() -> None:
            undo()
            fault.ended = time.time()

        worker.recovery = Timer(seconds, end)
        worker.recovery.start()
