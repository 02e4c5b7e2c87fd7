"""The life cycle that all test servers share."""

import os
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from harness import free_port, wait_until
from harness.network import HOST, is_listening


class Server(ABC):
    """A server that keeps its port and its data across restarts.

    `with Server(...) as server` starts it, and at the end kills it and removes its data.
    """

    host = HOST
    stop_signal = signal.SIGTERM

    def __init__(self) -> None:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"procx-{type(self).__name__.lower()}-"))
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def command(self) -> Sequence[object]:
        """Prepares the data folder if it is new, and returns what to run."""

    def environment(self) -> dict[str, str]:
        return {}

    def is_ready(self) -> bool:
        """Whether clients are served. An exception means "not yet"."""
        return is_listening(self.port)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def log(self) -> str:
        return (self.folder / "server.log").read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> Self:
        """Starts the server unless it runs, and waits until it serves."""
        if self.running:
            return self
        with (self.folder / "server.log").open("ab") as log:
            self._process = subprocess.Popen(
                [str(word) for word in self.command()],
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder), **self.environment()},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        name = type(self).__name__
        try:
            wait_until(lambda: not self.running or self.is_ready(), name, timeout=240, ignoring=Exception)
            assert self.running, f"{name} exited"
        except BaseException as error:
            error.add_note(self.log[-4000:])
            self.kill()
            raise
        return self

    def signal(self, number: int) -> None:
        """Signals the server's process group, for example to freeze it with SIGSTOP."""
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def stop(self) -> None:
        """Shuts the server down cleanly."""
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait(120)
            self.kill()

    def kill(self) -> None:
        if self._process:
            self.signal(signal.SIGKILL)
            self._process.wait()
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()
