"""Prints Markdown tables. Exits 1 if a row could not be measured or a job was not done."""

import argparse
import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

from bench import chart, rivals, survey
from bench.chart import number
from bench.stage import SERVERS, Figure, Row, Stage
from harness import REPOSITORY
from harness.servers.base import Server
from harness.worker import OFFLINE_CLOUD


def markdown(head: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *lines]) + "\n"


def matrix(title: str, lines: dict[str, dict[str, float]]) -> str:
    columns = list({column: None for cells in lines.values() for column in cells})
    return markdown(
        [title, *columns],
        [[line, *(number(cells[c]) if c in cells else "" for c in columns)] for line, cells in lines.items()],
    )


def describe(figure: Figure) -> list[str]:
    peer = ratio = goal = ""
    if figure.peer:
        peer, ratio = f"{number(figure.peer_value)} ({figure.peer})", f"{number(figure.score)}×"
    if figure.goal is not None:
        bound = "at least" if figure.more_is_better else "at most"
        goal = f"{bound} {figure.goal:g}{'×' * bool(figure.peer)}: {'met' if figure.is_met else 'MISSED'}"
    return [figure.what, f"{number(figure.value)} {figure.unit}", peer, ratio, goal]


def measure(row: Row, servers: dict[str, Server], scale: float) -> list[Figure]:
    for name in servers.keys() - row.servers:
        servers.pop(name).close()
    for name in row.servers - servers.keys():
        servers[name] = SERVERS[name]()
        servers[name].start()
    with tempfile.TemporaryDirectory(prefix="procx-bench-") as folder, ExitStack() as cleanup:
        stage = Stage(Path(folder), servers, scale, cleanup)
        try:
            return list(row.measure(stage))
        finally:
            stage.procx.close()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", help="text in the names of rows, or patterns such as 'stream/*/10B'"
    )
    parser.add_argument("--list", action="store_true", help="print the names and measure nothing")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of jobs")
    parser.add_argument("--repeat", type=int, default=1, help="run each row this often and report the median")
    parser.add_argument(
        "--chart", type=Path, help="default: docs/benchmarks.svg, if all peers ran at full scale"
    )
    options = parser.parse_args()
    os.environ.update(OFFLINE_CLOUD)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    patterns = [pattern if "*" in pattern else f"*{pattern}*" for pattern in options.rows or ["*"]]
    rows = [row for row in [*rivals.ROWS, *survey.rows()] if any(fnmatch(row.name, one) for one in patterns)]
    if not rows:
        parser.error("no row has such a name; see --list")
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0

    servers: dict[str, Server] = {}
    tables: dict[str, dict[str, dict[str, float]]] = {}
    headline, failed = [], False
    try:
        for row in rows:
            try:
                runs = [measure(row, servers, options.scale) for _ in range(options.repeat)]
            except Exception as error:
                failed = True
                print(f"{row.name} FAILED: {error!r}", file=sys.stderr, flush=True)
                continue
            for alike in zip(*runs, strict=True):
                figure = sorted(alike, key=lambda figure: figure.score)[len(alike) // 2]
                print(row.name, *describe(figure), sep="  ", file=sys.stderr, flush=True)
                if row.place:
                    table, line = row.place
                    tables.setdefault(table, {}).setdefault(line, {})[figure.what] = figure.value
                else:
                    headline.append(figure)
    finally:
        for server in servers.values():
            server.close()

    if headline:
        print(markdown(["Work", "procx", "Peer", "Ratio", "Goal"], [describe(one) for one in headline]))
    for title, lines in tables.items():
        print(matrix(title, lines))
    compared = [figure for figure in headline if figure.peer]
    is_whole = options.scale == 1 and not failed and all(row in rows for row in rivals.ROWS)
    if compared and (path := options.chart or is_whole and REPOSITORY / "docs/benchmarks.svg"):
        path.write_text(chart.draw(compared))
        print(f"drew {path}", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
