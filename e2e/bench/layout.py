"""Writes worker/layout.ld from what the worker in E2E_BIN_DIR, which must have its symbols, executes."""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from bench.stage import SERVERS, STREAM, Stage, expect, payloads
from harness import REPOSITORY, free_port, wait_until
from harness.watcher import Watcher
from harness.worker import binary

SCRIPT = """\
/* Written by `make layout`. What a worker on Redis executes comes first, side by side. */
SECTIONS {{
  .rodata.hot : {{
{constants}
    *libc.a:*(.rodata .rodata.*)
  }}
}} INSERT BEFORE .rodata;
SECTIONS {{
  .text.hot : {{
    *(
{functions}
    )
    *(.text.*11quick_child* .text.*8async_fd* .text.*3nix3sys6signal* .text.unlikely.*7raw_vec*)
{rare}
    *libc.a:*(.text .text.*) *crt*.o(.text)
  }}
  .text.parts : {{
{parts}
  }}
}} INSERT BEFORE .text;
"""
#: The rest is grouped, so that a worker maps only its own driver. A function goes with the first
#: group that its name mentions, and a generic function's name includes its types.
PARTS = [
    "aws_sdk_dynamodb 7drivers6dynamo",
    "aws_sdk_s3",
    "aws_sdk_sts aws_sdk_sso",
    "aws_sdk_sqs 7drivers3sqs",
    "aws_smithy aws_config aws_runtime aws_credential aws_types aws_sigv4",
    "google_cloud 7drivers6pubsub",
    "hickory moka",
    "mongo _4bson",
    "scylla cassandra",
    "lapin amq_protocol rabbitmq",
    "async_nats 7drivers4nats",
    "sqlx_sqlite",
    "sqlx_mysql",
    "sqlx_postgres",
    "sqlx 7drivers8database",
    "tonic prost _2h2",
    "hyper reqwest _4axum _4http",
    "rustls webpki aws_lc",
    "saphyr granit_parser",
    "regex aho_corasick gtmpl crontab 8commands4feed",
]
#: These libraries' constants, which have no names to go by, and rarely called functions move whole.
LIBRARIES = ["procx", "procx_crds", "redis", "schemars", "serde_json", "tokio", "std", "core", "alloc"]


def executed(stage: Stage) -> Iterator[str]:
    """The functions of a one-job run, then of a daemon with either common handler, then of a watcher."""
    queue, procx, profile = stage.queue("redis-list"), stage.procx, stage.folder / "profile"
    # Valgrind cannot follow `quick_child`, which the worker leaves out on an old kernel.
    procx.wrapper = ["setarch", "--uname-2.6", "valgrind", "--tool=callgrind", "--demangle=no"]
    procx.wrapper += ["--compress-strings=no", f"--callgrind-out-file={profile}"]

    def functions(exit_code: int) -> list[str]:
        expect("the exit code", exit_code, 0)
        return sorted(set(re.findall(r"^fn=(_R[^'\n]+)", profile.read_text(), re.MULTILINE)))

    # A long environment is sorted by other code than a short one.
    variables = {f"NAME_{number}": "x" for number in range(50)}
    queue.put(*payloads(1))
    yield from functions(procx.start(*queue.flags(), "true", env=variables).wait())
    for handler in (["-concurrency", 4, "true"], STREAM):
        worker = procx.start(*queue.flags(), "-daemon", *handler)
        for job in payloads(50):
            queue.put(job)
            wait_until(lambda: queue.remaining() == 0)
        yield from functions(worker.stop())
    with Watcher(procx, *queue.flags(), "-watch-workers", f"127.0.0.1:{free_port()}") as watcher:
        watcher.wait_for_demand(0)
        pushes = watcher.pushes()
        queue.put(*payloads(1))
        wait_until(lambda: pushes.times, "a push")
        yield from functions(watcher.process.stop())


def aliases() -> dict[str, list[str]]:
    """Equal functions are merged, and their section may have the name of any."""
    by_address = defaultdict(list)
    for line in subprocess.check_output(["nm", "--defined-only", binary()], text=True).splitlines():
        address, _, name = line.split()
        by_address[address].append(name)
    return {name: names for names in by_address.values() for name in names}


def pattern(symbol: str) -> str:
    """Leaves out crates' hashes and the back references that depend on them, which builds differ in."""
    symbol = re.sub(r"(?<=Cs)[0-9A-Za-z]{8,11}_|(?<=B)[0-9A-Za-z]{1,2}_", "*", symbol.split(".")[0])
    return f"{symbol.rstrip('*')}*"


def main() -> None:
    with SERVERS["redis_server"]() as redis, tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        stage = Stage(Path(folder), {"redis_server": redis}, 1, cleanup)
        cleanup.callback(stage.procx.close)
        symbols, names = list(executed(stage)), aliases()
    patterns = dict.fromkeys(pattern(name) for symbol in symbols for name in names[symbol])
    script = SCRIPT.format(
        constants="\n".join(f"    *lib{name}-*:*(.rodata .rodata.*)" for name in LIBRARIES),
        functions="\n".join(f".text.{one}" for one in patterns),
        parts="\n".join(f"    *({' '.join(f'.text.*{name}*' for name in part.split())})" for part in PARTS),
        rare="\n".join(f"    *lib{name}-*:*(.text.unlikely.*)" for name in LIBRARIES),
    )
    (REPOSITORY / "worker/layout.ld").write_text(script)


if __name__ == "__main__":
    main()
