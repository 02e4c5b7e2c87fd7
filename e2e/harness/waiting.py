"""Waiting for a condition instead of for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None],
    what: str = "the condition",
    timeout: float = 60,
    ignoring: type[Exception] | tuple[type[Exception], ...] = (),
) -> T:
    """Returns the first true value of `condition`. Exceptions in `ignoring` mean "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        last: object
        try:
            if value := condition():
                return value
            last = value
        except ignoring as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g}s for {what}; last saw {last!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
