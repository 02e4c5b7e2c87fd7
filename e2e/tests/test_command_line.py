"""Flags, variables, help, and the binary itself."""

import json
import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from harness import skip_or_fail
from harness.servers.redis import Redis
from harness.worker import Procx

ECHO = ["bash", "-c", "echo the payload is: $PROCX_PAYLOAD"]
SQLITE = ["-driver", "sqlite", "-sqlite-path", "jobs.db"]


def test_the_local_driver_runs_its_variable(procx: Procx) -> None:
    assert procx.run("-driver", "local", *ECHO, env={"PROCX_PAYLOAD": "hi"}).stdout == b"the payload is: hi\n"
    assert procx.run("-driver", "local", *ECHO).stdout == b""
    assert procx.run("-driver", "local", "false", env={"PROCX_PAYLOAD": "hi"}, check=False).returncode == 1


@pytest.mark.parametrize(
    "flags", [["--driver", "local"], ["-driver=local"], ["--driver=local", "-hostenv=false", "--"]]
)
def test_flags_take_either_form_and_end_at_the_program(procx: Procx, flags: list[str]) -> None:
    done = procx.run(*flags, "echo", "-daemon", "--", env={"PROCX_PAYLOAD": "x"})
    assert done.stdout == b"-daemon --\n"


def test_a_flag_beats_a_variable_which_beats_the_config(procx: Procx, tmp_path: Path) -> None:
    (tmp_path / "config.yaml").write_text("driver: local\nworker-id: file\n")

    def worker(*flags: str, **env: str) -> str:
        done = procx.run("-config", "config.yaml", *flags, "true", env={"PROCX_PAYLOAD": "x", **env})
        return re.findall(r"worker=(\S+)", done.stderr.decode())[0]

    assert worker(PROCX_WORKER_ID="") == "file"
    assert worker(PROCX_WORKER_ID="variable") == "variable"
    assert worker("-worker-id", "flag", PROCX_WORKER_ID="variable") == "flag"


def test_a_program_may_share_a_commands_name(procx: Procx, tmp_path: Path) -> None:
    (tmp_path / "send").symlink_to(shutil.which("echo") or "")
    env = {"PROCX_DRIVER": "local", "PROCX_PAYLOAD": "x", "PATH": tmp_path}
    assert procx.run("--", "send", "it", env=env).stdout == b"it\n"


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["-concurency", "2"], {}, "-concurency: no such flag; did you mean -concurrency?"),
        ([], {"PROCX_CONCURENCY": "2"}, "did you mean PROCX_CONCURRENCY?"),
        (["-driver", "redis-lst"], {}, "did you mean redis-list?"),
        (["-driver", "redis-list"], {}, "-redis-key: is required"),
        (["-concurrency", "0"], {}, "-concurrency: must be at least 1"),
        (["-concurrency", "many"], {}, '-concurrency: "many" is not a whole number'),
        (["-timeout", "30"], {}, '-timeout: "30" is not a duration'),
        (["-lease", "1ms"], {}, "-lease: must be at least 1s"),
        (["-rate", "fast"], {}, '-rate: "fast" is not a rate'),
        (["-fatal-exit-codes", "1,300"], {}, "-fatal-exit-codes: must be at most 255"),
        (["-stop-signal", "KILL"], {}, "-stop-signal:"),
        (["-daemon=maybe"], {}, "-daemon:"),
        (["-lines"], {}, "-lines: is a flag of another command"),
        (["-payload-file", "/no/such/folder/file"], {}, "-payload-file: cannot write"),
        (["-metrics-addr", "nonsense"], {}, "-metrics-addr: cannot listen"),
        (["-dead-letter", "redis-kye=x"], {}, "did you mean redis-key="),
        (["-dead-letter", "driver=redis-list"], {}, "in -dead-letter: -redis-key: is required"),
        ([], {"PROCX_FROM_THE_FUTURE": "1", "PROCX_REQUIRE": "PROCX_FROM_THE_FUTURE"}, "too old"),
    ],
)
def test_a_bad_setting_is_named(
    procx: Procx, arguments: list[str], env: dict[str, str], message: str
) -> None:
    done = procx.run(
        "-driver", "local", *arguments, "touch", "ran", env={"PROCX_PAYLOAD": "x", **env}, check=False
    )
    assert (done.returncode, message in done.stderr.decode()) == (2, True), done.stderr
    assert not (procx.folder / "ran").exists()


def test_other_programs_variables_do_no_harm(procx: Procx, redis_server: Redis) -> None:
    env = {
        "PROCX_VERSION_OF_MY_IMAGE": "7",
        "PROCX_REDIS_PORT": "tcp://10.96.0.7:6379",
        "PROCX_REDIS_SERVICE_HOST": "10.96.0.7",
        "PROCX_REDIS_PORT_6379_TCP_PORT": "6379",
        "LOG_LEVEL": "VERBOSE",
    }
    done = procx.run("-driver", "local", "echo", "ran", env={"PROCX_PAYLOAD": "x", **env})
    assert done.stdout == b"ran\n"
    assert re.findall(r"variable=(\S+)", done.stderr.decode()) == ["PROCX_VERSION_OF_MY_IMAGE"]


def test_a_second_endpoint_shares_a_password_only_with_its_own_server(procx: Procx) -> None:
    with Redis(password="a,b") as home, Redis(password="a,b") as away:
        source = ["-driver=redis-list", f"-redis-port={home.port}", "-redis-password=a,b", "-redis-key=in"]

        def status(endpoint: str) -> int:
            return procx.run(*source, "-dead-letter", endpoint, "true", check=False).returncode

        assert status("redis-key=dead") == 0
        assert status(f"redis-key=dead,redis-port={home.port}") == 0
        assert status(f"redis-key=dead,redis-port={away.port}") == 1
        assert status(f'redis-key=dead,redis-port={away.port},"redis-password=a,b"') == 0
        assert status("redis-key=in") == 2


def test_help_fits_a_screen_and_leads_to_every_flag(procx: Procx) -> None:
    overview = procx.run("-help").stdout.decode()
    assert len(overview.splitlines()) <= 24
    assert max(map(len, overview.splitlines())) <= 80
    reference = procx.run("-reference").stdout.decode()
    topics = re.findall(r"^## (?:Command|Driver): (\S+)", reference, re.MULTILINE)
    assert all(topic in overview for topic in topics)
    pages = "".join(procx.run("-help", topic).stdout.decode() for topic in topics)
    flags = re.findall(r"^\| `(-[a-z0-9-]+)[^`]*` \| `PROCX_", reference, re.MULTILINE)
    assert len(flags) > 100
    assert [flag for flag in flags if not re.search(rf"^  {flag}\b", pages, re.MULTILINE)] == []
    assert procx.run("send", "-h").stdout == procx.run("-help", "send").stdout
    assert procx.run("--version").stdout.startswith(b"procx version ")


def test_bash_completes_flags_and_drivers(procx: Procx) -> None:
    script = procx.run("-completions", "bash").stdout.decode()

    def offers(*words: str) -> list[str]:
        ask = f'COMP_WORDS=(procx "$@"); COMP_CWORD={len(words)}; _procx; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", script + ask, "bash", *words], text=True).split()

    assert offers("-concur") == ["-concurrency"]
    assert offers("send", "-li") == ["-lines"]
    assert offers("-driver", "redis-l") == ["redis-list"]
    assert offers("fan") == ["fanout"]


def test_send_refuses_a_payload_past_the_limit(procx: Procx) -> None:
    for flags in [[], ["-lines"]]:
        endless = procx.spawn("sh", "-c", 'exec "$@" </dev/zero', "sh", procx.path, "send", *SQLITE, *flags)
        assert endless.wait() == 1
        assert "over the limit of 256 MiB" in endless.stderr
    assert json.loads(procx.run("stat", *SQLITE, "-json").stdout)["waiting"] == 0


def test_the_installed_copy_runs_as_any_user_in_an_empty_root(
    procx: Procx, tmp_path: Path, redis_server: Redis
) -> None:
    if os.geteuid() != 0:
        skip_or_fail("changing root and user needs root")
    root = tmp_path / "root"
    procx.run("install", root)
    assert stat.S_IMODE((root / "procx").stat().st_mode) == 0o755
    (root / "dev").mkdir()
    os.mknod(root / "dev/null", stat.S_IFCHR, os.makedev(1, 3))
    (root / "dev/null").chmod(0o666)
    jail = [shutil.which("chroot"), "--userspec=54321:54321", root, "/procx"]
    queue = [
        "-driver=redis-list",
        "-redis-host=127.0.0.1",
        f"-redis-port={redis_server.port}",
        "-redis-key=jail",
    ]
    assert procx.spawn(*jail, "send", *queue, "a", "b").wait() == 0
    worker = procx.spawn(*jail, *queue, "-drain", "-concurrency=2", "/procx", "-version")
    assert worker.wait() == 0
    assert worker.stdout.count("procx version") == 2
    assert sorted(path.name for path in root.rglob("*")) == ["dev", "null", "procx"]
