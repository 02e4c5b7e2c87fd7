"""`make install-check`: the worker as cargo installs it, away from the checkout and its settings.

It installs the last commit. E2E_INSTALL_FLAGS holds more flags for `cargo install`, such as --debug.
"""

import os
import shlex
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import REPOSITORY
from harness.servers.redis import Redis
from harness.worker import Procx

pytestmark = pytest.mark.timeout(0)

TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "install-check"


def cargo(*args: object, cwd: Path) -> None:
    env = os.environ | {"CARGO_TARGET_DIR": str(TARGET)}
    subprocess.run(["cargo", *map(str, args)], cwd=cwd, env=env, check=True)


def install_and_work(procx: Procx, redis: Redis, *source: object) -> None:
    flags = shlex.split(os.environ.get("E2E_INSTALL_FLAGS", ""))
    cargo("install", "--locked", "--root", procx.folder, *source, *flags, cwd=procx.folder)
    procx.path = procx.folder / "bin/procx"
    for queue in (
        ["-driver=sqlite", "-sqlite-path=jobs.db", "-sqlite-queue=jobs"],
        ["-driver=redis-list", f"-redis-host={redis.address}", "-redis-key=jobs"],
    ):
        procx.run("send", *queue, "one", "two")
        assert procx.run(*queue, "-drain", "printenv", "PROCX_PAYLOAD").stdout == b"one\ntwo\n"


def test_from_a_git_url(procx: Procx, redis_server: Redis) -> None:
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=REPOSITORY, text=True).strip()
    install_and_work(procx, redis_server, "--git", REPOSITORY.as_uri(), "--rev", commit, "procx")


def test_from_packaged_crates(procx: Procx, redis_server: Redis, tmp_path: Path) -> None:
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, tmp_path / "clone"], check=True)
    cargo("package", "--locked", "--workspace", "--no-verify", cwd=tmp_path / "clone")
    version = subprocess.check_output(["cargo", "pkgid", "procx"], cwd=tmp_path / "clone", text=True)
    names = {crate: f"{crate}-{version.strip().rpartition('@')[2]}" for crate in ("procx", "procx-crds")}
    for name in names.values():
        with tarfile.open(TARGET / "package" / f"{name}.crate") as archive:
            archive.extractall(tmp_path, filter="data")

    # The package of procx-crds takes the place of the one that a registry would hold.
    worker = tmp_path / names["procx"]
    patch = ["--config", f"patch.crates-io.procx-crds.path='{tmp_path / names['procx-crds']}'"]
    cargo("update", "procx-crds", *patch, cwd=worker)
    install_and_work(procx, redis_server, "--path", worker, *patch)
