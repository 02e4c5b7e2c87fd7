"""Prints the figures of the storms that passed."""

import pytest

SUMMED = ["jobs", "faults", "dead", "repeats"]
COLUMNS = [*SUMMED, "KiB early", "KiB at end", "fds early", "fds at end"]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    storms = {
        report.head_line.removeprefix("test_"): figures
        for report in terminalreporter.getreports("passed")
        if (figures := dict(report.user_properties).get("storm"))
    }
    if not storms:
        return
    total = {column: sum(figures[column] for figures in storms.values()) for column in SUMMED}
    terminalreporter.section(f"{len(storms)} storms that lost no job")
    rows = [("", dict(zip(COLUMNS, COLUMNS, strict=True))), *sorted(storms.items()), ("total", total)]
    for name, figures in rows:
        terminalreporter.line(f"{name:40}" + "".join(f"{figures.get(column, ''):>11}" for column in COLUMNS))
