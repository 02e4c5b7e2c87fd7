"""The manual's links, and the commands on the pages that need no more than Redis."""

import re
from pathlib import Path

import pytest

from harness import REPOSITORY, tools
from harness.servers.redis import Redis
from harness.worker import Procx
from tests.pages import blocks, shell

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_has_one() -> None:
    broken, reached = [], {REPOSITORY / "README.md"}
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert (broken, set(PAGES) - reached) == ([], set())


@pytest.mark.parametrize(
    ("page", "outputs"),
    [
        ("../README.md", ["resizing cat.png", "resizing dog.png"]),
        ("quick-start.md", ["got alpha", "BETA", "GAMMA", "DELTA", "exit code 1", "got epsilon"]),
        ("failures.md", ["a job is left failed", '"stderr":"no route', '"tenant":"acme"']),
        ("fanout.md", ["first\nsecond\n"]),
        ("feed.md", ['"lock_id":"entry-4"']),
        ("handlers.md", ["attempt 1: hello", "hello world"]),
        ("moving/sqsjfr.md", ['"entry_id":0']),
        ("moving/retask.md", ["two\none\n"]),
        ("drivers/README.md", ["the payload is: hello"]),
        ("drivers/redis.md", ["the payload is: hello", 'is: {"action":"login","user":"7"}']),
    ],
)
def test_the_commands_run(procx: Procx, page: str, outputs: list[str]) -> None:
    # The build's own commands are what runs this test.
    script = "".join(block for block in blocks(page, "sh") if not block.startswith("make"))
    (procx.folder / "examples").symlink_to(REPOSITORY / "examples")
    with Redis() as server:
        client = f'redis-cli() {{ "{tools.conda("redis")}/redis-cli" -p {server.port} "$@"; }}\n'
        printed = shell(procx, client + script, {"PROCX_REDIS_PORT": server.port})
    assert [output for output in outputs if output not in printed] == []
