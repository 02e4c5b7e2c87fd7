"""Runs the built `procx` as a user would."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness import REPOSITORY, wait_until

# Cloud SDKs that find no credentials ask a metadata address, which no test may do.
OFFLINE_CLOUD = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-access-key",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "GCE_METADATA_HOST": "127.0.0.1:1",
    "PUBSUB_EMULATOR_HOST": "127.0.0.1:1",
}

Environment = Mapping[str, object]


@cache
def binary(name: str = "procx") -> Path:
    """The binary in E2E_BIN_DIR, or else this checkout's debug build."""
    if folder := os.environ.get("E2E_BIN_DIR"):
        return Path(folder, name).resolve()
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / host / "debug" / name


class Process:
    """A program in the background, in a session of its own, with its output going to files."""

    def __init__(
        self, command: list[str], env: dict[str, str], cwd: Path, logs: Path, stdin: int = subprocess.DEVNULL
    ) -> None:
        self.command = command
        self._stdout = logs.with_suffix(".stdout")
        self._stderr = logs.with_suffix(".stderr")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.popen = subprocess.Popen(
                command, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
            )
        self.pid = self.popen.pid

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        """The exit code, or minus the signal that ended it."""
        return self.popen.wait(timeout)

    def stop(self, timeout: float = 60) -> int:
        """Sends SIGTERM and returns the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self) -> None:
        """Sends SIGKILL to the process alone, as a crash would: its jobs go on."""
        self.popen.kill()
        self.popen.wait()

    def wait_for_log(self, text: str, timeout: float = 60) -> None:
        wait_until(lambda: text in self.stderr, f"{text!r} on stderr", timeout)


class Procx:
    """Runs procx in `folder` with a clean environment. Arguments and values go through `str`."""

    def __init__(self, folder: Path, logs: Path) -> None:
        self.folder = folder
        self.path = binary()
        #: The start of a command that runs procx, such as a profiler's.
        self.wrapper: list[str] = []
        self._logs = logs
        self._started: list[Process] = []

    def environment(self, env: Environment | None = None) -> dict[str, str]:
        """The clean environment with `env` laid over it. A value of None removes a variable."""
        merged = {"PATH": os.environ["PATH"], "HOME": self.folder, **OFFLINE_CLOUD, **(env or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def run(
        self,
        *args: object,
        input: bytes | str = b"",
        env: Environment | None = None,
        check: bool = True,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs procx to its end. Unless `check` is off, it must exit 0."""
        __tracebackhide__ = True
        process = self.start(*args, env=env, stdin=subprocess.PIPE)
        process.popen.communicate(input.encode() if isinstance(input, str) else input, timeout)
        code = process.wait()
        assert not check or code == 0, f"procx exited {code}: {process.stderr[-2000:]}"
        return subprocess.CompletedProcess(
            process.command, code, process._stdout.read_bytes(), process._stderr.read_bytes()
        )

    def start(
        self, *args: object, env: Environment | None = None, stdin: int = subprocess.DEVNULL
    ) -> Process:
        """Starts procx in the background. It is killed when the test ends."""
        return self.spawn(*self.wrapper, self.path, *args, env=env, stdin=stdin)

    def spawn(
        self, *command: object, env: Environment | None = None, stdin: int = subprocess.DEVNULL
    ) -> Process:
        """Like `start`, for any program: a shell, a wrapper around procx, an application."""
        logs = self._logs / os.urandom(8).hex()
        process = Process([str(word) for word in command], self.environment(env), self.folder, logs, stdin)
        self._started.append(process)
        return process

    def report(self) -> str:
        """The end of what the last processes wrote, for a failed test."""
        return "\n".join(
            f"$ {' '.join(process.command)[:600]}\n[pid {process.pid}, exit {process.popen.poll()}]\n"
            f"{process.stdout[-1000:]}{process.stderr[-3000:]}"
            for process in self._started[-8:]
        )

    def close(self) -> None:
        """Kills the processes and whatever they started, jobs in their own process groups included."""
        for process in self._started:
            process.kill()
        sessions = {process.pid for process in self._started}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                # Process ids are reused, so the session alone does not prove that it is ours.
                pid = int(entry.name)
                if os.getsid(pid) in sessions and (entry / "cwd").readlink().is_relative_to(self.folder):
                    os.kill(pid, signal.SIGKILL)
