"""What `procx feed -dry-run` makes of crontabs and templates."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import pytest

from harness import REPOSITORY
from harness.worker import Environment, Procx

SQSJFR_CRONTAB = """\
# comment
RUNNER=/usr/local/bin/job-runner

* * * * * echo "hello world! $(date)"; sleep 10; echo "goodby world! $(date)"
* * * * * $RUNNER -- date
"""
SQSJFR_TEMPLATE = """\
{
  "command": "{{ .Command | json_escape }}",
  "invokedAt": "{{ .InvokedAt }}",
  "envs": {
    "HOME": "{{ must_env `HOME` }}",
    "RUNNER": "{{ .Env.RUNNER }}"
  }
}
"""
BEFORE_1602646620 = "2020-10-14T03:36:30Z"


def preview(procx: Procx, crontab: str | bytes, *flags: object, env: Environment | None = None) -> list[Any]:
    (procx.folder / "crontab").write_bytes(crontab.encode() if isinstance(crontab, str) else crontab)
    output = procx.run("feed", "-dry-run", "-json", *flags, "crontab", env=env).stdout
    return [json.loads(line) for line in output.splitlines()]


def test_the_default_message_numbers_entries(procx: Procx) -> None:
    entries = preview(procx, SQSJFR_CRONTAB, "-after", BEFORE_1602646620, "-next", 2)
    assert [entry["entry_id"] for entry in entries] == [1, 2]
    assert entries[1]["next"] == ["2020-10-14T03:37:00Z", "2020-10-14T03:38:00Z"]
    assert entries[1]["message"] == {
        "command": "$RUNNER -- date",
        "invoked_at": 1602646620,
        "entry_id": 2,
        "envs": {"RUNNER": "/usr/local/bin/job-runner"},
    }


def test_sqsjfrs_variables_and_template_give_its_messages(procx: Procx) -> None:
    (procx.folder / "crontab").write_text(SQSJFR_CRONTAB)
    (procx.folder / "message.json").write_text(SQSJFR_TEMPLATE)
    variables = {
        "HOME": "/home/sqsjfr",
        "SQSJFR_DRY_RUN": "true",
        "SQSJFR_MESSAGE_TEMPLATE": "message.json",
        "SQSJFR_QUEUE_URL": "http://127.0.0.1:1/123456789012/cron.fifo",
        "SQSJFR_CHECK_INTERVAL": "1m0s",
    }
    output = procx.run("feed", "-after", "2020-10-13T14:03:21Z", "crontab", env=variables).stdout.decode()
    rest = '"envs":{"HOME":"/home/sqsjfr","RUNNER":"/usr/local/bin/job-runner"},"invokedAt":"1602597840"}'
    assert (
        r'{"command":"echo \"hello world! $(date)\"; sleep 10; echo \"goodby world! $(date)\"",' + rest
        in output
    )
    assert '{"command":"$RUNNER -- date",' + rest in output


def test_the_compatible_switch_gives_sqsjfrs_id(procx: Procx) -> None:
    entry = preview(procx, SQSJFR_CRONTAB, "-sqsjfr-compat", "-after", BEFORE_1602646620)[1]
    assert entry["deduplication_id"] == "7b3e8660181b78a2de4fe518655030d344031000f725cf13b1d6f9033a5c4772"
    assert entry["group"] == "sqsjfr"


def test_the_zone_is_the_flags_or_else_the_processs(procx: Procx) -> None:
    def first(*flags: str) -> str:
        after = ["-after", "2030-05-01T00:00:00Z"]
        return preview(procx, "0 12 * * * a", *after, *flags, env={"TZ": "Asia/Tokyo"})[0]["next"][0]

    assert first() == "2030-05-01T03:00:00Z"
    assert first("-time-zone", "Europe/Berlin") == "2030-05-01T10:00:00Z"


def test_a_windows_file_reads_as_a_clean_one(procx: Procx) -> None:
    clean = (REPOSITORY / "examples/feed/crontab").read_text()
    saved = "\ufeff" + clean.replace("RUNNER=", "RUNNER = ").replace("\n", " \r\n").replace("* ", "*\t")
    after = ["-after", "2030-05-01T00:00:00Z"]
    assert preview(procx, saved, *after) == preview(procx, clean, *after)


@pytest.mark.parametrize(
    ("crontab", "flags", "says"),
    [
        (b"@daily a\n\n61 * * * * b\n", [], 'line 3: minute "61"'),
        (b"@daily a\n@daily caf\xe9\n", [], "line 2: is not UTF-8"),
        ("@daily a".encode("utf-16"), [], "line 1: is not UTF-8"),
        (b"@daily a\n" * 100_001, [], "limit of 100000 entries"),
        (b"#" * ((16 << 20) + 1), [], "limit of 16 MiB"),
        (b'@daily a\n@daily say "x"', ["-template-text", '{"c":"{{ .Command }}"}'], "line 2: the template"),
        (b"@daily a", ["-message-template", "/dev/null"], "the template /dev/null: is empty"),
        (b"@daily a", ["-template-text", "{{ nope }}"], "the template given as text"),
        (b"@daily a", ["-template-text", "{{ must_env `NOPE` }}"], "NOPE is not set"),
        (b"@daily a", ["-message-template", "missing.json"], "the template missing.json: No such file"),
        (b"@daily a", ["-time-zone", "Mars/Olympus"], "-time-zone"),
        (b"@daily a", ["-after", "tomorrow"], "-after"),
        (b"@daily a", ["-driver", "local"], "cannot be sent to"),
        (b"@daily a", ["another"], "give one crontab"),
        (b"CRON_TZ=UTC\n@daily a", ["-sqsjfr-compat"], "line 2: sqsjfr ignores CRON_TZ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(procx: Procx, crontab: bytes, flags: list[str], says: str) -> None:
    (procx.folder / "crontab").write_bytes(crontab)
    result = procx.run("feed", "-dry-run", *flags, "crontab", check=False)
    assert (result.returncode, result.stdout) == (2, b"")
    assert says in result.stderr.decode()


def test_schedules_agree_with_a_table_from_another_implementation(procx: Procx) -> None:
    """The table has a schedule, a zone, a time, and the next four times or "invalid" in each row."""
    if not (path := os.environ.get("E2E_CRON_TIMES")):
        pytest.skip("E2E_CRON_TIMES names no table")
    rows = [line.split("\t") for line in Path(path).read_text().splitlines() if not line.startswith("#")]
    groups = defaultdict(list)
    for schedule, zone, after, times in rows:
        if times == "invalid":
            result = procx.run("feed", "-dry-run", "-crontab-text", f"{schedule} a", check=False)
            assert result.returncode == 2, schedule
        else:
            groups[zone, after].append((schedule, times.split()))
    assert groups
    for (zone, after), cases in groups.items():
        crontab = "".join(f"{schedule} a\n" for schedule, _ in cases)
        entries = preview(procx, crontab, "-time-zone", zone, "-after", after, "-next", 4)
        assert [entry["next"] for entry in entries] == [times for _, times in cases], crontab
