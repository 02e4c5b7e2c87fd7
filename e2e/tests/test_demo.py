"""What `make demo` shows."""

from harness import REPOSITORY
from harness.worker import Procx


def test_the_demo_shows_a_retry_and_a_dead_letter(procx: Procx) -> None:
    demo = procx.spawn(REPOSITORY / "e2e/demo.sh", procx.path.parent)
    assert demo.wait(120) == 0
    assert "resized flaky.png on attempt 2" in demo.stdout
    assert "7 succeeded, 3 retried, 1 dead" in demo.stderr
    assert "corrupt.png" in demo.stdout.partition("$ procx dead list")[2]
