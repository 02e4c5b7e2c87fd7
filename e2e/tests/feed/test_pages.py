"""The commands on the pages about schedules and handlers."""

import re
import textwrap

import pytest

from harness import REPOSITORY
from harness.worker import Procx


@pytest.mark.parametrize(
    ("page", "outputs"),
    [
        ("feed.md", ['"lock_id":"entry-4"']),
        ("moving/sqsjfr.md", ['"entry_id":0']),
        ("handlers.md", ["attempt 1: hello", "outcome=succeeded", "hello world"]),
    ],
)
def test_the_commands_run(procx: Procx, page: str, outputs: list[str]) -> None:
    (procx.folder / "examples").symlink_to(REPOSITORY / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)
    path = f"{procx.path.parent}:{procx.environment()['PATH']}"
    for block, output in zip(blocks, outputs, strict=True):
        shell = procx.spawn("sh", "-ec", textwrap.dedent(block), env={"PATH": path})
        assert shell.wait() == 0
        assert output in shell.stdout + shell.stderr
