"""What the conformance suite needs of a driver. Each module in `queues/` adds its own kinds."""

import importlib
import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import pytest

from harness.worker import binary


@dataclass(frozen=True)
class Promises:
    """A row of the table that `procx -reference` prints, which the suite holds the driver to."""

    durable: bool
    claims: bool
    attempts: str
    dead_letters: bool
    counts: bool
    sink: bool
    deduplicates: bool


class Queue(ABC):
    """A new, empty queue, and a client for it that is not procx."""

    #: Its name in test ids. A class without one is only a base for others.
    name: ClassVar[str] = ""
    #: Its row in the table of promises, if that is not `name`.
    row: ClassVar[str] = ""
    #: The session fixture that becomes `self.server`, such as "redis_server".
    fixture: ClassVar[str] = ""
    #: The shortest -lease that the broker honours, in seconds.
    lease: ClassVar[int] = 2
    #: What it carries.
    largest_payload: ClassVar[int] = 64 << 20
    binary_payloads: ClassVar[bool] = True
    empty_payloads: ClassVar[bool] = True
    attributes: ClassVar[bool] = True
    delays: ClassVar[bool] = True
    #: One worker gets jobs in the order sent.
    ordered: ClassVar[bool] = True
    #: Jobs can be told apart, so that several can run and one can be passed over.
    parallel: ClassVar[bool] = True
    #: It keeps jobs while no worker listens.
    stores: ClassVar[bool] = True
    #: `flags(port)` sends all traffic through that port.
    proxyable: ClassVar[bool] = True
    #: `procx stat` knows how many jobs run, and which worker has which.
    counts_running: ClassVar[bool] = True
    names_workers: ClassVar[bool] = True

    def __init__(self, server: Any, folder: Path) -> None:
        self.server = server
        self.folder = folder
        #: A name that no other test uses.
        self.key = f"q{os.urandom(6).hex()}"

    @abstractmethod
    def flags(self, port: int | None = None) -> list[object]:
        """The flags that name this queue as a source and as a sink, on `port` if given."""

    @abstractmethod
    def put(self, *payloads: bytes | str) -> None:
        """Adds jobs as an application would."""

    def env(self, port: int | None = None) -> dict[str, object]:
        """Variables that go with `flags`."""
        return {}

    def remaining(self) -> int | None:
        """How many jobs the broker holds, in any state but dead, if it can say."""
        return None

    def wrong_credentials(self) -> list[object] | None:
        """Flags to add that make the server refuse the worker."""
        return None

    def close(self) -> None:  # noqa: B027
        """Frees what the test used."""

    @classmethod
    def promises(cls) -> Promises:
        return _table()[cls.row or cls.name]


def needs(condition: Callable[[type[Queue]], object]) -> pytest.MarkDecorator:
    """Limits a test that takes `queue` to the kinds for which `condition` holds."""
    return pytest.mark.needs(condition=condition)


@cache
def kinds() -> list[type[Queue]]:
    found = {}
    for path in sorted(Path(__file__).with_name("queues").glob("*.py")):
        for value in vars(importlib.import_module(f"tests.conformance.queues.{path.stem}")).values():
            if isinstance(value, type) and issubclass(value, Queue) and value.name:
                found[value.name] = value
    return list(found.values())


@cache
def _table() -> dict[str, Promises]:
    reference = subprocess.check_output([binary(), "-reference"], text=True)
    rows = reference.split("## What each driver promises")[1].split("\n## ")[0].strip().splitlines()[2:]
    table = {}
    for row in rows:
        name, durable, claims, attempts, *rest = (cell.strip() for cell in row.strip("|").split("|"))
        table[name] = Promises(durable == "yes", claims == "yes", attempts, *(c == "yes" for c in rest[:4]))
    return table


def promised_rows() -> set[str]:
    return set(_table())
