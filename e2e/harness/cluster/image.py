"""Builds container images without Docker."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

from harness import tools
from harness.worker import binary

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
# The .invalid domain never resolves, so a missing image cannot be pulled from a stranger.
REGISTRY = "procx.invalid"


class Layer(tarfile.TarFile):
    def folder(self, path: str | PurePath, mode: int = 0o755) -> None:
        entry = tarfile.TarInfo(str(path).lstrip("/"))
        entry.type, entry.mode = tarfile.DIRTYPE, mode
        self.addfile(entry)

    def link(self, path: str, target: str) -> None:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.type, entry.linkname = tarfile.SYMTYPE, target
        self.addfile(entry)

    def file(self, path: str, content: bytes, mode: int = 0o644) -> None:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.size, entry.mode = len(content), mode
        self.addfile(entry, io.BytesIO(content))


@dataclass
class Image:
    name: str
    fill: Callable[[Layer], None]
    config: dict[str, object]
    # Changes when the image must be built again.
    version: str = ""

    def save(self, archive: Path) -> str:
        """Writes the image in the format of `docker save`, and returns its id."""
        with tempfile.NamedTemporaryFile(dir=archive.parent) as content, Layer(archive, "w") as saved:
            with Layer(content.name, "w") as layer:
                self.fill(layer)
            with open(content.name, "rb") as written:
                digest = hashlib.file_digest(written, "sha256").hexdigest()
            config = json.dumps(
                {
                    "os": "linux",
                    "architecture": ARCHITECTURE,
                    "config": {"Env": ["PATH=/usr/local/bin:/bin"], **self.config},
                    "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
                }
            ).encode()
            manifest = [{"RepoTags": [self.name], "Config": "config", "Layers": ["layer"]}]
            saved.file("manifest.json", json.dumps(manifest).encode())
            saved.file("config", config)
            saved.add(content.name, "layer")
        return f"sha256:{hashlib.sha256(config).hexdigest()}"


def from_program(program: Path) -> Image:
    """One static program alone at the root, as in our Dockerfiles. Each checkout has its own tag."""

    def fill(layer: Layer) -> None:
        with tempfile.NamedTemporaryFile() as stripped:
            subprocess.run(["strip", "-o", stripped.name, program], check=True)
            layer.file(program.name, Path(stripped.name).read_bytes(), 0o755)

    tag = "build-" + hashlib.sha256(bytes(program)).hexdigest()[:8]
    config: dict[str, object] = {"Entrypoint": [f"/{program.name}"], "User": "65532:65532"}
    return Image(f"{REGISTRY}/{program.name}:{tag}", fill, config, str(program.stat().st_mtime_ns))


def _add_busybox(layer: Layer) -> None:
    busybox = next(tools.debian("busybox-static").glob("**/bin/busybox"))
    layer.file("/bin/busybox", busybox.read_bytes(), 0o755)
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        layer.link(f"/bin/{applet}", "busybox")
    layer.link("/usr/bin", "/bin")
    layer.folder("/tmp", 0o1777)
    layer.file("/etc/passwd", b"root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/false\n")


def _from_conda(name: str, programs: str, command: list[str]) -> Image:
    """busybox, a conda environment at the path that it was installed for, and this machine's libc."""

    def fill(layer: Layer) -> None:
        _add_busybox(layer)
        layer.add(prefix, filter=lambda e: None if re.search(r"/(include|man|doc|src)$|\.a$", e.name) else e)
        loaded = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", "/bin/sh"], text=True))
        libc = next(Path(path) for path in loaded if "libc.so" in path)
        parts = ["libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1", "libresolv.so.2"]
        for library in [*map(Path, loaded), *map(libc.with_name, parts)]:
            layer.file(str(library), library.read_bytes(), 0o755)

    prefix = tools.conda(name).parent
    variables = [f"PATH={prefix / programs}:{prefix}/bin:/bin", "HOME=/tmp"]
    return Image(f"{REGISTRY}/{name}:1", fill, {"Env": variables, "Cmd": command, "WorkingDir": "/tmp"})


def build(name: str) -> Image:
    """One of our two images, or a local equivalent of a stock one."""
    match name:
        case "procx" | "procx-operator":
            return from_program(binary(name))
        case "busybox":
            return Image(f"{REGISTRY}/busybox:1", _add_busybox, {"Cmd": ["sh"]})
        case "pause":
            idle = ["sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]
            return Image(f"{REGISTRY}/pause:1", _add_busybox, {"Entrypoint": idle})
        case "redis":
            return _from_conda(name, "bin", ["redis-server", "--protected-mode", "no"])
        case "rabbitmq":
            return _from_conda(name, "lib/rabbitmq/sbin", ["rabbitmq-server"])
    raise ValueError(f"no image is called {name}")
