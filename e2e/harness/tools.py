"""Installs the programs that the tests run into a cache folder shared by all checkouts.

Each is installed on first use. `python -m harness.tools NAME PROGRAM ARGS...` runs a program with
the environment of that name on PATH.
"""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.availability import skip_or_fail

CACHE = Path(os.environ.get("E2E_CACHE") or Path.home() / ".cache/procx")

CONDA = {
    "redis": ["redis-server 8.8.*"],
    "postgres": ["postgresql 18.*"],
    "mysql": ["mysql-server 9.6.*"],
    "mongodb": ["mongodb 8.3.*"],
    "rabbitmq": ["rabbitmq-server 4.2.*"],
    "kubernetes-clients": ["kubernetes-client 1.34.*", "kubernetes-helm 4.2.*"],
    "kubernetes-node": ["kubernetes-server 1.34.*", "kubernetes-node 1.34.*", "etcd 3.4.*", "coredns 1.8.*"],
    "prometheus": ["prometheus 2.34.*"],
    "nodejs": ["nodejs 22.*"],
    "linters": ["shellcheck 0.11.*", "actionlint 1.7.*", "biome 2.4.*"],
}


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Excludes every other process that uses the cache under the same name."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _cached(name: str, packages: list[str], install: Callable[[Path], None]) -> Path:
    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    folder = CACHE / "tools" / f"{name}-{digest}"
    complete = folder / ".complete"
    if not complete.exists():
        with locked(name):
            if not complete.exists():
                print(f"installing {', '.join(packages)}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                install(folder)
                complete.touch()
    return folder


def conda(name: str) -> Path:
    """The `bin` folder of the conda-forge environment that `CONDA` lists under `name`."""

    async def install(prefix: Path) -> None:
        import rattler

        records = await rattler.solve(
            ["conda-forge"],
            CONDA[name],
            gateway=rattler.Gateway(cache_dir=CACHE / "conda/index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=CACHE / "conda/packages", show_progress=False)

    return _cached(name, CONDA[name], lambda prefix: asyncio.run(install(prefix))) / "bin"


def debian(*packages: str) -> Path:
    """A folder holding these packages and those that they need and this machine lacks.

    They are unpacked rather than installed, which needs no root and starts no service.
    """
    if not shutil.which("apt-get"):
        skip_or_fail(f"{packages[0]} is not on PATH, and there is no apt-get to download it with")

    def install(root: Path) -> None:
        state = CACHE / "apt"
        (state / "lists/partial").mkdir(parents=True, exist_ok=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={state}/lists", "-o", f"Dir::Cache={state}"]
        apt += ["-o", "APT::Sandbox::User=root", "-o", "Debug::NoLocking=true"]
        with locked("apt"):
            subprocess.run([*apt, "update"], check=True)
            plan = subprocess.check_output(
                [*apt, "install", "--simulate", "--no-install-recommends", *packages], text=True
            )
            lacking = [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]
            subprocess.run([*apt, "download", *{*packages, *lacking}], cwd=root, check=True)
        for archive in root.glob("*.deb"):
            subprocess.run(["dpkg", "--extract", archive, root], check=True)
            archive.unlink()

    return _cached(packages[0], list(packages), install)


def npm(name: str, *packages: str) -> Path:
    """A `node_modules` folder that holds these packages."""

    def install(folder: Path) -> None:
        options = ["--prefix", str(folder), "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(["npm", "install", *options, *packages], check=True, stdout=sys.stderr)

    return _cached(name, list(packages), install) / "node_modules"


def library_path(root: Path) -> str:
    """LD_LIBRARY_PATH for the programs in a folder from `debian`."""
    return ":".join(map(str, [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]))


def system_program(name: str, package: str | None = None) -> list[str]:
    """The command for a program that conda-forge lacks: the one on PATH, or else Debian's."""
    if found := shutil.which(name):
        return [found]
    root = debian(package or name)
    return ["env", f"LD_LIBRARY_PATH={library_path(root)}", str(next(root.glob(f"usr/*bin/{name}")))]


if __name__ == "__main__":
    os.environ["PATH"] = f"{conda(sys.argv[1])}:{os.environ['PATH']}"
    os.execvp(sys.argv[2], sys.argv[2:])
