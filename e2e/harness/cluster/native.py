"""A Kubernetes node without Docker, seen from outside.

The node lives in namespaces of its own with no route out. Its only door is the API server, through
a loopback port. `native_init` is its first process; when that ends, the kernel ends the rest.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from harness import REPOSITORY, free_port, tools, wait_until
from harness.cluster import native_config
from harness.cluster.image import Image, build
from harness.cluster.provider import NAME, STATE, Provider
from harness.network import HOST

CGROUPS = Path("/sys/fs/cgroup")


class Native(Provider):
    @staticmethod
    def obstacle() -> str | None:
        if os.geteuid() != 0 or not (CGROUPS / "memory/tasks").exists():
            return "the native node needs root and cgroup v1"
        if not shutil.which("apt-get"):
            return "the native node needs apt-get to download containerd"
        if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
            return "the native node needs the right to create namespaces"
        return None

    def is_up(self) -> bool:
        return self._first_process() is not None and (STATE / "ready").exists()

    def up(self) -> None:
        self.down()
        port = free_port()
        native_config.write(port)
        groups = " ".join(str(group / "cgroup.procs") for group in _create_cgroups())
        enter_cgroups = f'for group in {groups}; do echo 0 > "$group"; done; exec unshare --cgroup "$@"'
        namespaces = ["--net", "--mount", "--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"]
        with socket.create_server((HOST, port)) as door, (STATE / "log/init").open("w") as log:
            init = [sys.executable, "-m", "harness.cluster.native_init", str(door.fileno()), str(STATE)]
            node = subprocess.Popen(
                ["unshare", *namespaces, "sh", "-ec", enter_cgroups, "sh", *init],
                env=_environment(),
                cwd=REPOSITORY / "e2e",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[door.fileno()],
                start_new_session=True,
            )
        (STATE / "pid").write_text(str(node.pid))
        wait_until(lambda: node.poll() is not None or self.is_up(), f"the node (see {STATE}/log)", 600)
        assert self.is_up(), f"the node failed (see {STATE}/log):\n{(STATE / 'log/init').read_text()}"
        self.image("pause")

    def down(self) -> None:
        if pid := self._first_process():
            os.kill(pid, signal.SIGKILL)
        if (STATE / "cgroups").exists():
            wait_until(_remove_cgroups, "the node's processes to end", ignoring=OSError)
        shutil.rmtree(STATE, ignore_errors=True)

    def image(self, name: str) -> str:
        return self.load(build(name))

    def load(self, built: Image) -> str:
        """Imports the image unless this version of it is there, and drops the one that it replaces."""
        record = STATE / "images" / built.name.replace("/", "_")
        with tools.locked(f"images-{NAME}"):
            old_id, _, version = record.read_text().partition(" ") if record.exists() else ("", "", None)
            if version != built.version:
                with tempfile.TemporaryDirectory(dir=STATE) as folder:
                    new_id = built.save(Path(folder, "image.tar"))
                    self._ctr("import", f"{folder}/image.tar")
                if old_id not in ("", new_id):
                    self._ctr("remove", old_id)
                record.write_text(f"{new_id} {built.version}")
        return built.name

    def _ctr(self, *args: str) -> None:
        inside = ["nsenter", f"--target={self._first_process()}", "--mount", "--pid"]
        command = [*inside, "ctr", "--namespace=k8s.io", "images", *args]
        subprocess.run(command, env=_environment(), check=True, stdout=subprocess.DEVNULL)

    def _first_process(self) -> int | None:
        with suppress(OSError, ValueError):
            parent = int((STATE / "pid").read_text())
            # The id may have gone to another process since.
            if bytes(STATE) in Path(f"/proc/{parent}/cmdline").read_bytes().split(b"\0"):
                return int(Path(f"/proc/{parent}/task/{parent}/children").read_text())
        return None


def _environment() -> dict[str, str]:
    runtime = native_config.runtime()
    programs = [STATE / "bin", runtime / "usr/bin", runtime / "usr/sbin", runtime / "bin"]
    programs += [tools.conda("kubernetes-node"), tools.conda("kubernetes-clients")]
    return {
        "PATH": ":".join(map(str, [*programs, "/usr/sbin:/usr/bin:/sbin:/bin"])),
        "LD_LIBRARY_PATH": tools.library_path(runtime),
        "XTABLES_LIBDIR": str(next(runtime.glob("usr/lib/*/xtables"))),
        "HOME": str(STATE),
        "E2E_CACHE": str(tools.CACHE),
        "E2E_CLUSTER_NAME": NAME,
    }


def _create_cgroups() -> list[Path]:
    """One under each of this process's own, so that whatever limits the tests limits the node too."""
    groups = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers:
            groups.append(CGROUPS / controllers.removeprefix("name=") / path.lstrip("/") / f"node-{NAME}")
    (STATE / "cgroups").write_text("\n".join(map(str, groups)))
    for group in groups:
        group.mkdir(exist_ok=True)
        # A new cpuset holds no processor and no memory, and so admits no process.
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if (group / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())
    return groups


def _remove_cgroups() -> bool:
    for group in (STATE / "cgroups").read_text().splitlines():
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)
    return True
