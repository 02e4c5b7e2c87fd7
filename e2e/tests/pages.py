"""Runs what the manual's pages show."""

import re

from harness import REPOSITORY
from harness.worker import Environment, Process, Procx


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def start_shell(procx: Procx, commands: str, env: Environment | None = None) -> Process:
    path = f"{procx.path.parent}:{procx.environment()['PATH']}"
    return procx.spawn("bash", "-ec", commands, env={**(env or {}), "PATH": path})


def shell(procx: Procx, commands: str, env: Environment | None = None) -> str:
    """The output of commands that must succeed."""
    process = start_shell(procx, commands, env)
    assert process.wait() == 0
    return process.stdout
