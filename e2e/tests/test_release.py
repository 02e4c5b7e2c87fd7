"""A release as the workflow assembles it, installed as a user would."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import REPOSITORY, tools
from harness.cluster.image import ARCHITECTURE
from harness.worker import binary

PACKAGING = REPOSITORY / "packaging"
ARCHIVE = f"procx-linux-{ARCHITECTURE}.tar.gz"
REGISTRY = "registry.invalid/team"


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The files of a release, which a loopback server offers at the address in its install.sh."""
    folder, build = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("build")
    subprocess.run(["strip", "-o", build / "procx", binary()], check=True)
    env = os.environ | {"PATH": f"{tools.conda('kubernetes-clients')}:{os.environ['PATH']}", "GZIP": "-1"}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        subprocess.run(
            [PACKAGING / "archive.sh", build / "procx", "linux", ARCHITECTURE, folder], env=env, check=True
        )
        subprocess.run([PACKAGING / "assemble.sh", folder, REGISTRY, url], env=env, check=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder
        server.shutdown()


pytestmark = pytest.mark.xdist_group("release")


def install(script: Path, folder: Path, **env: str) -> subprocess.CompletedProcess[str]:
    env |= {"PATH": os.environ["PATH"], "INSTALL_DIR": str(folder)}
    return subprocess.run(["sh"], input=script.read_text(), env=env, capture_output=True, text=True)


def test_the_script_installs_a_worker_that_runs_a_job(release: Path, tmp_path: Path) -> None:
    folder = tmp_path / "my programs"
    result = install(release / "install.sh", folder)
    assert result.returncode == 0, result.stderr
    assert f"add {folder} to your PATH" in result.stdout
    assert os.listdir(folder) == ["procx"]
    command = [folder / "procx", "-driver", "local", "-pass-work-as-arg", "/bin/echo"]
    assert subprocess.check_output(list(map(str, command)), env={"PROCX_PAYLOAD": "hello"}) == b"hello\n"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: os.truncate(folder / ARCHIVE, 1000), "checksum"),
        (lambda folder: os.truncate(folder / "SHA256SUMS", 0), "checksum"),
        (lambda folder: os.remove(folder / ARCHIVE), "cannot download"),
    ],
)
def test_a_damaged_release_leaves_the_installed_worker_alone(
    release: Path, tmp_path: Path, damage: Callable[[Path], None], message: str
) -> None:
    mirror = shutil.copytree(release, tmp_path / "mirror")
    damage(mirror)
    (tmp_path / "procx").write_text("the old one")
    result = install(release / "install.sh", tmp_path, RELEASE_URL=mirror.as_uri())
    assert result.returncode == 1
    assert message in result.stderr
    assert (tmp_path / "procx").read_text() == "the old one"


def test_the_chart_and_the_manifest_name_the_released_images(release: Path) -> None:
    (chart,) = release.glob("procx-*.tgz")
    version = chart.stem.removeprefix("procx-")
    assert f'version = "{version}"' in (REPOSITORY / "Cargo.toml").read_text()
    helm = tools.conda("kubernetes-clients") / "helm"
    rendered = subprocess.check_output([helm, "template", chart, "--kube-version=1.34.0"], text=True)
    # The command in the manual names them itself.
    command = (REPOSITORY / "docs/install.md").read_text().split("helm upgrade --install")[1].split("```")[0]
    flags = command.replace("\\\n", "").replace("registry.example.com/team", REGISTRY).split()
    documented = subprocess.check_output(
        [helm, "template", *flags, "--kube-version=1.34.0"], cwd=REPOSITORY, text=True
    )
    for manifest in (rendered, documented, (release / "install.yaml").read_text()):
        images = set(re.findall(rf"[\w./-]*procx[\w-]*:{re.escape(version)}", manifest))
        assert images == {f"{REGISTRY}/procx:{version}", f"{REGISTRY}/procx-operator:{version}"}
